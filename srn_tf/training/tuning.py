"""What validation classes decide: the checkpoint, the whitening, the relation weight and s²."""

import dataclasses
import math

import numpy as np
from keras import ops

from srn_tf.evaluation import accuracy
from srn_tf.methods.head import Head, Start
from srn_tf.runtimes.embedder import Embedder
from srn_tf.training.plan import Plan
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec
from tfrecords_tools.records import Split

# In each list, a tie goes to the earlier value.
_SHRINKAGES = (3.0, 1.0, 10.0, 0.3, math.inf)
_OPTIONAL_GAINS = (1.0, 2.0, 0.0, 4.0)
_RELATION_MIXES = (0.0, 0.1, 0.3, 1.0)
_RELATION_COST = 0.002
"""The accuracy that the relation module must add, to be worth its time at inference."""
_STARTING_IMAGES = 12_000
"""About how many training images a head's starting point is computed from."""


def fit_shot_variance(head: Head, embeddings: np.ndarray, split: Split) -> None:
    """Sets s² to how much further queries lie from a class of one shot than from one of five."""
    if not head.corrects_shots:
        return
    episodes = EpisodeSampler(split, EpisodeSpec(2, 5, 3, ragged=True), seed=0).sample(0, 400)
    support, queries = head.encode(embeddings[episodes.images])

    def distances(mask: np.ndarray) -> np.ndarray:
        vectors = head.pool(support, mask)[..., None, :-1]
        return np.asarray(ops.sum(ops.square(queries - vectors), axis=-1) * episodes.query)

    excess = distances(episodes.support & (np.arange(8) == 0)) - distances(episodes.support)
    expected = episodes.query * (1 - 1 / episodes.support.sum(axis=-1, keepdims=True))
    head.shot_variance.assign(max(excess.sum(), 0) / max(expected.sum(), 1))


class Validator:
    """Measures a network, as its weights now stand, on the plan's validation episodes."""

    def __init__(self, plan: Plan, embedder: Embedder) -> None:
        self._plan, self._embedder = plan, embedder
        self._train, self._val = plan.records["train"], plan.records["val"]
        self._head = embedder.network.head
        self.embeddings = np.empty(0)

    def refresh(self) -> None:
        """Embeds the validation images; call it whenever the backbone has changed."""
        self.embeddings = self._embedder.embed_split(self._val)

    def accuracy(self, head: Head | None = None) -> float:
        """The mean accuracy, over the recipe's validation shots, of `head` or the network's."""
        method = accuracy.head_method(self._head if head is None else head, self.embeddings)
        count = self._plan.config.val_episodes
        runs = (accuracy.run_episodes(method, sampler, count) for sampler in self._plan.validation)
        return float(np.mean([outcomes.accuracies.mean() for outcomes in runs]))

    def start_head(self, training_embeddings: np.ndarray | None) -> None:
        """Starts the head from the training images, in the way that validates best."""
        pool = self._plan.episodes.pool
        numbers = self._train.first_images(max(5, _STARTING_IMAGES // len(pool)), pool)
        numbers = numbers[: 2 * _STARTING_IMAGES]
        if training_embeddings is None:
            embeddings = self._embedder.embed_split(self._train, numbers)
        else:
            embeddings = training_embeddings[numbers]
        start = Start(embeddings, self._train.labels[numbers], _SHRINKAGES[0])

        def reached(candidate: Start) -> float:
            self._head.start_from(candidate)
            return self.accuracy()

        backbone = self._embedder.network.backbone
        if self._head.whitens and backbone.optional_width:
            optional = np.arange(backbone.width) >= backbone.width - backbone.optional_width
            gains = (np.where(optional, gain, 1) for gain in _OPTIONAL_GAINS)
            start = max((dataclasses.replace(start, gains=g) for g in gains), key=reached)
        if self._head.whitens:
            start = max((dataclasses.replace(start, shrinkage=s) for s in _SHRINKAGES), key=reached)
        self._head.start_from(start)
        fit_shot_variance(self._head, self.embeddings, self._val)

    def finish_head(self) -> float:
        """Sets what training leaves open, and returns the final validation accuracy."""
        head = self._head
        fit_shot_variance(head, self.embeddings, self._val)
        if head.relation is None or not head.uses_distance:
            return self.accuracy()
        reached = {}
        for mix in _RELATION_MIXES:
            head.relation_mix = mix
            reached[mix] = self.accuracy()
        head.relation_mix = max(reached, key=lambda mix: reached[mix] - _RELATION_COST * bool(mix))
        return reached[head.relation_mix]
