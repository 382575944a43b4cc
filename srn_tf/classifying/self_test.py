"""Cross-validation of a classifier on its own photos: a figure, and the probable mislabels."""

import collections
import dataclasses
from typing import Any, Self

import numpy as np

from srn_tf.classifying import holdout, scoring
from srn_tf.classifying.classifier import Classifier
from srn_tf.classifying.cross_validation import CodedPhotos
from srn_tf.classifying.photo import Photo
from srn_tf.classifying.scoring import Answer

_SUSPECT_ODDS = 2.0
"""A photo is suspect once another class is this many times as probable as its own."""
_TYPICAL_SCORE_WEIGHT = 0.5


@dataclasses.dataclass(frozen=True)
class SelfTest:
    """Each photo of a class of two or more, as answered by a classifier fitted without it.

    Attributes:
        log_odds: of the class that each was given, against its own. Each class's logit is taken
            relative to what its own photos score, so that a loose class is not all suspect.
    """

    classifier: Classifier
    photos: list[Photo]
    answers: list[Answer]
    log_odds: list[float]

    @classmethod
    def of(cls, classifier: Classifier) -> Self:
        """Runs the folds."""
        coded = CodedPhotos.of(classifier.method, classifier.bank, classifier.model.summary.width)
        photos, answers, scores = [], [], []
        for positions, logits in coded.folds():
            labels = coded.labels[positions]
            held_out = [coded.photos[position] for position in positions]
            truths = [coded.names[label] for label in labels]
            photos += held_out
            answers += scoring.answers_of(classifier, held_out, truths, logits)
            own = logits[np.arange(len(labels)), labels]
            scores.append((labels, own, logits.argmax(axis=1), logits.max(axis=1)))
        if not scores:
            return cls(classifier, [], [], [])
        labels, own, given, best = map(np.concatenate, zip(*scores, strict=True))
        counts = np.bincount(labels, minlength=len(coded.names))
        typical = np.where(
            counts, np.bincount(labels, own, len(counts)) / counts.clip(1), own.mean()
        )
        margins = best - own - _TYPICAL_SCORE_WEIGHT * (typical[given] - typical[labels])
        log_odds = classifier.fitted.calibration.sharpness * margins
        return cls(classifier, photos, answers, log_odds.tolist())

    def figures(self) -> dict[str, Any] | None:
        """As for a holdout; None if no class has a photo to spare."""
        if not self.answers:
            return None
        min_probability = self.classifier.fitted.calibration.min_probability
        return scoring.figures(self.answers, [], len(self.answers), min_probability)

    def headline(self) -> dict[str, Any] | None:
        """The accuracy, with all that it rests on."""
        figures = self.figures()
        return figures and {
            key: figures[key] for key in ("accuracy", "interval", "photos", "classes")
        }

    def _suspect_rows(self) -> list[int]:
        rows = np.argsort(np.negative(self.log_odds), kind="stable").tolist()
        return [row for row in rows if self.log_odds[row] > np.log(_SUSPECT_ODDS)]

    def suspects(self) -> list[dict[str, Any]]:
        """The photos that are probably mislabelled, the likeliest first."""
        return [
            {
                "path": answer.path,
                "class": answer.truth,
                "likely_class": answer.given,
                "probability": answer.probability,
            }
            for answer in (self.answers[row] for row in self._suspect_rows())
        ]

    def duplicates(self) -> list[dict[str, list[str]]]:
        """The same photo in several classes. Of two near-copies, at least one is a suspect."""
        classes = self.classifier.bank.classes
        places = collections.defaultdict(list)
        for name in sorted(classes):
            for digest, photo in classes[name].items():
                places[digest].append((name, photo.path))
        groups = [tuple(group) for group in places.values() if len(group) > 1]
        for row in self._suspect_rows():
            photo, answer = self.photos[row], self.answers[row]
            if photo.thumbnail is not None:
                (twin,) = holdout.copies_of([photo], classes[answer.given])
                pair = [(answer.truth, photo.path), (answer.given, twin.path)] if twin else []
                groups.append(tuple(sorted(pair)))
        return [
            {"classes": [name for name, _ in group], "paths": [path for _, path in group]}
            for group in dict.fromkeys(groups)
            if group
        ]
