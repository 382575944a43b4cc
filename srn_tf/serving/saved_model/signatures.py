"""The served signatures. docs/serving.md describes them for clients.

A server may join several clients' requests along axis 0 of any signature, so each row stands alone.
It may also pad the other axes, and does so with the request's own first element: a support set
therefore states its size, and a descriptor of one repeated value counts as absent.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from srn_tf.classifying import priors
from srn_tf.classifying.classifier import Classifier
from srn_tf.methods.arrays import softmax
from srn_tf.methods.descriptor_head import DescriptorHead
from srn_tf.runtimes import conversion
from srn_tf.serving.saved_model import graph_decoding

Outputs = dict[str, tf.Tensor]

_STALE = "stale descriptors: they were made by other weights; call `describe` again"
_UNTRAINED_SHARPNESS = 2.0
_TYPICAL_SHOTS = (1, 2, 3, 4, 5)
"""Of the classes that `classify` is calibrated for."""


def _unless(error: tf.Tensor, **outputs: tf.Tensor) -> Outputs:
    """Blanks each row that has an error, so that it cannot be taken for an answer."""

    def blank(values: tf.Tensor) -> tf.Tensor:
        good = tf.reshape(error == "", [-1] + [1] * (values.shape.rank - 1))
        return tf.where(good, values, tf.zeros([], values.dtype))

    return {name: blank(values) for name, values in outputs.items()} | {"error": error}


def _not_empty(values: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """Checks the shape, which a server does not, and pads each axis of length zero to one."""
    checked = tf.ensure_shape(values, spec.shape)
    missing = tf.maximum(1 - tf.shape(checked), 0)
    padded = tf.pad(
        checked,
        tf.stack([tf.zeros_like(missing), missing], axis=1),
        "CONSTANT",
        tf.zeros([], spec.dtype),
    )
    return tf.ensure_shape(padded, spec.shape)


def _guarded(signature: Callable[..., Outputs], *specs: tf.TensorSpec) -> Callable[..., Outputs]:
    """`signature`, for inputs of any shape that a client may send."""

    def call(*inputs: tf.Tensor) -> Outputs:
        rows = [tf.shape(values)[0] for values in inputs]
        message = "every input must have the same number of rows"
        with tf.control_dependencies([tf.debugging.assert_equal(rows[0], rows[-1], message)]):
            outputs = signature(*map(_not_empty, inputs, specs))
        return {name: values[: rows[0]] for name, values in outputs.items()}

    return call


class Signatures:
    """Traces a classifier.

    A server keeps a copy of the graph's constants for each signature, so weights are variables.
    Only a convolutional network's are constants, which lets the server fold its batch norm.

    Attributes:
        module: holds the variables.
    """

    def __init__(self, classifier: Classifier, top_k: int) -> None:
        self._model = model = classifier.model.load()
        self._network = network = model.network
        self._head = network.head
        self._width = classifier.width
        self.module = tf.Module()
        self.module.arrays = []
        self._traced = conversion.frozen(
            network, tf.constant if network.backbone.convolves else self._variable
        )
        self._fitted = None
        if classifier.classes:
            state = tf.nest.map_structure(self._variable, classifier.fitted.state)
            self._fitted = dataclasses.replace(classifier.fitted, state=state)
        self._top_k = min(top_k, len(classifier.classes))
        digits = model.card.fingerprint
        # Whole numbers this small survive float32 and JSON unchanged.
        self._stamp = [float(int(digits[i : i + 4], 16)) for i in range(0, 16, 4)]
        self._strings = tf.TensorSpec([None], tf.string, "image_bytes")
        self._pixels = tf.TensorSpec(network.pixel_spec.shape, tf.uint8, "pixels")
        self._features_of_pixels = self._traced(network.embed_blocks, self._pixels)
        self._features_of_bytes = self._traced(self._decode_and_embed, self._strings)

    def _variable(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            return value
        self.module.arrays.append(tf.Variable(value, trainable=False))
        return self.module.arrays[-1]

    def _decode_and_embed(self, encoded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns (features, statuses). Only good images are embedded, and always the first."""
        pixels, statuses = graph_decoding.decode_batch(encoded, self._network.spec.image_size)
        rows = tf.where((statuses == graph_decoding.OK) | (tf.range(tf.size(statuses)) == 0))
        features = self._features_of_pixels(tf.gather_nd(pixels, rows))
        shape = [tf.size(statuses, tf.int64), features.shape[-1]]
        return tf.scatter_nd(rows, features, shape), statuses

    def _features(self, encoded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        features, statuses = self._features_of_bytes(encoded)
        return features, tf.gather(graph_decoding.MESSAGES, statuses)

    def _embeddings(self, features: tf.Tensor) -> tf.Tensor:
        return features[..., : self._head.width]

    def _answers(self, features: tf.Tensor) -> Outputs:
        assert self._fitted is not None
        ranking = self._fitted.rank(features[:, : self._width], self._top_k)
        names = tf.gather(list(self._fitted.names), ranking.positions)
        return {
            "class_names": tf.ensure_shape(names, (None, self._top_k)),
            "probabilities": tf.ensure_shape(ranking.probabilities, (None, self._top_k)),
            "known": ranking.known,
        }

    def serving_default(self, encoded: tf.Tensor) -> Outputs:
        """Images [batch] -> the best enrolled classes."""
        features, error = self._features(encoded)
        return _unless(error, **self._answers(features))

    def classify_pixels(self, pixels: tf.Tensor) -> Outputs:
        """Like `serving_default`, for images that are decoded already."""
        return self._answers(self._features_of_pixels(pixels))

    def embed(self, encoded: tf.Tensor) -> Outputs:
        """Images [batch] -> embeddings."""
        features, error = self._features(encoded)
        return _unless(error, embeddings=self._embeddings(features))

    def embed_pixels(self, pixels: tf.Tensor) -> Outputs:
        """Like `embed`, for images that are decoded already."""
        return {"embeddings": self._embeddings(self._features_of_pixels(pixels))}

    def describe(self, encoded: tf.Tensor, shots: tf.Tensor) -> Outputs:
        """The first `shots` [classes] of support images [classes, any] -> stamped descriptors."""
        shape = tf.shape(encoded)
        wanted = tf.sequence_mask(shots, shape[1])
        features, statuses = self._features_of_bytes(
            tf.reshape(tf.where(wanted, encoded, ""), [-1])
        )
        embeddings = tf.reshape(self._embeddings(features), [shape[0], shape[1], self._head.width])
        descriptors = self._head.describe(embeddings, wanted)
        statuses = tf.where(wanted, tf.reshape(statuses, shape), graph_decoding.OK)
        possible = (shots >= 1) & (shots <= shape[1])
        worst = tf.where(possible, tf.reduce_max(statuses, axis=1), graph_decoding.EMPTY)
        stamps = tf.tile([self._stamp], [shape[0], 1])
        error = tf.gather(graph_decoding.MESSAGES, worst)
        return _unless(error, descriptors=tf.concat([stamps, descriptors], axis=1))

    def _classify(self, sharpness: float) -> Callable[..., Outputs]:
        def classify(encoded: tf.Tensor, stamped: tf.Tensor) -> Outputs:
            """Images [batch], each with its own descriptors [batch, classes, any]."""
            features, error = self._features(encoded)
            lengths = [len(self._stamp), self._head.descriptor_length]
            present = tf.reduce_any(stamped != stamped[..., :1], axis=2)
            stamped = tf.pad(stamped, [[0, 0], [0, 0], [0, sum(lengths)]])[..., : sum(lengths)]
            stamps, descriptors = tf.split(stamped, lengths, axis=2)
            fresh = tf.reduce_all(stamps == self._stamp, axis=2) & (
                self._head.shots(descriptors) > 0
            )
            error = tf.where(tf.reduce_any(present & ~fresh, axis=1), _STALE, error)
            error = tf.where(tf.reduce_any(present, axis=1), error, "no descriptors")
            queries = self._head.encode(self._embeddings(features)[:, None]).query
            logits = self._head.score(tf.where(fresh[..., None], descriptors, 0), queries)[:, 0]
            return _unless(error, probabilities=softmax(sharpness * logits))

        return classify

    def traced(self) -> dict[str, Any]:
        """Signature name -> function. Some need enrolled classes, and some descriptors."""
        signatures: dict[str, tuple[Any, ...]] = {
            "embed": (self.embed, self._strings),
            "embed_pixels": (self.embed_pixels, self._pixels),
        }
        if isinstance(self._head, DescriptorHead):
            sharpness = _UNTRAINED_SHARPNESS
            if validation := self._model.validation:
                sharpness = priors.validation_prior(
                    self._head, validation, _TYPICAL_SHOTS
                ).sharpness
            support = tf.TensorSpec([None, None], tf.string, "image_bytes")
            descriptors = tf.TensorSpec([None, None, None], tf.float32, "descriptors")
            signatures["describe"] = (
                self.describe,
                support,
                tf.TensorSpec([None], tf.int32, "shots"),
            )
            signatures["classify"] = (self._classify(sharpness), self._strings, descriptors)
        if self._fitted:
            signatures["serving_default"] = (self.serving_default, self._strings)
            signatures["classify_pixels"] = (self.classify_pixels, self._pixels)
        return {
            name: self._traced(_guarded(function, *specs), *specs)
            for name, (function, *specs) in signatures.items()
        }
