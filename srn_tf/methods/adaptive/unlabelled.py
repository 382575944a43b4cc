"""Learning from unlabelled images, as a basis that steadies each class's descriptor.

This is the soft k-means of Ren et al. (2018), "Meta-Learning for Semi-Supervised Few-Shot
Classification". The correction for hubs is CSLS, of Conneau et al. (2018).
"""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from srn_tf.methods.arrays import softmax

State = TypeVar("State")

_ROUNDS = 5
_MOST_PER_CLASS = 10
_HUB_NEIGHBOURS = 5
_HUB_WEIGHT = 0.7
_ADMISSION = (0.3, 0.45)
"""An image counts from nothing to fully as its score rises between these shares of a good one."""
_BALANCE = (0.55, 0.7)
"""A pool counts from nothing to fully as it spreads between these shares of the classes."""
_LEAST_CONFIDENCE = 0.05


def _ramp(values: np.ndarray | float, bounds: tuple[float, float]) -> np.ndarray:
    low, high = bounds
    return np.asarray(np.clip((values - low) / (high - low), 0, 1))


def _ranks_in_class(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """0 for the best of each class, 1 for the next, and so on."""
    order = np.lexsort((-scores, labels))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return ranks


@dataclasses.dataclass(frozen=True)
class SoftKMeans:
    """Alternates between fitting and giving a pool soft labels.

    Attributes:
        sharpness: multiplies the logits before the softmax that gives an image's confidence.
        weight: of a certain image, where a labelled one has 1.
        wary: whether the pool may hold other classes, or come from elsewhere than the support.
    """

    sharpness: float = 20.0
    weight: float = 1.0
    wary: bool = True

    def _trust(self, logits: np.ndarray) -> float:
        """How far to use a pool. If few classes hold most of it, they spill into the others."""
        if not self.wary:
            return self.weight
        shares = np.bincount(logits.argmax(axis=1)) / len(logits)
        perplexity = np.exp(-np.sum(shares * np.log(shares + 1e-12)))
        return self.weight * float(_ramp((perplexity - 1) / max(logits.shape[1] - 1, 1), _BALANCE))

    def _assign(self, logits: np.ndarray, progress: float) -> np.ndarray:
        """Each image's membership of each class, from logits [images, classes].

        When wary, a class that is far from the whole pool, such as one enrolled from a catalogue
        image, is brought nearer. Each takes no stranger, and its best images first.
        """
        if not self.wary:
            return softmax(self.sharpness * logits)
        hubness = np.sort(logits, axis=0)[-_HUB_NEIGHBOURS:].mean(axis=0)
        logits = logits - _HUB_WEIGHT * (hubness - np.median(hubness))
        labels = logits.argmax(axis=1)
        best = logits.max(axis=1)
        good_score = max(float(np.median(logits.max(axis=0))), 1e-6)
        confidence = softmax(self.sharpness * logits).max(axis=1)
        confidence *= _ramp(best / good_score, _ADMISSION)
        confidence *= _ranks_in_class(labels, best) < progress * _MOST_PER_CLASS
        memberships = np.zeros_like(logits)
        memberships[np.arange(len(labels)), labels] = confidence
        return memberships

    def fit(
        self,
        fit: Callable[[np.ndarray, np.ndarray, np.ndarray], State],
        score: Callable[[State, np.ndarray], np.ndarray],
        labelled: tuple[np.ndarray, np.ndarray, np.ndarray],
        pool: np.ndarray,
    ) -> State:
        """`fit` takes rows, labels and weights such as `labelled`; `pool` is [images, code]."""
        rows, labels, weights = labelled
        state = fit(rows, labels, weights)
        logits = score(state, pool)
        trust = self._trust(logits)
        if not trust:
            return state
        for done in range(1, _ROUNDS + 1):
            memberships = self._assign(logits, done / _ROUNDS)
            admitted, guesses = np.nonzero(memberships > _LEAST_CONFIDENCE)
            state = fit(
                np.concatenate([rows, pool[admitted]]),
                np.concatenate([labels, guesses]),
                np.concatenate([weights, trust * memberships[admitted, guesses]], dtype=np.float32),
            )
            if done < _ROUNDS:
                logits = score(state, pool)
        return state
