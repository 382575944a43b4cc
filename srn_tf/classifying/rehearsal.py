"""Rehearses enrolment on labelled photos, to learn how sure a classifier may be.

Photos taken in one sitting are alike, so holding out a random few would flatter: later photos
differ more. A rehearsal enrols photos that belong together, and queries with the others.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from srn_tf.classifying.calibration import Calibration
from srn_tf.methods.head import Head
from srn_tf.models.folder import Model

_PROBES = 1500
"""About how many queries a calibration is fitted on."""
_MOST_PHOTOS = 96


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


def query_codes(head: Head, classes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each class's photos, in the space where the head compares."""
    codes = np.asarray(head.encode(np.concatenate(classes))[1])
    return np.split(codes, np.cumsum([len(photos) for photos in classes])[:-1])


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
    return rolled[:shots], rolled[shots:][: _MOST_PHOTOS // 4]


Probes = tuple[np.ndarray, np.ndarray, int]
"""(logits [queries, classes], labels [queries], how many different photos were queries)."""


def _joined(rounds: Sequence[tuple[np.ndarray, np.ndarray]], photos: int) -> Probes:
    logits, labels = map(np.concatenate, zip(*rounds, strict=True))
    return logits, labels, min(photos, len(labels))


def validation_probes(
    model: Model, scorer: Scorer, sizes: Sequence[int], rivals: np.ndarray
) -> Probes:
    """Validation classes stand in for enrolled ones, in the same number and with their shots.

    Each enrols a run of its photos in file order.
    """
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


def own_probes(
    scorer: Scorer, classes: Sequence[np.ndarray], descriptors: np.ndarray
) -> Probes | None:
    """The enrolled photos are their own probes, if any class has one to spare.

    A class holds out the quarter of its photos that are least like one picked at random.
    """
    random = np.random.default_rng(0)
    spare = random.permutation(np.flatnonzero([len(photos) > 1 for photos in classes]))
    sizes = np.array([min(len(classes[i]), _MOST_PHOTOS) for i in spare], int)
    chosen = spare[: sizes.cumsum().searchsorted(_PROBES) + 1]
    if not len(chosen):
        return None
    photos = [classes[i][:_MOST_PHOTOS] for i in chosen]
    codes, rivals = query_codes(scorer.head, photos), np.delete(descriptors, chosen, axis=0)
    rounds = []
    for _ in range(4):
        splits = []
        for group, coded in zip(photos, codes, strict=True):
            order = np.square(coded - random.choice(coded)).sum(axis=1).argsort()
            splits.append(_cut(group[order], 0, len(group) * 3 // 4))
        rounds.append(scorer.rehearse(splits, rivals))
    return _joined(rounds, sum(map(len, photos)))


def held_out_answers(
    scorer: Scorer, classes: Sequence[np.ndarray], descriptors: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Yields (true class, answer) for photos left out of their class, a quarter at a time."""
    testable = np.flatnonzero([len(photos) > 1 for photos in classes])
    for chosen in (testable[first : first + 200] for first in range(0, len(testable), 200)):
        order = np.concatenate([chosen, np.setdiff1d(np.arange(len(classes)), chosen)])
        for quarter in range(4):
            splits = []
            for photos in (classes[i] for i in chosen):
                start, end = (len(photos) * part // 4 for part in (quarter, quarter + 1))
                splits.append(_cut(photos, end, len(photos) - (end - start)))
            if any(len(queries) for _, queries in splits):
                logits, labels = scorer.rehearse(splits, descriptors[order[len(chosen) :]])
                yield from zip(order[labels], order[logits.argmax(axis=1)], strict=True)
