"""Turns logits into probabilities and `known`, in Python and in the exports alike."""

import dataclasses
import math
import statistics
from typing import NamedTuple

import numpy as np

from srn_tf.methods.arrays import Array, namespace, softmax, top_k
from srn_tf.methods.method import Prior
from tfrecords_tools.common.options import Config, option

_DEFAULT_KEEP_KNOWN = 0.95
_SHARPNESS_FACTORS = np.geomspace(1 / 16, 16, 57, dtype=np.float32)
_PRIOR_DEVIATION = 0.3
"""Of the logarithm of the sharpness."""
_PRIOR_PHOTOS = 20
"""The prior threshold weighs as much as this many held-out photos."""

# These three are in units of logits times the prior sharpness.
_KNOWN_DEVIATION = 1.5
"""How much the best logits of known photos vary."""
_LATER_PHOTOS_MARGIN = 0.5
"""Photos taken in one sitting are alike, so later ones score lower than held-out ones."""
_LARGEST_RISE = 2.5
"""The most that held-out photos can raise the threshold. Looser bursts would raise it further."""


@dataclasses.dataclass(frozen=True)
class OperatingPoint(Config):
    """A photo is `known` if it passes both tests."""

    keep_known: float = option(
        _DEFAULT_KEEP_KNOWN,
        "The share of photos of enrolled classes that count as near enough to be `known`. "
        "It is stored in banks and exports.",
        minimum=0.01,
        maximum=1,
    )
    min_probability: float = option(
        0.0, "The lowest probability of a `known` photo. It is stored too.", minimum=0, maximum=1
    )


class Ranking(NamedTuple):
    """The best classes [images, k], their probabilities [images, k], and `known` [images]."""

    positions: Array
    probabilities: Array
    known: Array


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Suits one set of enrolled classes.

    Attributes:
        sharpness: multiplies the logits before the softmax.
        threshold: the lowest best logit of a known image. The softmax cannot reject anything:
            it is just as sure of an image that is far from all classes.
        min_probability: the lowest best probability of a known image.
    """

    sharpness: float
    threshold: float
    min_probability: float = 0.0

    def probabilities(self, logits: Array) -> Array:
        """Maps [..., classes] to the same."""
        return softmax(self.sharpness * logits)

    def known(self, logits: Array, probabilities: Array) -> Array:
        """Maps both [..., classes] to [...]."""
        xp = namespace(logits)
        near = xp.max(logits, axis=-1) >= self.threshold
        return xp.logical_and(near, xp.max(probabilities, axis=-1) >= self.min_probability)

    def rank(self, logits: Array, count: int) -> Ranking:
        """Ranks by the logits, since probabilities can underflow to ties."""
        probabilities = self.probabilities(logits)
        _, positions = top_k(logits, count)
        best = namespace(logits).take_along_axis(probabilities, positions, axis=-1)
        return Ranking(positions, best, self.known(logits, probabilities))


def fit_sharpness(
    logits: np.ndarray, labels: np.ndarray, prior: float, prior_deviation: float = _PRIOR_DEVIATION
) -> float:
    """The most probable sharpness, given held-out logits [queries, classes] and a prior."""
    below_best = logits - logits.max(axis=1, keepdims=True)
    own = float(np.take_along_axis(below_best, labels[:, None], axis=1).sum())

    def loss(factor: Array) -> float:
        sharpness = np.float32(prior) * factor
        cross_entropy = np.log(np.exp(sharpness * below_best).sum(axis=1)).sum() - sharpness * own
        return float(cross_entropy + (math.log(factor) / prior_deviation) ** 2 / 2)

    coarse = min(range(0, len(_SHARPNESS_FACTORS), 4), key=lambda i: loss(_SHARPNESS_FACTORS[i]))
    return prior * float(min(_SHARPNESS_FACTORS[max(coarse - 3, 0) : coarse + 4], key=loss))


def calibrate(
    logits: np.ndarray, labels: np.ndarray, prior: Prior, point: OperatingPoint
) -> Calibration:
    """Moves from the `prior` as far as any held-out logits [queries, classes] justify.

    Held-out photos tell nothing about classes of one photo, so the more of those there are, the
    more the prior counts.
    """
    scale = 1 / prior.sharpness
    threshold = -math.inf
    if point.keep_known < 1:
        quantile = statistics.NormalDist().inv_cdf
        shift = quantile(_DEFAULT_KEEP_KNOWN) - quantile(point.keep_known)
        threshold = prior.threshold + shift * _KNOWN_DEVIATION * scale
    if not len(labels) or logits.shape[1] == 1:
        return Calibration(prior.sharpness, threshold, point.min_probability)
    coverage = min(1.0, len(np.unique(labels)) / min(logits.shape[1], len(labels) + _PRIOR_PHOTOS))
    if point.keep_known < 1:
        measured = float(np.quantile(logits.max(axis=1), 1 - point.keep_known))
        rise = min(measured - _LATER_PHOTOS_MARGIN * scale - threshold, _LARGEST_RISE * scale)
        evidence = len(labels) / (len(labels) + _PRIOR_PHOTOS)
        threshold += evidence * rise * (coverage**2 if rise > 0 else 1)
    fitted = fit_sharpness(logits, labels, prior.sharpness)
    sharpness = prior.sharpness * (fitted / prior.sharpness) ** coverage
    return Calibration(sharpness, threshold, point.min_probability)
