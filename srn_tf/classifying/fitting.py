"""Fits a `Calibration` to the logits of rehearsed enrolments."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import optimize, special

from srn_tf.classifying.calibration import KNOWN_SHARE, Calibration, known_score
from srn_tf.classifying.rehearsal import Probes, Scorer, own_probes, query_codes, validation_probes
from srn_tf.models.folder import Model

_UNTRAINED_SHARPNESS = 2.0
_CLEAR_OF_STRANGERS = 0.15
"""With no photos to spare, `known` starts this far from a stranger's score toward a twin's."""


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
        stranger = -2 * np.exp(scorer.head.log_scale)
    else:
        logits = scorer(np.stack([photos[0] for photos in classes[:200]]), descriptors)
        others = logits[np.eye(len(logits), len(classes)) == 0].reshape(len(logits), -1)
        stranger = np.quantile(known_score(others), 1 - KNOWN_SHARE)
    return float(stranger) * (1 - _CLEAR_OF_STRANGERS)


def _scorer(model: Model, classes: Sequence[np.ndarray]) -> Scorer:
    """An untrained head has no s², so the spread within the enrolled classes supplies it."""
    head, bonus = model.network.head, 0.0
    spare = [photos[:32] for photos in classes if len(photos) > 1][:100]
    if spare and not model.validation:
        parts = query_codes(head, spare)
        scatter = sum(np.square(part - part.mean(axis=0)).sum() for part in parts)
        bonus = float(np.exp(head.log_scale) * scatter / (sum(map(len, parts)) - len(parts)))
    return Scorer(head, Calibration(bonus))


def calibrate(
    model: Model, enrolled: Mapping[str, np.ndarray], descriptors: np.ndarray
) -> Calibration:
    """Fits a calibration for the `enrolled` classes, each [photos, width].

    Validation classes and the enrolled photos each give a fit. The first cannot know how alike the
    enrolled classes are, and the second may have been trained on, so the sharpness is their mean
    and the threshold the lower.
    """
    classes = list(enrolled.values())
    scorer, sources = _scorer(model, classes), []
    if model.validation:
        stand_ins = {class_id.partition("/")[2] for class_id in model.validation}
        rivals = descriptors[[name not in stand_ins for name in enrolled]]
        sources.append(validation_probes(model, scorer, list(map(len, classes)), rivals))
    if own := own_probes(scorer, classes, descriptors):
        sources.append(own)
    thresholds = list(map(_threshold, sources))
    if not model.validation and (not own or own[2] * (1 - KNOWN_SHARE) < 1):
        thresholds.append(_stranger_threshold(scorer, classes, descriptors))
    fits = [_sharpness(probes) for probes in sources if len(classes) > 1]
    sharpness = statistics.geometric_mean(fits or [_UNTRAINED_SHARPNESS])
    return Calibration(scorer.calibration.shot_bonus, sharpness, min(thresholds))


def general_calibration(model: Model) -> Calibration:
    """For classes that arrive with a request: fitted to five classes of one to five shots."""
    if not model.validation:
        return Calibration(0.0, _UNTRAINED_SHARPNESS)
    scorer = _scorer(model, [])
    no_rivals = np.empty((0, scorer.head.width + 1), np.float32)
    return Calibration(0.0, _sharpness(validation_probes(model, scorer, range(1, 6), no_rivals)))
