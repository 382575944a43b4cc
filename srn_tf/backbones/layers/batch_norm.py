"""Batch normalisation on TensorFlow's fused kernel, which Keras 3's own layer does not use."""

from typing import Any

import keras
from keras import ops

from srn_tf.backbones.backbone import Tensor

EPSILON = 1e-3
_MOMENTUM = 0.9  # Keras's 0.99 lags behind on short runs.


def normalise_plain(images: Tensor, scale: Tensor, offset: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns (normalised images, batch mean, unbiased batch variance), on any backend."""
    wide = ops.cast(images, "float32")
    mean, variance = ops.moments(wide, axes=(0, 1, 2))
    result = (wide - mean) * (scale * ops.rsqrt(variance + EPSILON)) + offset
    count = ops.cast(ops.size(wide) // images.shape[-1], "float32")
    return ops.cast(result, images.dtype), mean, variance * count / ops.maximum(count - 1, 1)


def normalise_fused(images: Tensor, scale: Tensor, offset: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`normalise_plain` as one TensorFlow kernel."""
    import tensorflow as tf

    result, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        images, scale, offset, epsilon=EPSILON
    )
    return result, mean, variance


class BatchNorm(keras.layers.Layer):
    """Normalises [batch, height, width, channels].

    The scale is used by its magnitude. That costs nothing, since the weights before it can change
    sign, and it makes the layer commute with max pooling at inference.
    """

    def __init__(self, channels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)

        def vector(name: str, start: str, trainable: bool) -> keras.Variable:
            return self.add_weight(
                shape=(channels,), initializer=start, trainable=trainable, autocast=False, name=name
            )

        self.scale, self.offset = vector("scale", "ones", True), vector("offset", "zeros", True)
        self.moving_mean = vector("moving_mean", "zeros", False)
        self.moving_variance = vector("moving_variance", "ones", False)
        self.built = True

    def affine(self) -> tuple[Tensor, Tensor]:
        """The (gain, bias) [channels] that the layer amounts to at inference."""
        gain = ops.abs(self.scale) * ops.rsqrt(self.moving_variance + EPSILON)
        return gain, self.offset - self.moving_mean * gain

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        """Uses the batch's statistics only in training. Each replica keeps its own averages."""
        if not training:
            gain, bias = (ops.cast(part, images.dtype) for part in self.affine())
            return images * gain + bias
        normalise = normalise_fused if keras.backend.backend() == "tensorflow" else normalise_plain
        result, mean, variance = normalise(
            images, ops.abs(self.scale), ops.convert_to_tensor(self.offset)
        )
        for average, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            average.assign(_MOMENTUM * average + (1 - _MOMENTUM) * ops.stop_gradient(value))
        return result
