"""Figures from labelled answers, whether those come from a holdout or from cross-validation."""

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from srn_tf.classifying.neighbours import nearest_photos
from srn_tf.classifying.photo import Photo
from srn_tf.evaluation.intervals import wilson

if TYPE_CHECKING:
    from srn_tf.classifying.classifier import Classifier

_PROBABILITIES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Answer(NamedTuple):
    """One photo's true class, and what it was given.

    Attributes:
        near: whether it passed the test of `keep_known`.
        nearest: for a mistake, the paths of the enrolled photos that it was taken for.
    """

    path: str
    truth: str
    given: str
    probability: float
    near: bool
    nearest: tuple[str, ...] = ()

    @property
    def right(self) -> bool:
        """Whether it was given its class."""
        return self.truth == self.given

    def known(self, min_probability: float) -> bool:
        """Whether it is `known` at that operating point."""
        return self.near and self.probability >= min_probability


def _share(flags: Sequence[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None


def _operating_point(
    answers: Sequence[Answer], unknown: Sequence[Answer], min_probability: float
) -> dict[str, Any]:
    return {
        "min_probability": min_probability,
        "answered": _share([answer.known(min_probability) for answer in answers]),
        "precision": _share([answer.right for answer in answers if answer.known(min_probability)]),
        "unknown_admitted": _share([answer.known(min_probability) for answer in unknown]),
    }


def figures(
    answers: Sequence[Answer], unknown: Sequence[Answer], distinct: int, min_probability: float
) -> dict[str, Any]:
    """For `answers` on enrolled classes, `distinct` less near-copies, and `unknown` photos."""
    by_class = collections.defaultdict(list)
    for answer in answers:
        by_class[answer.truth].append(answer.right)
    mistakes = sorted((a for a in answers if not a.right), key=lambda answer: -answer.probability)
    confusions = collections.Counter((answer.truth, answer.given) for answer in mistakes)
    accuracy = 1 - len(mistakes) / len(answers)
    chosen = _operating_point(answers, unknown, min_probability)
    return {
        "accuracy": accuracy,
        "interval": list(wilson(accuracy, distinct)),
        "photos": len(answers),
        "classes": len(by_class),
        "recall": {name: _share(by_class[name]) for name in sorted(by_class)},
        "confusions": [
            {"class": truth, "predicted": given, "photos": count}
            for (truth, given), count in confusions.most_common()
        ],
        "mistakes": [
            {
                "path": answer.path,
                "class": answer.truth,
                "predicted": answer.given,
                "probability": answer.probability,
                "nearest": list(answer.nearest),
            }
            for answer in mistakes
        ],
        "known_kept": chosen["answered"],
        "unknown_photos": len(unknown),
        "unknown_admitted": chosen["unknown_admitted"],
        "operating_points": [
            _operating_point(answers, unknown, probability)
            for probability in sorted({*_PROBABILITIES, min_probability})
        ],
    }


def answers_of(
    classifier: "Classifier", photos: Sequence[Photo], truths: Sequence[str], logits: np.ndarray
) -> list[Answer]:
    """From a classifier's logits [photos, classes] for photos of the classes `truths`."""
    fitted = classifier.fitted
    probabilities = fitted.calibration.probabilities(logits).max(axis=1).tolist()
    near = (logits.max(axis=1) >= fitted.calibration.threshold).tolist()
    answers = []
    for row, position in enumerate(logits.argmax(axis=1).tolist()):
        given = fitted.names[position]
        mistaken = given != truths[row] and truths[row] in classifier.bank.classes
        nearest = nearest_photos(photos[row], classifier.bank.classes[given]) if mistaken else ()
        answers.append(
            Answer(photos[row].path, truths[row], given, probabilities[row], near[row], nearest)
        )
    return answers
