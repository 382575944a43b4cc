"""What to expect of a method's logits before any enrolled photo has been held out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from srn_tf.classifying.calibration import OperatingPoint, fit_sharpness
from srn_tf.classifying.cross_validation import CodedPhotos, score_all
from srn_tf.methods import episodic
from srn_tf.methods.method import Method, Prior, Support

_TRIALS = 8
_MOST_WAYS = 20
_MOST_SHOTS = 10
_QUERIES = 12
_WIDE_DEVIATION = 2.0
_SHARPNESS_PER_MARGIN = 8.0
_CLASSES_FOR_MARGIN = 200


def _margin_prior(logits: np.ndarray, labels: np.ndarray) -> Prior:
    """For logits of any scale: by how far images are nearer their own class than the rest."""
    own = np.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
    if logits.shape[1] == 1:
        return Prior(1.0, -np.inf)
    others = logits[labels[:, None] != np.arange(logits.shape[1])].reshape(len(logits), -1)
    margin = max(float(np.mean(own - others.mean(axis=1))), 1e-6)
    return Prior(_SHARPNESS_PER_MARGIN / margin, float(np.median(others.max(axis=1))))


def validation_prior(
    method: Method, validation: Mapping[str, np.ndarray], sizes: Sequence[int]
) -> Prior:
    """Validation classes stand in for classes of these `sizes`, each from a run of files."""
    random = np.random.default_rng(0)
    classes = [episodic.encode_all(method, embeddings) for embeddings in validation.values()]
    ways = min(len(sizes), len(classes), _MOST_WAYS)
    logits, labels = [], []
    for _ in range(_TRIALS):
        support, queries = [], []
        for position in random.permutation(len(classes))[:ways]:
            codes = classes[position]
            order = np.roll(np.arange(len(codes.query)), random.integers(len(codes.query)))
            shots = min(random.choice(sizes), _MOST_SHOTS, len(order) - 1)
            support.append(codes.support[order[:shots]])
            queries.append(codes.query[order[shots:][:_QUERIES]])
        enrolled = np.repeat(np.arange(ways), [len(rows) for rows in support])
        weights = np.ones((1, len(enrolled)), np.float32)
        state = method.fit(Support(np.concatenate(support)[None], enrolled, weights))
        logits.append(score_all(method, state, np.concatenate(queries), ways))
        labels.append(np.repeat(np.arange(ways), [len(rows) for rows in queries]))
    all_logits, all_labels = np.concatenate(logits), np.concatenate(labels)
    rough = _margin_prior(all_logits, all_labels).sharpness
    threshold = np.quantile(all_logits.max(axis=1), 1 - OperatingPoint().keep_known)
    return Prior(fit_sharpness(all_logits, all_labels, rough, _WIDE_DEVIATION), float(threshold))


def own_prior(coded: CodedPhotos, state: Any) -> Prior:
    """The method's own; or else one from how the enrolled photos score."""
    if prior := coded.method.prior(state, coded.support()):
        return prior
    labels, firsts = np.unique(coded.labels, return_index=True)
    queries = coded.query_codes[firsts[:_CLASSES_FOR_MARGIN]]
    logits = score_all(coded.method, state, queries, len(coded.names))
    return _margin_prior(logits, labels[:_CLASSES_FOR_MARGIN])
