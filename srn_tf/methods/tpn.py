"""Label propagation as in TPN, Liu et al. (2019), "Learning to Propagate Labels".

The graph has one length scale here; the paper trains a network to give each image its own.
"""

import numpy as np

from srn_tf.methods.arrays import squared_distances
from srn_tf.methods.laplacian_shot import neighbour_graph
from srn_tf.methods.method import Support
from srn_tf.methods.transductive import Transductive

_NEIGHBOURS = 20
_KERNEL_SHARPNESS = 3
_PROPAGATION = 0.7


class LabelPropagation(Transductive):
    """`strength` sharpens the Gaussian kernel."""

    def transduce(self, support: Support, queries: np.ndarray) -> np.ndarray:
        """F = (I - aS)⁻¹Y, for the normalised graph S of support images and queries."""
        codes = np.concatenate([support.codes, queries], axis=1)
        real = np.concatenate([support.weights > 0, np.ones(queries.shape[:2], bool)], axis=1)
        distances = np.where(real[:, None] & real[..., None], squared_distances(codes, codes), 1e3)
        graph = neighbour_graph(distances, _NEIGHBOURS)
        edges = np.maximum(graph, graph.mT) * np.exp(-_KERNEL_SHARPNESS * self.strength * distances)
        scales = 1 / np.sqrt(edges.sum(axis=2, keepdims=True) + 1e-30)
        system = (
            np.eye(codes.shape[1], dtype=np.float32) - _PROPAGATION * scales * edges * scales.mT
        )
        seeds = support.one_hot * support.weights[..., None] / support.shots()[:, None]
        labels = np.pad(seeds, [(0, 0), (0, queries.shape[1]), (0, 0)])
        return np.linalg.solve(system, labels)[:, len(support.labels) :]
