"""MetaOptNet-SVM of Lee et al. (2019), "Meta-Learning with Differentiable Convex Optimization"."""

import numpy as np

from srn_tf.methods.arrays import Array
from srn_tf.methods.baseline import Baseline, Linear
from srn_tf.methods.gram import Gram
from srn_tf.methods.method import Support

_STEPS = 60


def _onto_simplex(points: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The nearest non-negative [episodes, ways, images] that sums over the ways to `totals`."""
    falling = -np.sort(-points, axis=1)
    counts = np.arange(1, points.shape[1] + 1, dtype=np.float32)[:, None]
    shift = ((falling.cumsum(axis=1) - totals) / counts).max(axis=1, keepdims=True)
    return np.maximum(points - shift, 0)


class SupportVectorMachine(Baseline):
    """Crammer and Singer's multi-class SVM, with no bias. `strength` is C."""

    def fit(self, support: Support, unlabelled: Array = None) -> Linear:
        """Accelerated projected gradient descent on the dual, ½‖AX‖² - Σ A∘Y.

        An image's dual variables A sum to zero, and are at most C for its class and 0 for others.
        """
        gram = Gram(support.codes * (support.weights > 0)[..., None])
        step = 1 / gram.largest_eigenvalue()
        costs = self.strength * support.weights[:, None]
        bounds = costs * support.one_hot.T
        duals = ahead = np.zeros_like(bounds)
        for done in range(_STEPS):
            free = ahead - step * (gram.times(ahead) - support.one_hot.T)
            stepped = bounds - _onto_simplex(bounds - free, costs)
            ahead = stepped + done / (done + 3) * (stepped - duals)
            duals = stepped
        return Linear(duals @ support.codes)
