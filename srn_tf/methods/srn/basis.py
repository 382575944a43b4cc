"""The semantic basis B and the soft assignment to it (Eq. 5)."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.cluster import vq

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.arrays import squared_distances


class SemanticBasis(keras.layers.Layer):
    """N learned vectors b_i, and the sharpness alpha with which an image chooses among them."""

    def __init__(self, size: int, width: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        start = keras.initializers.RandomNormal(stddev=width**-0.5)
        self.vectors = self.add_weight(shape=(size, width), initializer=start)
        self.log_sharpness = self.add_weight(shape=(), initializer="zeros")
        self.built = True

    def cluster(self, representations: np.ndarray) -> None:
        """Starts at k-means centres, with alpha such that the nearest outweighs the next e to 1."""
        size = self.vectors.shape[0]
        few = len(representations) < size
        picks = np.random.default_rng(0).choice(len(representations), size, replace=few)
        with warnings.catch_warnings(action="ignore"):  # An empty cluster keeps its start.
            centres, _ = vq.kmeans2(representations, representations[picks], minit="matrix")
        distances = np.sort(squared_distances(representations, centres), axis=-1)
        self.vectors.assign(centres)
        gap = np.mean(distances[:, 1] - distances[:, 0])
        self.log_sharpness.assign(-np.log(max(gap, 1e-3)))

    def call(self, representations: Tensor) -> Tensor:
        """Maps r [..., width] to v [..., N], which sums to one."""
        # ‖r‖² is the same for every b_i, so it drops out of the softmax.
        products = ops.matmul(representations, ops.transpose(self.vectors))
        closeness = 2 * products - ops.sum(ops.square(self.vectors), axis=-1)
        return ops.softmax(ops.exp(self.log_sharpness) * closeness)
