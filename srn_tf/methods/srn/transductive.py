"""The SRN with the queries as its unlabelled images."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from srn_tf.methods.adaptive.unlabelled import SoftKMeans
from srn_tf.methods.arrays import Array, unit
from srn_tf.methods.method import Codes, Context, Method, Support

_SHARPNESS = 10.0
_QUERY_WEIGHTS = (0.3, 0.6)
_PRIOR_POWERS = (0.5, 1.0, 0.0, -1.0, -2.0)


class _Clusters(NamedTuple):
    directions: np.ndarray
    biases: np.ndarray

    def logits(self, queries: np.ndarray) -> np.ndarray:
        return np.asarray(queries @ self.directions.T + self.biases)


@dataclasses.dataclass(frozen=True, eq=False)
class TransductiveSrn(Method):
    """The soft k-means of `Classifier.adapt`, on the trained head's codes.

    Attributes:
        query_weight: what a query counts for, where a labelled image has 1.
        prior_power: a class's prior is its size to this power; below zero, it evens classes out.
    """

    context: Context
    query_weight: float = _QUERY_WEIGHTS[0]
    prior_power: float = _PRIOR_POWERS[0]

    transductive = True

    @classmethod
    def on(cls, context: Context) -> Self:
        """See `Method`."""
        return cls(context)

    def candidates(self, validation: np.ndarray) -> Sequence[Method]:
        """Ten, as each rival has."""
        settings = itertools.product(_QUERY_WEIGHTS, _PRIOR_POWERS)
        return [type(self)(self.context, weight, power) for weight, power in settings]

    def encode(self, embeddings: Array) -> Codes:
        """A head that has no codes of its own leaves the embeddings as they are."""
        head_code = self.context.head_code
        codes = unit(head_code(embeddings) if head_code else embeddings)
        return Codes(codes, codes)

    def fit(self, support: Support, unlabelled: Array = None) -> Support:
        """The support set is the state."""
        return support

    def _clusters(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> _Clusters:
        members = np.eye(labels.max() + 1, dtype=np.float32)[:, labels] * weights
        log_priors = self.prior_power * np.log(members.sum(axis=1))
        return _Clusters(unit(members @ rows), log_priors / _SHARPNESS)

    def score(self, state: Any, queries: Array) -> Array:
        """Fits with the queries as the pool, then scores them. Each is of some class."""
        k_means = SoftKMeans(_SHARPNESS, self.query_weight, wary=False)
        logits = []
        for codes, weights, pool in zip(state.codes, state.weights, queries, strict=True):
            labelled = (codes, state.labels, weights)
            logits.append(
                k_means.fit(self._clusters, _Clusters.logits, labelled, pool).logits(pool)
            )
        return np.stack(logits)
