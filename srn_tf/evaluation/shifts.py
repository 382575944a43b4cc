"""The paper's two measures of stability (section IV-E)."""

import dataclasses

import numpy as np
from scipy.spatial import distance

from srn_tf.evaluation.accuracy import Method
from srn_tf.methods.head import Head
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec, distinct
from tfrecords_tools.records import Split

SHOTS, TASKS = 5, 500
_MOST_CLASSES = 40


@dataclasses.dataclass(frozen=True)
class MetaShift:
    """How far a class's five-shot descriptors stray (Fig. 4-a).

    Attributes:
        distances: [classes, tasks] from each descriptor to the mean of its class's.
        separation: the mean distance between those means.
    """

    distances: np.ndarray
    separation: float

    @property
    def relative(self) -> np.ndarray:
        """`distances` over `separation`: merely shrinking the space does not lower it."""
        return self.distances / self.separation


def measurable_classes(split: Split) -> np.ndarray:
    """The classes that the shifts are measured on: some of those with over five images."""
    large = np.flatnonzero(split.counts > SHOTS)
    return np.sort(np.random.default_rng(0).permutation(large)[:_MOST_CLASSES])


def meta_shift(head: Head, method: Method, split: Split) -> MetaShift:
    """Draws 500 five-shot descriptors of each class."""
    random, codes = np.random.default_rng(0), np.asarray(method.support_codes)
    means, distances = [], []
    for position in measurable_classes(split):
        draws = distinct(random.random((TASKS, SHOTS)), split.counts[position])
        support = codes[split.starts[position] + draws]
        vectors = np.asarray(head.pool(support, np.ones((TASKS, SHOTS))))[:, :-1]
        means.append(vectors.mean(axis=0))
        distances.append(np.linalg.norm(vectors - means[-1], axis=1))
    return MetaShift(np.array(distances), float(distance.pdist(means).mean()) + 1e-12)


def frechet_distance(left: np.ndarray, right: np.ndarray) -> float:
    """The squared Fréchet distance between Gaussians fitted to two sets of rows.

    The trace of √(Σ₁Σ₂) is the nuclear norm of the product of the centred rows, a small matrix.
    """
    a, b = ((rows - rows.mean(axis=0)) / np.sqrt(len(rows) - 1) for rows in (left, right))
    means = np.square(left.mean(axis=0) - right.mean(axis=0)).sum()
    spreads = np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    return float(means + spreads)


def covariate_shift(method: Method, split: Split) -> np.ndarray:
    """[tasks] Fréchet distances between 25 support and 75 query images (Fig. 4-b).

    They are taken in the space where the head compares, over its total variance.
    """
    codes, spec = np.asarray(method.query_codes), EpisodeSpec(5, SHOTS, 15, ragged=True)
    episodes = EpisodeSampler(split, spec, 0, measurable_classes(split)).sample(0, TASKS)
    tasks = zip(episodes.images, episodes.support, episodes.query, strict=True)
    found = [frechet_distance(codes[images[s]], codes[images[q]]) for images, s, q in tasks]
    return np.array(found) / (codes.var(axis=0).sum() + 1e-12)
