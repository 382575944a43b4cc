"""Heads in which each class is one vector, computed alone, under the metric of section III-D4."""

import math
from typing import Any

import numpy as np
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods import shots as shot_correction
from srn_tf.methods.arrays import ABSENT, squared_distances, squared_norms
from srn_tf.methods.head import Head, TrainingEpisodes, TrainingImages, Validation
from srn_tf.methods.method import Support, weighted_sum
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec

_VARIANCE_EPISODES = 400
_VARIANCE_SPEC = EpisodeSpec(ways=2, shots=5, queries=3, ragged=True)


class DescriptorHead(Head):
    """The fitted state is a descriptor for each class: its vector, then its shots K.

    Since descriptors depend on the weights alone, `describe` can also hand them to a client.

    Attributes:
        shot_variance: s², for `shots.excess_distance`.
        compares_codes: whether two images are alike when their query codes are near.
    """

    uses_distance = True
    corrects_shots = True
    compares_codes = False
    initial_scale = 10.0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.log_scale = self.add_scalar(math.log(self.initial_scale), self.uses_distance)
        self.shot_variance = self.add_scalar(0.0, self.corrects_shots)

    @property
    def descriptor_length(self) -> int:
        """The last dimension of what `describe` returns."""
        return self.width + 1

    @staticmethod
    def vectors(descriptors: Tensor) -> Tensor:
        """The class vectors [..., classes, width]."""
        return descriptors[..., :-1]

    @staticmethod
    def shots(descriptors: Tensor) -> Tensor:
        """[..., classes]. A descriptor of no shots is padding."""
        return descriptors[..., -1]

    def decode(self, codes: Tensor, weights: Tensor, shots: Tensor, training: bool) -> Tensor:
        """Maps support codes [..., shots, code] to class vectors [..., width]; here, Eq. 1."""
        return weighted_sum(codes, weights) / shots

    def pool(self, codes: Tensor, weights: Tensor, training: bool = False) -> Tensor:
        """Maps support codes [..., shots, code] and weights [..., shots] to descriptors."""
        weights = ops.cast(weights, "float32")
        shots = ops.sum(weights, axis=-1, keepdims=True)
        vectors = self.decode(codes, weights, ops.maximum(shots, 1e-6), training)
        return ops.concatenate([vectors, shots], axis=-1)

    def describe(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Maps [..., classes, shots, width] and a mask of real shots to descriptors."""
        return self.pool(self.encode(embeddings).support, mask)

    def fit(self, support: Support, unlabelled: Tensor = None) -> Tensor:
        """The descriptors [episodes, ways, descriptor_length]."""
        return support.by_class(self.pool)

    def distance_logits(self, descriptors: Tensor, queries: Tensor, variance: Tensor) -> Tensor:
        """The logits [..., queries, classes] of Eq. 7."""
        excess = shot_correction.excess_distance(variance, self.shots(descriptors))
        distances = squared_distances(queries, self.vectors(descriptors))
        return ops.exp(self.log_scale) * (excess[..., None, :] - distances)

    def compare(self, descriptors: Tensor, queries: Tensor) -> Tensor:
        """The logits at inference."""
        return self.distance_logits(descriptors, queries, self.shot_variance)

    def score(self, state: Tensor, queries: Tensor) -> Tensor:
        """`compare`, with padding shut out."""
        padding = ops.where(self.shots(state) > 0, 0.0, ABSENT)
        return self.compare(state, queries) + padding[..., None, :]

    def metrics_in_training(
        self, descriptors: Tensor, queries: Tensor
    ) -> list[tuple[float, Tensor]]:
        """The weight and the logits of each cross-entropy in the loss, the main one first."""
        return [(1.0, self.distance_logits(descriptors, queries, self.shot_variance))]

    def loss(self, episodes: TrainingEpisodes) -> tuple[Tensor, Tensor]:
        """Eq. 7 to 9, less the L2 term."""
        codes = self.encode(episodes.inputs, training=True)
        descriptors = self.pool(codes.support, episodes.support, training=True)
        metrics = self.metrics_in_training(descriptors, episodes.as_queries(codes.query))
        losses = sum(weight * episodes.cross_entropy(logits) for weight, logits in metrics)
        _, main_logits = metrics[0]
        return losses, episodes.accuracy(main_logits)

    def initialise(self, images: TrainingImages, validation: Validation) -> None:
        """The part of `start` that comes before s² is measured."""

    def start(self, images: TrainingImages, validation: Validation) -> None:
        """`initialise`, then s²."""
        self.initialise(images, validation)
        self.fit_shot_variance(validation)

    def finish(self, validation: Validation) -> None:
        """Training classes are tighter than new ones, so s² is measured again."""
        self.fit_shot_variance(validation)

    def fit_shot_variance(self, validation: Validation) -> None:
        """Sets s² by how much further queries lie from a class of one shot than of five."""
        if not self.corrects_shots:
            return
        sampler = EpisodeSampler(validation.split, _VARIANCE_SPEC, seed=0)
        episodes = sampler.sample(0, _VARIANCE_EPISODES)
        codes = self.encode(validation.inputs[episodes.images])

        def total_distance(mask: np.ndarray) -> float:
            vectors = self.vectors(self.pool(codes.support, mask))[..., None, :]
            return float(np.asarray(squared_norms(codes.query - vectors))[episodes.query].sum())

        first_shot = np.arange(episodes.support.shape[-1]) == 0
        excess = total_distance(episodes.support & first_shot) - total_distance(episodes.support)
        expected = episodes.query * (1 - 1 / episodes.support.sum(axis=-1, keepdims=True))
        self.shot_variance.assign(max(excess, 0) / max(expected.sum(), 1))
