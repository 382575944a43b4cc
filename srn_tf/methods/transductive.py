"""What the transductive rivals have in common."""

from typing import Any

import numpy as np

from srn_tf.methods.arrays import Array
from srn_tf.methods.baseline import Baseline
from srn_tf.methods.method import Support


class Transductive(Baseline):
    """Its work waits for the queries. A subclass writes `transduce`."""

    transductive = True

    def fit(self, support: Support, unlabelled: Array = None) -> Support:
        """The support set is the state."""
        return support

    def score(self, state: Any, queries: Array) -> Array:
        """Labels all the queries of each episode together."""
        return self.transduce(state, queries)

    def transduce(self, support: Support, queries: np.ndarray) -> np.ndarray:
        """Maps queries [episodes, queries, code] to scores [episodes, queries, ways]."""
        raise NotImplementedError
