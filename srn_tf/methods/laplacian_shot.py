"""Ziko et al. (2020), "Laplacian Regularized Few-Shot Learning"."""

import numpy as np

from srn_tf.methods.arrays import softmax, squared_distances
from srn_tf.methods.bd_cspn import rectified_prototypes
from srn_tf.methods.method import Support
from srn_tf.methods.transductive import Transductive

_STEPS = 20
_NEIGHBOURS = 2
_LAPLACIAN_WEIGHT = 0.7


def neighbour_graph(distances: np.ndarray, neighbours: int) -> np.ndarray:
    """From [episodes, n, n] distances: 1 where the column is among the row's nearest others."""
    count = distances.shape[-1]
    to_others = np.where(np.eye(count, dtype=bool), np.inf, distances)
    reach = np.sort(to_others, axis=-1)[..., min(neighbours, count - 1) - 1, None]
    return np.asarray(to_others <= reach, np.float32)


class LaplacianShot(Transductive):
    """Near queries are drawn toward one label. `strength` multiplies that term's weight λ."""

    def transduce(self, support: Support, queries: np.ndarray) -> np.ndarray:
        """Bound optimisation of the unary term plus the pairwise Laplacian term."""
        unary = -squared_distances(rectified_prototypes(support, queries, 1.0), queries)
        graph = neighbour_graph(squared_distances(queries, queries), _NEIGHBOURS)
        affinity = _LAPLACIAN_WEIGHT * self.strength * graph.mT
        assignments = softmax(unary, axis=1)
        for _ in range(_STEPS):
            assignments = softmax(unary + assignments @ affinity, axis=1)
        return np.asarray(assignments.mT)
