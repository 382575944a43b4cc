"""Episode sampling. An episode is a function of the seed and its index, and of nothing else."""

import dataclasses
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.records import Split

SMALLEST_CLASS = 2
"""The fewest images with which a class can join a ragged episode: one support, one query."""
_SLOTS_PER_BATCH = 2**21


@dataclasses.dataclass(frozen=True)
class EpisodeSpec:
    """The shape of an episode.

    Attributes:
        ways: classes in an episode.
        shots: support images of each class.
        queries: query images of each class.
        mixed_shots: each class gets from 1 to `shots` support images; the others become queries.
        ragged: make do with what the split has. Small classes give fewer images, classes of one
            image are left out, and a split with few classes gives fewer ways.
    """

    ways: int
    shots: int
    queries: int
    mixed_shots: bool = False
    ragged: bool = False


@dataclasses.dataclass(frozen=True)
class Episodes:
    """A batch of episodes. In each class, the support images come first, then the queries.

    Attributes:
        classes: [episodes, ways] positions in the split's classes.
        images: [episodes, ways, shots + queries] image numbers in the split.
        support: same shape; true at support images.
        query: same shape; true at query images. A small class is padded with slots in neither.
    """

    classes: np.ndarray
    images: np.ndarray
    support: np.ndarray
    query: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Episodes":
        return Episodes(self.classes[rows], self.images[rows], self.support[rows], self.query[rows])


class Sampler(Protocol):
    """A protocol of evaluation."""

    split: Split

    def batches(self, count: int) -> Iterator[Episodes]:
        """The first `count` episodes, in batches that fit in memory."""


def distinct(uniform: np.ndarray, population: np.ndarray | int) -> np.ndarray:
    """Turns uniform draws [..., k] into k distinct integers below `population`, for all rows.

    Draw j picks among the `population - j` items left. Going backwards, each later pick is then
    moved past the earlier one, which decodes a Lehmer code. Slots past the population repeat.
    """
    count = uniform.shape[-1]
    limit = np.asarray(population)[..., None]
    picks = (uniform * np.maximum(limit - np.arange(count), 0)).astype(np.int32)
    columns = np.ascontiguousarray(np.moveaxis(picks, -1, 0))
    for j in range(count - 2, -1, -1):
        columns[j + 1 :] += columns[j + 1 :] >= columns[j]
    return np.moveaxis(columns, 0, -1) % limit


def usable_classes(split: Split) -> np.ndarray:
    """The positions of the classes that are large enough for ragged episodes."""
    return np.flatnonzero(split.counts >= SMALLEST_CLASS)


def _check(split: Split, spec: EpisodeSpec, pool: np.ndarray) -> None:
    needed = SMALLEST_CLASS if spec.ragged else spec.shots + spec.queries
    small = [
        f"{name} has {n}" for name, n in zip(split.classes, split.counts, strict=True) if n < needed
    ]
    if small and not spec.ragged:
        raise UserError(
            f"too few images in the {split.name} split: {some(small)}, and {needed} are needed "
            f"({spec.shots} shots + {spec.queries} queries); add images, lower the shots or "
            "queries, or pass --ragged"
        )
    ways = 2 if spec.ragged else spec.ways
    if len(pool) < ways:
        counted = f" of at least {needed} images" if len(pool) < len(split.classes) else ""
        raise UserError(
            f"too few classes in the {split.name} split: it has {len(pool)}{counted}, and "
            f"{ways}-way episodes need {ways}"
        )


class EpisodeSampler:
    """Draws episodes from a split, whose fitness for them it checks on construction."""

    def __init__(
        self, split: Split, spec: EpisodeSpec, seed: int, classes: np.ndarray | None = None
    ) -> None:
        """`classes` limits the episodes to those positions in the split's classes."""
        pool = usable_classes(split)
        self.pool = pool if classes is None else np.intersect1d(pool, classes)
        _check(split, spec, self.pool)
        self.split = split
        self.seed = seed
        self.spec = dataclasses.replace(spec, ways=min(spec.ways, len(self.pool)))

    def shots_used(self) -> tuple[int, int]:
        """The fewest and the most support images that a class gets; small ones keep a query."""
        shots = np.minimum(self.spec.shots, self.split.counts[self.pool] - 1)
        return int(shots.min()), int(shots.max())

    def batches(self, count: int) -> Iterator[Episodes]:
        """See `Sampler`."""
        spec = self.spec
        step = max(1, _SLOTS_PER_BATCH // (spec.ways * (spec.shots + spec.queries)))
        return (self.sample(first, min(step, count - first)) for first in range(0, count, step))

    def sample(self, first: int, count: int = 1) -> Episodes:
        """Episodes `first` to `first + count - 1`."""
        spec = self.spec
        slots = spec.shots + spec.queries
        # Every episode uses the same number of draws, so the generator can jump to any of them.
        bits = np.random.PCG64(self.seed).advance(first * spec.ways * (slots + 2))
        uniform = np.random.Generator(bits).random((count, spec.ways, slots + 2))
        classes = self.pool[distinct(uniform[..., 0], len(self.pool))]
        sizes = self.split.counts[classes]
        images = self.split.starts[classes][..., None] + distinct(uniform[..., 2:], sizes)
        shots = 1 + (uniform[..., 1] * spec.shots).astype(int) if spec.mixed_shots else spec.shots
        support = np.arange(slots) < np.minimum(shots, sizes - 1)[..., None]
        return Episodes(classes, images, support, ~support & (np.arange(slots) < sizes[..., None]))
