"""Vinyals et al. (2016), "Matching Networks for One Shot Learning", without its LSTMs."""

from typing import Any

from srn_tf.methods.arrays import ABSENT, Array, namespace, products, softmax
from srn_tf.methods.baseline import Baseline
from srn_tf.methods.method import Support

_ATTENTION_SCALE = 10


class MatchingNetwork(Baseline):
    """Attention over the support images. `strength` sharpens it."""

    def fit(self, support: Support, unlabelled: Array = None) -> Support:
        """The support set is the state."""
        return support

    def score(self, state: Any, queries: Array) -> Array:
        """The log of the attention that each class's images get together."""
        xp = namespace(queries)
        weights = state.weights[:, None]
        affinity = _ATTENTION_SCALE * self.strength * products(queries, state.codes)
        attention = softmax(affinity + (weights == 0).astype("float32") * ABSENT) * weights
        return xp.log(xp.matmul(attention, state.one_hot) + 1e-30)
