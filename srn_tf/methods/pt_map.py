"""PT-MAP of Hu et al. (2021), "Leveraging the Feature Distribution in Transfer-based Few-Shot"."""

import numpy as np

from srn_tf.methods.arrays import Array, softmax, squared_distances, unit
from srn_tf.methods.method import Support
from srn_tf.methods.transductive import Transductive

_POWER = 0.5
_STEPS = 10
_STEP_SIZE = 0.2
_TRANSPORT_SHARPNESS = 10
_SINKHORN_STEPS = 100
_SINKHORN_TOLERANCE = 1e-3


def _balanced_assignments(logits: np.ndarray) -> np.ndarray:
    """Sinkhorn's scaling of [episodes, ways, queries], which gives each class an equal share."""
    kernel = softmax(logits, axis=1) + 1e-20
    episodes, ways, queries = kernel.shape
    class_scales = np.ones((episodes, 1, ways), np.float32)
    for _ in range(_SINKHORN_STEPS):
        query_scales = 1 / (class_scales @ kernel)
        loads = class_scales * (query_scales @ kernel.mT) * (ways / queries)
        class_scales /= loads
        if np.abs(loads - 1).max() < _SINKHORN_TOLERANCE:
            break
    return np.asarray(kernel * class_scales.mT * query_scales)


class PtMap(Transductive):
    """A power transform, then class centres by optimal transport. `strength` sharpens that."""

    def preprocess(self, embeddings: Array) -> Array:
        """The power transform. It keeps the sign, for backbones that do not end in a ReLU."""
        return unit(np.sign(embeddings) * np.abs(embeddings) ** _POWER)

    def transduce(self, support: Support, queries: np.ndarray) -> np.ndarray:
        """Alternates between assigning the queries and moving the centres toward them."""
        sharpness = _TRANSPORT_SHARPNESS * self.strength
        shots = support.shots()[..., None]
        centres = support.means()
        support_sums = centres * shots
        assignments = _balanced_assignments(-sharpness * squared_distances(centres, queries))
        for _ in range(_STEPS):
            counts = shots + assignments.sum(axis=2, keepdims=True)
            centres += _STEP_SIZE * ((support_sums + assignments @ queries) / counts - centres)
            assignments = _balanced_assignments(-sharpness * squared_distances(centres, queries))
        return assignments.mT
