"""ResNet-12 of Oreshkin et al. (2018), "TADAM", and the wider one of Lee et al. (2019)."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from srn_tf.backbones.backbone import Backbone, Tensor
from srn_tf.backbones.layers.conv_norm import ConvNorm


def drop_block(maps: Tensor, rate: float, seed: Tensor) -> Tensor:
    """DropBlock (Ghiasi et al., 2018): zeroes about `rate` of each map, in squares."""
    side = maps.shape[1]
    block = min(5, max(1, side // 2))
    corners = side - block + 1
    shape = (ops.shape(maps)[0], corners, corners, maps.shape[-1])
    # Keras's generators keep state, and give every replica the same numbers.
    hit = tf.random.stateless_uniform(shape, seed) < rate * side**2 / (block * corners) ** 2
    margin = (block - 1, block - 1)
    padded = ops.pad(ops.cast(hit, "float32"), ((0, 0), margin, margin, (0, 0)))
    kept = 1 - ops.max_pool(padded, block, 1)
    return maps * ops.cast(kept / ops.mean(kept), maps.dtype)


class ResidualBlock(keras.layers.Layer):
    """Three 3x3 convolutions beside a 1x1 shortcut, then max pooling."""

    def __init__(self, inputs: int, filters: int, leak: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.leak = leak
        self.convolutions = [
            ConvNorm(width, filters, dtype=self.dtype_policy)
            for width in (inputs, filters, filters)
        ]
        self.shortcut = ConvNorm(inputs, filters, size=1, dtype=self.dtype_policy)
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        """Halves the side of [batch, side, side, inputs]."""
        maps = images
        for convolution in self.convolutions[:-1]:
            maps = self._activated(convolution(maps, training=training))
        maps = self.convolutions[-1](maps, training=training)
        return self._activated(ops.max_pool(maps + self.shortcut(images, training=training), 2, 2))

    def _activated(self, maps: Tensor) -> Tensor:
        return ops.leaky_relu(maps, self.leak) if self.leak else ops.relu(maps)


class ResNet12(Backbone):
    """Four residual blocks and average pooling; 7,996,800 parameters."""

    normalises_by_batch = True
    widths = (64, 128, 256, 512)
    leak = 0.0
    drop_rate = 0.0

    def __init__(self, image_size: int, **kwargs: Any) -> None:
        super().__init__(image_size, **kwargs)
        self.blocks = [
            ResidualBlock(inputs, filters, self.leak, dtype=self.dtype_policy)
            for inputs, filters in zip((3, *self.widths), self.widths, strict=False)
        ]
        self.map_shape = (1, 1, self.widths[-1])

    def features(self, images: Tensor, training: bool, seed: Tensor) -> Tensor:
        """Returns [batch, last width]."""
        for depth, block in enumerate(self.blocks):
            images = block(images, training=training)
            if training and self.drop_rate and depth >= 2:
                images = drop_block(images, self.drop_rate, seed + depth)
        return ops.mean(images, axis=(1, 2))


class WideResNet12(ResNet12):
    """MetaOptNet's form, with leaky ReLU and DropBlock; 12,424,320 parameters."""

    widths = (64, 160, 320, 640)
    leak = 0.1
    drop_rate = 0.1
