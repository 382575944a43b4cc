"""The class encoder, f_EN (Eq. 3)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import Start, unit


class ClassEncoder(keras.layers.Layer):
    """A linear map, then L2 normalisation."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.kernel = self.add_weight(shape=(width, width), initializer="identity")
        self.built = True

    def whiten(self, start: Start) -> None:
        """Starts at the map that evens out how the training images vary within a class."""
        kernel = np.eye(self.kernel.shape[0]) * start.gains
        if math.isfinite(start.shrinkage):
            _, labels, counts = np.unique(start.labels, return_inverse=True, return_counts=True)
            means = np.zeros((len(counts), len(kernel)))
            np.add.at(means, labels, start.embeddings / counts[labels, None])
            residuals = (start.embeddings - means[labels]) * start.gains
            variances, directions = np.linalg.eigh(residuals.T @ residuals)
            floor = start.shrinkage * variances.mean() + 1e-12
            kernel = (
                kernel @ (directions * np.sqrt(floor / (variances.clip(0) + floor))) @ directions.T
            )
        self.kernel.assign(kernel)

    def call(self, centred: Tensor) -> Tensor:
        """Maps centred embeddings [..., width] to representations r of the same shape."""
        return unit(ops.matmul(centred, self.kernel))
