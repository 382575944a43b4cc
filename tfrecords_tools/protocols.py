"""Episodes of other shapes than N ways, K shots and equally many queries."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from tfrecords_tools.common.errors import UserError
from tfrecords_tools.episodes import Episodes, EpisodeSampler, EpisodeSpec, usable_classes
from tfrecords_tools.records import Split

_CONCENTRATION = 2.0

_FEWEST_WAYS, _MOST_WAYS = 5, 50
_MOST_QUERIES = 10
_MOST_SHOTS = 100
_LARGEST_SUPPORT = 500


class DirichletSampler(EpisodeSampler):
    """Veilleux et al. (2021), "Realistic Evaluation of Transductive Few-Shot Learning".

    An episode's ways * queries queries are shared among its classes by a Dirichlet draw. A class
    that has too few images for its share gives all that it has.
    """

    def __init__(self, split: Split, spec: EpisodeSpec, seed: int) -> None:
        super().__init__(split, spec, seed)
        self.spec = dataclasses.replace(self.spec, queries=self.spec.ways * spec.queries)

    def sample(self, first: int, count: int = 1) -> Episodes:
        """Draws episodes in which any class could take all queries, and keeps each one's share."""
        episodes = super().sample(first, count)
        kept = np.array([self._query_counts(index) for index in range(first, first + count)])
        query = episodes.query & (episodes.query.cumsum(axis=-1) <= kept[..., None])
        return dataclasses.replace(episodes, query=query)

    def _query_counts(self, index: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, index])
        shares = random.dirichlet(np.full(self.spec.ways, _CONCENTRATION))
        return np.diff(np.round(shares.cumsum() * self.spec.queries), prepend=0)


class MetaDatasetSampler:
    """Variable ways and shots, as in Triantafillou et al. (2020), "Meta-Dataset".

    Classes are drawn uniformly; the hierarchies of ImageNet and Omniglot are not used.
    """

    def __init__(self, split: Split, seed: int) -> None:
        self.split = split
        self.pool = usable_classes(split)
        self._seed = seed
        if len(self.pool) < _FEWEST_WAYS:
            raise UserError(
                f"too few classes in the {split.name} split: it has {len(self.pool)}, and "
                f"Meta-Dataset's episodes need {_FEWEST_WAYS}"
            )

    def batches(self, count: int) -> Iterator[Episodes]:
        """Each episode has a shape of its own, so it is a batch of one."""
        return map(self._episode, range(count))

    def _episode(self, index: int) -> Episodes:
        random = np.random.default_rng([self._seed, index])
        ways = random.integers(_FEWEST_WAYS, min(_MOST_WAYS, len(self.pool)), endpoint=True)
        classes = random.choice(self.pool, ways, replace=False)
        sizes = self.split.counts[classes]
        queries = min(_MOST_QUERIES, sizes.min() // 2)
        spare = sizes - queries
        offered = np.ceil((1 - random.random()) * np.minimum(_MOST_SHOTS, spare))
        support_size = min(_LARGEST_SUPPORT, offered.sum())
        shares = sizes * np.exp(random.uniform(math.log(0.5), math.log(2), ways))
        shots = np.minimum(np.floor(shares / shares.sum() * (support_size - ways)) + 1, spare)
        slots = np.arange(int(shots.max()) + queries)
        picks = np.array([np.resize(random.permutation(size), len(slots)) for size in sizes])
        support = slots < shots[:, None]
        query = ~support & (slots < shots[:, None] + queries)
        images = self.split.starts[classes, None] + picks
        return Episodes(classes[None], images[None], support[None], query[None])
