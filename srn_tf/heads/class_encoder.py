"""The class encoder, f_EN (Eq. 3)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.heads.head import unit


class ClassEncoder(keras.layers.Layer):
    """A linear map, then L2 normalisation."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.kernel = self.add_weight(shape=(width, width), initializer="identity")
        self.built = True

    def whiten(self, embeddings: np.ndarray, labels: np.ndarray, shrinkage: float) -> None:
        """Starts at the map that evens out how images vary within a class.

        `shrinkage` times the mean variance is added to every direction's variance, so a larger
        value whitens less, and infinity gives the identity.
        """
        kernel = np.eye(embeddings.shape[1])
        if math.isfinite(shrinkage):
            residuals = embeddings.copy()
            for label in np.unique(labels):
                residuals[labels == label] -= embeddings[labels == label].mean(axis=0)
            _, singular, directions = np.linalg.svd(residuals, full_matrices=False)
            floor = shrinkage * np.square(singular).sum() / len(kernel) + 1e-12
            gains = np.sqrt(floor / (np.square(singular) + floor))
            kernel += (directions.T * (gains - 1)) @ directions
        self.kernel.assign(kernel)

    def call(self, centred: Tensor) -> Tensor:
        """Maps centred embeddings [..., width] to representations r of the same shape."""
        return unit(ops.matmul(centred, self.kernel))
