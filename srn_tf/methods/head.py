"""What every head has in common: the metric module (section III-D4) and the interface."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from srn_tf.backbones.backbone import Tensor

ABSENT = -1e9
"""The logit of a padding descriptor, one of no images."""


def squared_distances(left: Tensor, right: Tensor) -> Tensor:
    """Maps [..., m, width] and [..., n, width] to [..., m, n]."""
    products = ops.matmul(left, ops.swapaxes(right, -1, -2))
    return _squared_norms(left)[..., None] - 2 * products + _squared_norms(right)[..., None, :]


def _squared_norms(vectors: Tensor) -> Tensor:
    return ops.sum(ops.square(vectors), axis=-1)


def unit(vectors: Tensor) -> Tensor:
    """Scales the last axis to length one; zero stays zero."""
    return vectors * ops.rsqrt(ops.maximum(_squared_norms(vectors), 1e-12))[..., None]


def masked_sum(codes: Tensor, mask: Tensor) -> Tensor:
    """Sums [..., shots, width] over the shots at which `mask` [..., shots] is one."""
    return ops.einsum("...k,...kd->...d", mask, codes)


@dataclasses.dataclass(frozen=True)
class Start:
    """What a head's starting weights are computed from.

    Attributes:
        embeddings: [images, width] of training images.
        labels: [images] their classes.
        shrinkage: this many times the mean within-class variance is added to every direction's
            before whitening. A larger value whitens less; infinity does not whiten.
        gains: [width] weights of the embedding's values, applied before the whitening.
    """

    embeddings: np.ndarray
    labels: np.ndarray
    shrinkage: float = math.inf
    gains: np.ndarray | float = 1.0


class Head(keras.layers.Layer):
    """Two pure functions, `describe` and `score`. A query never affects another's score.

    Each is a step per image, `encode`, then a step per class or pair, `pool` or `compare`.
    Evaluation calls the steps apart, so that it encodes an image once for all its episodes.

    Attributes:
        width: the length of an embedding. A descriptor is one longer: it ends with its shots.
        relation: the relation module, if the head has one.
        relation_mix: how much of the relation logits inference adds to the distance logits.
        shot_variance: s². A K-shot mean is further from every query by s²/K, which is taken off.
    """

    uses_distance = True
    corrects_shots = True
    whitens = False
    initial_scale = 10.0

    def __init__(
        self, map_shape: tuple[int, int, int], basis_size: int, relation: bool, **kwargs: Any
    ) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.map_shape, self.width = map_shape, math.prod(map_shape)
        self.relation: Any = None
        self.log_scale = self.add_scalar(math.log(self.initial_scale), self.uses_distance)
        self.shot_variance = self.add_scalar(0.0, self.corrects_shots)
        self.relation_mix = 0.0
        self.built = True

    def add_scalar(self, value: float, trainable: bool) -> keras.Variable:
        """Adds a weight of one number."""
        start = keras.initializers.Constant(value)
        return self.add_weight(shape=(), initializer=start, trainable=trainable)

    def start_from(self, start: Start) -> None:
        """Sets the weights whose starting values depend on the data."""

    def anchored_weights(self) -> list[keras.Variable]:
        """The encoder's and decoder's weights, which Eq. 9 pulls toward where they started."""
        return []

    def encode(self, embeddings: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """Maps [..., width] to each image's (code as a support image, code as a query)."""
        raise NotImplementedError

    def decode(self, codes: Tensor, mask: Tensor, shots: Tensor, training: bool) -> Tensor:
        """Maps support codes [..., shots, code] to class vectors [..., width]; here, Eq. 1."""
        return masked_sum(codes, mask) / shots

    def pool(self, codes: Tensor, mask: Tensor, training: bool = False) -> Tensor:
        """Maps support codes [..., shots, code] and `mask` [..., shots] to [..., width + 1]."""
        mask = ops.cast(mask, "float32")
        shots = ops.sum(mask, axis=-1, keepdims=True)
        vectors = self.decode(codes, mask, ops.maximum(shots, 1), training)
        return ops.concatenate([vectors, shots], axis=-1)

    def distance_logits(self, queries: Tensor, descriptors: Tensor) -> Tensor:
        """The logits [..., queries, classes] of Eq. 7."""
        excess = self.shot_variance / ops.maximum(descriptors[..., None, :, -1], 1)
        return ops.exp(self.log_scale) * (
            excess - squared_distances(queries, descriptors[..., :-1])
        )

    def relation_logits(
        self, queries: Tensor, descriptors: Tensor, training: bool = False
    ) -> Tensor:
        """The logits [..., queries, classes] of Eq. 8."""
        return self.relation(queries, descriptors[..., :-1], training=training)

    def compare(self, queries: Tensor, descriptors: Tensor) -> Tensor:
        """Maps query codes [..., queries, width] and descriptors to [..., queries, classes]."""
        metric = self.distance_logits if self.uses_distance else self.relation_logits
        logits = metric(queries, descriptors)
        if self.relation_mix:
            logits += self.relation_mix * self.relation_logits(queries, descriptors)
        return logits + ops.where(descriptors[..., None, :, -1] > 0, 0.0, ABSENT)

    def describe(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Maps [..., classes, shots, width] and a mask of real shots to descriptors."""
        return self.pool(self.encode(embeddings)[0], mask)

    def score(self, queries: Tensor, descriptors: Tensor) -> Tensor:
        """Maps embeddings [..., queries, width] and descriptors to [..., queries, classes]."""
        return self.compare(self.encode(queries)[1], descriptors)

    def episode_logits(self, support: Tensor, mask: Tensor, queries: Tensor) -> Tensor:
        """`pool`, then `compare`, on the codes of a batch of episodes."""
        return self.compare(queries, self.pool(support, mask))
