"""What the rival methods that need only embeddings have in common."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from srn_tf.methods.arrays import Array, products, unit
from srn_tf.methods.method import Codes, Method

STRENGTHS = (0.1, 0.3, 1.0, 3.0, 10.0)


class Linear(NamedTuple):
    """A fitted state: weights [episodes, ways, code], and biases [episodes, 1, ways]."""

    weights: np.ndarray
    biases: np.ndarray | float = 0.0


@dataclasses.dataclass(frozen=True, eq=False)
class Baseline(Method):
    """Works on unit embeddings. Every subclass gets the same tuning: ten candidates.

    Attributes:
        centre: taken off each embedding first.
        strength: multiplies the method's one setting that matters most.
    """

    centre: np.ndarray | float = 0.0
    strength: float = 1.0

    favours_large_classes = True

    def candidates(self, validation: np.ndarray) -> Sequence[Self]:
        """Five strengths, with and without centring on the validation images."""
        centres = (0.0, self.preprocess(validation).mean(axis=0))
        return [type(self)(centre, strength) for centre in centres for strength in STRENGTHS]

    def preprocess(self, embeddings: Array) -> Array:
        """What comes before the centring."""
        return embeddings

    def encode(self, embeddings: Array) -> Codes:
        """Support images and queries are coded alike."""
        codes = unit(self.preprocess(embeddings) - self.centre)
        return Codes(codes, codes)

    def score(self, state: Linear, queries: Array) -> Array:
        """A linear classifier's logits."""
        return products(queries, state.weights) + state.biases
