"""Cosine prototypes: the nearest class mean by angle."""

from srn_tf.methods.arrays import Array, unit
from srn_tf.methods.baseline import Baseline, Linear
from srn_tf.methods.method import Support


class CosinePrototypes(Baseline):
    """It has no setting but the centring."""

    def fit(self, support: Support, unlabelled: Array = None) -> Linear:
        """A class's weights are the direction of its mean."""
        return Linear(unit(support.means()))
