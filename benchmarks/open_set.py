"""Calibration, rejection and unequal shots, on photos named `train_*` and `test_*`."""

import posixpath

import numpy as np
from sklearn.metrics import roc_auc_score

from srn_tf.classifying.bank import Bank
from srn_tf.classifying.calibration import known_score
from srn_tf.classifying.enrolment import Enrolment
from srn_tf.models.folder import Model
from tfrecords_tools.records import Split

_DRAWS = 100


def _calibration_error(probabilities: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error over ten bins."""
    bins = np.minimum(probabilities * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, probabilities - right)).sum() / len(right))


class Trial:
    """Enrols `train_*` photos of random classes, and queries with `test_*` photos."""

    def __init__(self, model: Model, split: Split, embeddings: np.ndarray) -> None:
        self._model, self._random = model, np.random.default_rng(0)
        early = np.array([posixpath.basename(path).startswith("train_") for path in split.paths])
        members = [split.labels == position for position in range(len(split.classes))]
        self._support = [embeddings[member & early] for member in members]
        self._queries = [embeddings[member & ~early] for member in members]

    def _enrol(
        self, classes: np.ndarray, shots: list[int]
    ) -> tuple[Enrolment, np.ndarray, np.ndarray]:
        """Returns (the enrolment, its classes' queries, their labels)."""
        photos = {
            f"{n:04}": dict(
                enumerate(
                    self._support[c][np.sort(self._random.permutation(len(self._support[c]))[:k])]
                )
            )
            for n, (c, k) in enumerate(zip(classes, shots, strict=True))
        }
        queries = [self._queries[c] for c in classes]
        labels = np.repeat(np.arange(len(classes)), list(map(len, queries)))
        return Enrolment(self._model, Bank("", photos)), np.concatenate(queries), labels

    def known_or_not(self, shots: int) -> list[float]:
        """Enrols half the classes.

        Returns AUROC, the calibration error of all draws together and of one draw (which is mostly
        the noise of its few queries), and the shares of known and unknown photos that pass.
        """
        rows, pooled = [], []
        for _ in range(_DRAWS):
            inside, outside = np.array_split(self._random.permutation(len(self._support)), 2)
            enrolment, known, labels = self._enrol(inside, [shots] * len(inside))
            queries = np.concatenate([known, *(self._queries[c] for c in outside)])
            is_known = np.arange(len(queries)) < len(known)
            answers, sure, kept = map(np.ravel, enrolment.rank(queries, 1))
            auroc = roc_auc_score(is_known, np.asarray(known_score(enrolment.logits(queries))))
            pooled.append((sure[is_known], answers[is_known] == labels))
            error = _calibration_error(*pooled[-1])
            rows.append([auroc, error, kept[is_known].mean(), kept[~is_known].mean()])
        auroc, *others = np.mean(rows, axis=0).tolist()
        return [auroc, _calibration_error(*np.concatenate(pooled, axis=1)), *others]

    def unequal_shots(self) -> np.ndarray:
        """All classes enrolled, half from one photo and half from five: each half's mean recall."""
        rows, half = [], len(self._support) // 2
        for _ in range(_DRAWS):
            classes = self._random.permutation(len(self._support))[: 2 * half]
            enrolment, queries, labels = self._enrol(classes, [1] * half + [5] * half)
            right = np.ravel(enrolment.rank(queries, 1)[0]) == labels
            rows.append([right[labels < half].mean(), right[labels >= half].mean()])
        return np.asarray(np.mean(rows, axis=0))
