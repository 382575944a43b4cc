"""Baseline++ of Chen et al. (2019), "A Closer Look at Few-shot Classification"."""

from srn_tf.methods.arrays import Array, products, softmax, unit
from srn_tf.methods.baseline import Baseline, Linear
from srn_tf.methods.method import Support

_STEPS = 50
_LOGIT_SCALE = 10


class CosineClassifier(Baseline):
    """Unit weights fitted to the support set. `strength` is the learning rate."""

    def fit(self, support: Support, unlabelled: Array = None) -> Linear:
        """Projected gradient descent from the class means."""
        weights = unit(support.means())
        shares = support.weights[:, None] / len(support.labels)
        for _ in range(_STEPS):
            probabilities = softmax(_LOGIT_SCALE * products(weights, support.codes), axis=1)
            errors = (probabilities - support.one_hot.T) * shares
            weights = unit(weights - self.strength * errors @ support.codes)
        return Linear(weights)
