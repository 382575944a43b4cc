"""Conv-4-64 of Vinyals et al. (2016), "Matching Networks for One Shot Learning"."""

import math
from typing import Any

from keras import ops

from srn_tf.backbones.backbone import Backbone, Tensor
from srn_tf.backbones.layers.conv_norm import ConvNorm, pooled_side


class Conv4(Backbone):
    """Four blocks of 3x3 convolution, batch norm, ReLU and 2x2 pooling; 112,832 parameters.

    The first three pool by the maximum. The last averages, and keeps an odd last row and column.
    Above 87 px it averages more widely, so that the embedding stays within 5 x 5 x 64.
    """

    normalises_by_batch = True
    max_pooled_blocks: tuple[int, ...] = (0, 1, 2)

    def __init__(self, image_size: int, **kwargs: Any) -> None:
        super().__init__(image_size, **kwargs)
        self.blocks = [
            ConvNorm(
                inputs, 64, relu=True, pool=depth in self.max_pooled_blocks, dtype=self.dtype_policy
            )
            for depth, inputs in enumerate((3, 64, 64, 64))
        ]
        side = image_size
        for _ in self.max_pooled_blocks:
            side = pooled_side(side)
        self.last_pool = self.average_window(side)
        side = math.ceil(side / self.last_pool)
        self.map_shape = (side, side, 64)

    def average_window(self, side: int) -> int:
        """The side of the last pooling, over a map of `side`."""
        return max(2, math.ceil(side / 5))

    def features(self, images: Tensor, training: bool, seed: Tensor) -> Tensor:
        """Returns the last feature map, [batch, *map_shape]."""
        for block in self.blocks:
            images = block(images, training=training)
        return ops.average_pool(images, self.last_pool, self.last_pool, "same")


class ProjectedConv4(Conv4):
    """A student for a ResNet-12: no pooling after the first block, and a linear map at the end.

    It has 243,904 parameters, and takes 3.6 times the arithmetic of `Conv4`.
    """

    max_pooled_blocks = (1, 2)
    ends_linearly = True
    projection_width = 512

    def __init__(self, image_size: int, **kwargs: Any) -> None:
        super().__init__(image_size, **kwargs)
        shape = (self.width, self.projection_width)
        self.projection = self.add_weight(shape=shape, initializer="lecun_normal")
        self.map_shape = (1, 1, self.projection_width)

    def average_window(self, side: int) -> int:
        """Leaves 2 x 2 cells."""
        return math.ceil(side / 2)

    def features(self, images: Tensor, training: bool, seed: Tensor) -> Tensor:
        """Returns [batch, 512]."""
        cells = super().features(images, training, seed)
        return ops.matmul(ops.reshape(cells, (-1, self.projection.shape[0])), self.projection)
