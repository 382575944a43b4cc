"""The Baseline of Chen et al. (2019), "A Closer Look at Few-shot Classification"."""

import numpy as np

from srn_tf.methods.arrays import Array, products, softmax
from srn_tf.methods.baseline import Baseline, Linear
from srn_tf.methods.gram import Gram
from srn_tf.methods.method import Support, weighted_sum

_INVERSE_PENALTY = 10.0
_STEPS_PER_ROOT_CONDITION = 6


class LogisticRegression(Baseline):
    """Minimises ½‖W‖² + C · cross-entropy, as scikit-learn does. `strength` multiplies C."""

    def fit(self, support: Support, unlabelled: Array = None) -> Linear:
        """Nesterov's gradient descent, with W kept as a combination of the support codes."""
        total = support.weights.sum(axis=1)[:, None, None]
        mean = weighted_sum(support.codes, support.weights)[:, None] / total
        centred = (support.codes - mean) * (support.weights > 0)[..., None]
        gram = Gram(centred)
        costs = _INVERSE_PENALTY * self.strength * support.weights[:, None]
        curvature = 1 + costs.max() * gram.largest_eigenvalue() / 2
        momentum = (np.sqrt(curvature) - 1) / (np.sqrt(curvature) + 1)

        coefficients = ahead = np.zeros((len(centred), *support.one_hot.T.shape), np.float32)
        biases = np.zeros((len(centred), support.ways, 1), np.float32)
        for _ in range(int(_STEPS_PER_ROOT_CONDITION * np.sqrt(curvature.max())) + 10):
            errors = costs * (softmax(gram.times(ahead) + biases, axis=1) - support.one_hot.T)
            biases -= 2 * errors.sum(axis=2, keepdims=True) / costs.sum(axis=2, keepdims=True)
            stepped = ahead - (ahead + errors) / curvature
            ahead = stepped + momentum * (stepped - coefficients)
            coefficients = stepped
        weights = coefficients @ centred
        return Linear(weights, biases.mT - products(mean, weights))
