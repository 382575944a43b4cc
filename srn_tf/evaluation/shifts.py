"""The paper's two measures of stability (section IV-E)."""

import dataclasses
from collections.abc import Iterable
from typing import Self

import numpy as np
from scipy.spatial import distance

from srn_tf.methods.descriptor_head import DescriptorHead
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

    @classmethod
    def of(cls, classes: Iterable[np.ndarray]) -> Self:
        """From each class's descriptors [tasks, width]."""
        means, distances = [], []
        for vectors in classes:
            means.append(vectors.mean(axis=0))
            distances.append(np.linalg.norm(vectors - means[-1], axis=1))
        return cls(np.array(distances), float(distance.pdist(means).mean()) + 1e-12)

    @property
    def relative(self) -> np.ndarray:
        """`distances` over `separation`: merely shrinking the space does not lower it."""
        return self.distances / self.separation


def measurable_classes(split: Split) -> np.ndarray:
    """The classes that the shifts are measured on: some of those with over five images."""
    large = np.flatnonzero(split.counts > SHOTS)
    return np.sort(np.random.default_rng(0).permutation(large)[:_MOST_CLASSES])


def meta_shift(head: DescriptorHead, support_codes: np.ndarray, split: Split) -> MetaShift:
    """Draws 500 five-shot descriptors of each class."""
    random = np.random.default_rng(0)

    def vectors(position: int) -> np.ndarray:
        draws = distinct(random.random((TASKS, SHOTS)), split.counts[position])
        descriptors = head.pool(support_codes[split.starts[position] + draws], np.ones(draws.shape))
        return np.asarray(head.vectors(descriptors))

    return MetaShift.of(map(vectors, measurable_classes(split)))


def frechet_distance(left: np.ndarray, right: np.ndarray) -> float:
    """The squared Fréchet distance between Gaussians fitted to two sets of rows.

    The trace of √(Σ₁Σ₂) is the nuclear norm of the product of the centred rows, a small matrix.
    """
    a, b = ((rows - rows.mean(axis=0)) / np.sqrt(len(rows) - 1) for rows in (left, right))
    means = np.square(left.mean(axis=0) - right.mean(axis=0)).sum()
    spreads = np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    return float(means + spreads)


def covariate_shift(codes: np.ndarray, split: Split) -> np.ndarray:
    """[tasks] Fréchet distances between 25 support and 75 query images (Fig. 4-b).

    They are taken in the space where the head compares, over its total variance.
    """
    spec = EpisodeSpec(5, SHOTS, 15, ragged=True)
    episodes = EpisodeSampler(split, spec, 0, measurable_classes(split)).sample(0, TASKS)
    tasks = zip(episodes.images, episodes.support, episodes.query, strict=True)
    found = [frechet_distance(codes[images[s]], codes[images[q]]) for images, s, q in tasks]
    return np.array(found) / (codes.var(axis=0).sum() + 1e-12)
