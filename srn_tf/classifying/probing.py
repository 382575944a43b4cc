"""Rehearses enrolment on labelled photos, to learn how sure a classifier may be.

A rehearsal enrols a run of neighbouring photos of each class and queries with the others. Photos
taken together are alike and lie together in file order, so a random choice would flatter.
"""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import optimize, special

from srn_tf.classifying.calibration import KNOWN_SHARE, Calibration, known_score
from srn_tf.heads.head import Head
from srn_tf.models.folder import Model

_PROBES = 1500
"""About how many queries a calibration is fitted on."""
_UNTRAINED_SHARPNESS = 2.0
_CLEAR_OF_STRANGERS = 0.15
"""With no photos to spare, `known` starts this far from a stranger's score toward a twin's."""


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


def _validation_probes(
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


def _own_probes(
    scorer: Scorer, classes: Sequence[np.ndarray], descriptors: np.ndarray
) -> Probes | None:
    spare = np.flatnonzero([len(photos) > 1 for photos in classes])
    chosen = np.random.default_rng(0).permutation(spare)
    enough = np.cumsum([min(len(classes[i]), 96) for i in chosen]).searchsorted(_PROBES) + 1
    rounds = held_out_rounds(scorer, classes, descriptors, chosen[:enough])
    return _joined(rounds, _PROBES) if rounds else None


def _sharpness(probes: Probes) -> float:
    """The best by log-loss. As in Platt's scaling, n probes justify a doubt of 1 / (n + 2)."""
    logits, labels, photos = probes
    own = np.take_along_axis(logits, labels[:, None], 1)[:, 0]
    rival = np.where(np.arange(logits.shape[1]) == labels[:, None], -np.inf, logits).max(axis=1)
    target = own + (rival - own) / (photos + 2)
    top = np.sort(logits, axis=1)[:, -50:]

    def loss(log_sharpness: float) -> float:
        sharpness = np.exp(log_sharpness)
        return float(np.mean(special.logsumexp(sharpness * top, axis=1) - sharpness * target))

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-4, 4), method="bounded").x))


def _threshold(probes: Probes) -> float:
    """The quantile that a new known photo passes with a chance of `KNOWN_SHARE`."""
    logits, _, photos = probes
    level = ((1 - KNOWN_SHARE) * (photos + 1) - 1) / max(photos - 1, 1)
    return float(np.quantile(known_score(logits), max(level, 0)))


def _stranger_threshold(
    scorer: Scorer, classes: Sequence[np.ndarray], descriptors: np.ndarray
) -> float:
    """Leaves each class out, to see what a photo of no class scores. A twin would score 0."""
    if len(classes) == 1:  # No stranger to learn from: take a cosine of zero for one.
        stranger = -2 * float(np.exp(scorer.head.log_scale))
    else:
        logits = scorer(np.stack([photos[0] for photos in classes[:200]]), descriptors)
        others = logits[np.eye(len(logits), len(classes)) == 0].reshape(len(logits), -1)
        stranger = float(np.quantile(known_score(others), 1 - KNOWN_SHARE))
    return stranger * (1 - _CLEAR_OF_STRANGERS)


def shot_scorer(model: Model, classes: Sequence[np.ndarray]) -> Scorer:
    """An untrained head has no s², so the spread within the enrolled classes supplies it."""
    head, bonus = model.network.head, 0.0
    spare = [photos[:32] for photos in classes if len(photos) > 1][:100]
    if spare and not model.validation:
        codes = np.asarray(head.encode(np.concatenate(spare))[1])
        parts = np.split(codes, np.cumsum([len(photos) for photos in spare])[:-1])
        scatter = sum(np.square(part - part.mean(axis=0)).sum() for part in parts)
        bonus = float(np.exp(head.log_scale) * scatter / (len(codes) - len(parts)))
    return Scorer(head, Calibration(bonus))


def calibrate(
    model: Model, enrolled: Mapping[str, np.ndarray], descriptors: np.ndarray
) -> Calibration:
    """Fits a calibration for the `enrolled` classes, each [photos, width].

    The sharpness comes from validation classes, or without those from the enrolled photos. The
    threshold is the lower of the two sources', so that look-alike classes stay known.
    """
    classes = list(enrolled.values())
    scorer, sources = shot_scorer(model, classes), []
    if model.validation:
        stand_ins = {class_id.partition("/")[2] for class_id in model.validation}
        rivals = descriptors[[name not in stand_ins for name in enrolled]]
        sources.append(_validation_probes(model, scorer, list(map(len, classes)), rivals))
    if own := _own_probes(scorer, classes, descriptors):
        sources.append(own)
    thresholds = list(map(_threshold, sources))
    if not model.validation and (not own or own[2] * (1 - KNOWN_SHARE) < 1):
        thresholds.append(_stranger_threshold(scorer, classes, descriptors))
    sharpness = _sharpness(sources[0]) if sources and len(classes) > 1 else _UNTRAINED_SHARPNESS
    return Calibration(scorer.calibration.shot_bonus, sharpness, min(thresholds))


def general_calibration(model: Model) -> Calibration:
    """For classes that arrive with a request: fitted to five classes of one to five shots."""
    if not model.validation:
        return Calibration(0.0, _UNTRAINED_SHARPNESS)
    scorer, no_rivals = (
        shot_scorer(model, []),
        np.empty((0, model.network.head.width + 1), np.float32),
    )
    return Calibration(0.0, _sharpness(_validation_probes(model, scorer, range(1, 6), no_rivals)))
