"""A method with weights of its own, which episodic training sets."""

import dataclasses
import math
from typing import Any, Protocol

import keras
import numpy as np
from keras import ops

from srn_tf.backbones.backbone import Backbone, Tensor
from srn_tf.methods.method import Codes, Method, Support
from tfrecords_tools.common.options import Config
from tfrecords_tools.records import Split

MapShape = tuple[int, int, int]


def is_right(logits: Tensor, labels: Tensor) -> Tensor:
    """Whether each label alone has the highest logit. Keras's `argmax` would leave a GPU."""
    own = ops.sum(logits * ops.one_hot(labels, logits.shape[-1]), axis=-1, keepdims=True)
    as_high = ops.sum(ops.cast(logits >= own, "float32"), axis=-1)
    return ops.cast(ops.equal(as_high, 1), "float32")


@dataclasses.dataclass(frozen=True)
class TrainingEpisodes:
    """One replica's episodes. In each class the support images come first, and there is one.

    Attributes:
        inputs: [episodes, ways, slots, ...] embeddings, or pixels if the head needs them.
        support: [episodes, ways, slots] one at support images.
        query: the same, one at queries.
        shots: the most support images that a class has.
        seed: [2], for any noise.
    """

    inputs: Tensor
    support: Tensor
    query: Tensor
    shots: int
    seed: Tensor

    def as_support(self, codes: Tensor) -> Support:
        """Arranges codes [episodes, ways, slots, ...] for `fit`."""
        return Support.of_grid(codes[:, :, : self.shots], self.support[:, :, : self.shots])

    def as_queries(self, codes: Tensor) -> Tensor:
        """Every image but a class's first, as [episodes, images, ...]; `query` says which count."""
        episodes, ways, slots = self.support.shape
        return ops.reshape(codes[:, :, 1:], (episodes, ways * (slots - 1), *codes.shape[3:]))

    def _labels(self) -> np.ndarray:
        episodes, ways, slots = self.support.shape
        return np.tile(np.repeat(np.arange(ways, dtype=np.int64), slots - 1), (episodes, 1))

    def _mean_over_queries(self, values: Tensor) -> Tensor:
        mask = self.as_queries(self.query)
        return ops.sum(mask * values, axis=1) / ops.sum(mask, axis=1)

    def cross_entropy(self, logits: Tensor) -> Tensor:
        """[episodes], from the logits of `as_queries`."""
        losses = ops.sparse_categorical_crossentropy(self._labels(), logits, from_logits=True)
        return self._mean_over_queries(losses)

    def accuracy(self, logits: Tensor) -> Tensor:
        """[episodes], from the logits of `as_queries`."""
        return self._mean_over_queries(is_right(logits, self._labels()))


@dataclasses.dataclass(frozen=True)
class TrainingImages:
    """What a head's starting weights are computed from.

    Attributes:
        embeddings: [images, width].
        labels: [images] their classes.
        optional_width: see `Backbone`.
    """

    embeddings: np.ndarray
    labels: np.ndarray
    optional_width: int = 0


class Validation(Protocol):
    """The validation classes, on which a head chooses what gradients cannot."""

    split: Split
    inputs: np.ndarray

    def accuracy(self, method: Method) -> float:
        """Over the recipe's validation episodes."""

    def gains_clearly(self, method: Method, rival: Method) -> bool:
        """Whether `method` would beat `rival` on other classes too."""


class Head(Method, keras.layers.Layer):
    """A subclass creates its weights on construction, and writes `fit` and `score` in `keras.ops`.

    Attributes:
        Settings: a frozen dataclass of `option`s, which become flags of `srn_tf.train`.
        settings: their values, which the model folder keeps.
        width: the length of an embedding.
    """

    trained = True
    Settings: type[Config] = Config

    def __init__(self, map_shape: MapShape, settings: Any, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.map_shape = map_shape
        self.width = math.prod(map_shape)
        self.settings = settings
        self.built = True

    def add_scalar(self, value: float, trainable: bool = True) -> keras.Variable:
        """Adds a weight of one number."""
        start = keras.initializers.Constant(value)
        return self.add_weight(shape=(), initializer=start, trainable=trainable)

    def attach(self, backbone: Backbone) -> None:
        """Tells a head that needs pixels which backbone it adapts."""

    def encode(self, embeddings: Tensor, training: bool = False) -> Codes:
        """See `Method`."""
        return Codes(embeddings, embeddings)

    def start(self, images: TrainingImages, validation: Validation) -> None:
        """Sets the weights whose starting values depend on the data."""

    def loss(self, episodes: TrainingEpisodes) -> tuple[Tensor, Tensor]:
        """Returns each episode's loss and accuracy. Here, the cross-entropy of `score`."""
        codes = self.encode(episodes.inputs, training=True)
        state = self.fit(episodes.as_support(codes.support))
        logits = self.score(state, episodes.as_queries(codes.query))
        return episodes.cross_entropy(logits), episodes.accuracy(logits)

    def anchored_weights(self) -> list[keras.Variable]:
        """The weights that `penalty` measures from where they started."""
        return []

    def penalty(self, drifts: list[Tensor]) -> Tensor:
        """The part of the loss that needs no data; `drifts` are those of `anchored_weights`."""
        return 0.0

    def finish(self, validation: Validation) -> None:
        """Sets what training leaves open."""


def sum_of_squares(tensors: list[Tensor]) -> Tensor:
    """‖Θ‖², for an L2 term."""
    return sum(ops.sum(ops.square(tensor)) for tensor in tensors)


def dense(inputs: int, outputs: int, **kwargs: Any) -> keras.layers.Dense:
    """A float32 dense layer whose weights exist at once."""
    layer = keras.layers.Dense(outputs, dtype="float32", **kwargs)
    layer.build((None, inputs))
    return layer
