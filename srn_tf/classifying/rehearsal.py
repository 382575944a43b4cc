"""Rehearses enrolment on labelled photos, to learn how sure a classifier may be.

A rehearsal enrols a run of neighbouring photos of each class and queries with the others. Photos
taken together are alike and lie together in file order, so a random choice would flatter.
"""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from srn_tf.classifying.calibration import Calibration
from srn_tf.heads.head import Head
from srn_tf.models.folder import Model

_PROBES = 1500
"""About how many queries a calibration is fitted on."""


def describe_classes(head: Head, classes: Sequence[np.ndarray]) -> np.ndarray:
    """Maps classes of any sizes, each [shots, width], to descriptors [classes, width + 1]."""
    by_size = collections.defaultdict(list)
    for position, photos in enumerate(classes):
        by_size[1 << (len(photos) - 1).bit_length()].append(position)  # Padding at most doubles.
    descriptors = np.zeros((len(classes), head.width + 1), np.float32)
    for shots, positions in by_size.items():
        step = max(1, 8192 // shots)
        for group in (positions[i : i + step] for i in range(0, len(positions), step)):
            padded = np.zeros((len(group), shots, head.width), np.float32)
            mask = np.zeros((len(group), shots), np.float32)
            for row, position in enumerate(group):
                size = len(classes[position])
                padded[row, :size], mask[row, :size] = classes[position], 1
            descriptors[group] = head.describe(padded, mask)
    return descriptors


@dataclasses.dataclass(frozen=True)
class Scorer:
    """A head with its shot bonus."""

    head: Head
    calibration: Calibration

    def __call__(self, queries: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
        """Returns levelled logits [queries, classes], computed in pieces that fit in memory."""
        step = max(1, 200_000 // len(descriptors))
        parts = [
            self.head.score(queries[i : i + step], descriptors)
            for i in range(0, len(queries), step)
        ]
        return np.asarray(self.calibration.level(np.concatenate(parts), descriptors))

    def rehearse(
        self, splits: Sequence[tuple[np.ndarray, np.ndarray]], rivals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Enrols each (support, queries) pair's support before the `rivals`: (logits, labels)."""
        descriptors = describe_classes(self.head, [support for support, _ in splits])
        queries = [held_out for _, held_out in splits]
        labels = np.repeat(np.arange(len(splits)), [len(held_out) for held_out in queries])
        return self(np.concatenate(queries), np.concatenate([descriptors, rivals])), labels


def _cut(photos: np.ndarray, start: int, shots: int) -> tuple[np.ndarray, np.ndarray]:
    rolled = np.roll(photos, -start, axis=0)
    return rolled[:shots], rolled[shots:][:24]


Probes = tuple[np.ndarray, np.ndarray, int]
"""(logits [queries, classes], labels [queries], how many different photos were queries)."""


def _joined(rounds: Sequence[tuple[np.ndarray, np.ndarray]], photos: int) -> Probes:
    logits, labels = map(np.concatenate, zip(*rounds, strict=True))
    return logits, labels, min(photos, len(labels))


def validation_probes(
    model: Model, scorer: Scorer, sizes: Sequence[int], rivals: np.ndarray
) -> Probes:
    """Validation classes stand in for enrolled ones, in the same number and with their shots."""
    random, classes = np.random.default_rng(0), list(model.validation.values())
    ways = min(len(sizes), len(classes))
    rounds: list[tuple[np.ndarray, np.ndarray]] = []
    while len(rounds) < 40 and sum(len(labels) for _, labels in rounds) < _PROBES:
        splits = []
        for photos in (classes[i] for i in random.permutation(len(classes))[:ways]):
            shots = min(random.choice(sizes), len(photos) - max(1, len(photos) // 4))
            splits.append(_cut(photos, int(random.integers(len(photos))), shots))
        others = random.permutation(len(rivals))[: len(sizes) - ways]
        rounds.append(scorer.rehearse(splits, rivals[others]))
    return _joined(rounds, sum(map(len, classes)))


def held_out_rounds(
    scorer: Scorer, classes: Sequence[np.ndarray], descriptors: np.ndarray, chosen: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Four rounds, each leaving a quarter of every `chosen` class out of its own descriptor.

    Returns each round's (logits, labels), both in the order of `classes`.
    """
    order = np.concatenate([chosen, np.setdiff1d(np.arange(len(classes)), chosen)])
    rounds = []
    for quarter in range(4):
        splits = []
        for photos in (classes[i] for i in chosen):
            start, end = (len(photos) * part // 4 for part in (quarter, quarter + 1))
            splits.append(_cut(photos, end, len(photos) - (end - start)))
        if any(len(queries) for _, queries in splits):
            logits, labels = scorer.rehearse(splits, descriptors[order[len(chosen) :]])
            rounds.append((logits[:, np.argsort(order)], order[labels]))
    return rounds


def own_probes(
    scorer: Scorer, classes: Sequence[np.ndarray], descriptors: np.ndarray
) -> Probes | None:
    """The enrolled photos are their own probes, if any class has one to spare."""
    spare = np.flatnonzero([len(photos) > 1 for photos in classes])
    chosen = np.random.default_rng(0).permutation(spare)
    enough = np.cumsum([min(len(classes[i]), 96) for i in chosen]).searchsorted(_PROBES) + 1
    rounds = held_out_rounds(scorer, classes, descriptors, chosen[:enough])
    return _joined(rounds, _PROBES) if rounds else None
