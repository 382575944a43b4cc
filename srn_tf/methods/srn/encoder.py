"""The class encoder, f_EN (Eq. 3)."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.arrays import unit
from srn_tf.methods.head import TrainingImages


@dataclasses.dataclass(frozen=True)
class Whitening:
    """How strongly an encoder starts out whitening.

    Attributes:
        shrinkage: this many times the mean within-class variance is added to every direction's.
            A larger value whitens less; infinity does not whiten.
        optional_gain: multiplies the embedding's optional values first.
    """

    shrinkage: float
    optional_gain: float = 1.0


class ClassEncoder(keras.layers.Layer):
    """A linear map, then L2 normalisation."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.kernel = self.add_weight(shape=(width, width), initializer="identity")
        self.built = True

    def whiten(self, images: TrainingImages, whitening: Whitening) -> None:
        """Starts at the map that evens out how the training images vary within a class."""
        width = self.kernel.shape[0]
        optional = np.arange(width) >= width - images.optional_width
        gains = np.where(optional, whitening.optional_gain, 1)
        kernel = np.diag(gains)
        if math.isfinite(whitening.shrinkage):
            _, labels, counts = np.unique(images.labels, return_inverse=True, return_counts=True)
            means = np.zeros((len(counts), width))
            np.add.at(means, labels, images.embeddings / counts[labels, None])
            residuals = (images.embeddings - means[labels]) * gains
            variances, directions = np.linalg.eigh(residuals.T @ residuals)
            floor = whitening.shrinkage * variances.mean() + 1e-12
            scales = np.sqrt(floor / (variances.clip(0) + floor))
            kernel = kernel @ (directions * scales) @ directions.T
        self.kernel.assign(kernel)

    def call(self, centred: Tensor) -> Tensor:
        """Maps centred embeddings [..., width] to representations r of the same shape."""
        return unit(ops.matmul(centred, self.kernel))
