"""Accuracy over episodes, from embeddings that are computed once."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import Head
from tfrecords_tools.episodes import EpisodeSampler

_VALUES_PER_CHUNK = 2**21

Compare = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(support [episodes, ways, shots, code], mask, queries [episodes, n, code]) -> logits."""


@dataclasses.dataclass(frozen=True)
class Method:
    """A way to classify a split: each image's code in either role, and how codes are compared."""

    support_codes: Tensor
    query_codes: Tensor
    compare: Compare


@functools.lru_cache(maxsize=4)
def _traced(head: Head, _relation_mix: float, code_width: int) -> Compare:
    """One graph serves a head for all episode shapes, and as its weights change."""
    shapes = ((None, None, None, code_width), (None, None, None), (None, None, head.width))
    return tf.function(head.episode_logits, list(map(tf.TensorSpec, shapes)), autograph=False)


def head_method(head: Head, embeddings: np.ndarray) -> Method:
    """A head's `describe` and `score`, with each of the embeddings [images, width] encoded once."""
    parts = [head.encode(embeddings[i : i + 4096]) for i in range(0, len(embeddings), 4096)]
    support_codes, query_codes = (tf.concat(codes, 0) for codes in zip(*parts, strict=True))
    return Method(
        support_codes, query_codes, _traced(head, head.relation_mix, support_codes.shape[-1])
    )


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """What a method answered.

    Attributes:
        classes: [episodes, ways] positions in the split's classes.
        answers: [episodes, ways, queries] the way that each query was given; -1 for padding.
    """

    classes: np.ndarray
    answers: np.ndarray

    @property
    def accuracies(self) -> np.ndarray:
        """[episodes] the share of queries that were right."""
        right = self.answers == np.arange(self.classes.shape[1])[:, None]
        return np.asarray(right.sum(axis=(1, 2)) / (self.answers >= 0).sum(axis=(1, 2)))


def _run_block(method: Method, sampler: EpisodeSampler, first: int, count: int) -> Outcomes:
    spec, episodes = sampler.spec, sampler.sample(first, count)
    smallest = sampler.split.counts[sampler.pool].min()
    first_query = 1 if spec.mixed_shots else min(spec.shots, smallest - 1)
    support, mask = episodes.images[..., : spec.shots], episodes.support[..., : spec.shots]
    queries = episodes.images[..., first_query:].reshape(count, -1)
    values = queries.shape[1] * max(method.query_codes.shape[-1], 64 * spec.ways)
    step = max(
        1, _VALUES_PER_CHUNK // max(values, support[0].size * method.support_codes.shape[-1])
    )
    chunks = []
    for rows in (slice(start, start + step) for start in range(0, count, step)):
        logits = method.compare(
            tf.gather(method.support_codes, support[rows]),
            mask[rows].astype(np.float32),
            tf.gather(method.query_codes, queries[rows]),
        )
        chunks.append(ops.convert_to_numpy(logits).argmax(axis=-1).astype(np.int16))
    answers = np.concatenate(chunks).reshape(count, spec.ways, -1)
    return Outcomes(episodes.classes, np.where(episodes.query[..., first_query:], answers, -1))


def run_episodes(method: Method, sampler: EpisodeSampler, count: int) -> Outcomes:
    """Classifies the queries of the sampler's first `count` episodes."""
    spec = sampler.spec
    step = max(1, _VALUES_PER_CHUNK // (spec.ways * (spec.shots + spec.queries)))
    blocks = [_run_block(method, sampler, i, min(step, count - i)) for i in range(0, count, step)]
    return Outcomes(
        *map(np.concatenate, zip(*((b.classes, b.answers) for b in blocks), strict=True))
    )


def mean_and_interval(values: np.ndarray) -> tuple[float, float]:
    """The mean of per-episode values, and the half-width of its 95% interval."""
    return float(values.mean()), 1.96 * float(values.std(ddof=1)) / math.sqrt(len(values))
