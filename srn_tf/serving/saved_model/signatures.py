"""The served signatures. docs/serving.md describes them for clients.

A server may join several clients' requests along axis 0 of any signature, so each row stands alone.
It may also pad the other axes, and does so with the request's own first element: a support set
therefore states its size, and a descriptor of one repeated value counts as absent.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from srn_tf.classifying import fitting
from srn_tf.classifying.classifier import Classifier
from srn_tf.serving.saved_model import graph_decoding

Outputs = dict[str, tf.Tensor]

_STALE = "stale descriptors: they were made by other weights; call `describe` again"


def _unless(error: tf.Tensor, **outputs: tf.Tensor) -> Outputs:
    """Blanks each row that has an error, so that it cannot be taken for an answer."""

    def blank(values: tf.Tensor) -> tf.Tensor:
        good = tf.reshape(error == "", [-1] + [1] * (values.shape.rank - 1))
        return tf.where(good, values, tf.zeros([], values.dtype))

    return {name: blank(values) for name, values in outputs.items()} | {"error": error}


class Signatures:
    """Traces a classifier with its weights as constants, which lets the server fold batch norm."""

    def __init__(self, classifier: Classifier, top_k: int) -> None:
        model = classifier.model
        self._network, self._head, self._top_k = model.network, model.network.head, top_k
        self._enrolment = classifier.enrolment if classifier.classes else None
        self._calibration = fitting.general_calibration(model)
        self._constants = [
            (weight, tf.constant(weight.numpy())) for weight in self._network.weights
        ]
        digits = model.card.fingerprint
        # Whole numbers this small survive float32 and JSON unchanged.
        self._stamp = [float(int(digits[i : i + 4], 16)) for i in range(0, 16, 4)]
        self._strings = tf.TensorSpec([None], tf.string, "image_bytes")
        self._pixels = tf.TensorSpec(self._network.pixel_spec.shape, tf.uint8, "pixels")
        self._embed_pixels = self._traced(self._network.call, self._pixels)
        self._embed_bytes = self._traced(self._decode_and_embed, self._strings)

    def _traced(self, function: Callable[..., Any], *inputs: tf.TensorSpec) -> Any:
        def frozen(*tensors: tf.Tensor) -> Any:
            with keras.StatelessScope(self._constants):
                return function(*tensors)

        return tf.function(frozen, inputs, autograph=False)

    def _decode_and_embed(self, encoded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns (embeddings, statuses). Only good images are embedded, and always the first."""
        pixels, statuses = graph_decoding.decode_batch(encoded, self._network.spec.image_size)
        rows = tf.where((statuses == graph_decoding.OK) | (tf.range(tf.size(statuses)) == 0))
        embeddings = self._embed_pixels(tf.gather_nd(pixels, rows))
        shape = [tf.size(statuses, tf.int64), self._head.width]
        return tf.scatter_nd(rows, embeddings, shape), statuses

    def _embed(self, encoded: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        embeddings, statuses = self._embed_bytes(encoded)
        return embeddings, tf.gather(graph_decoding.MESSAGES, statuses)

    def _answers(self, embeddings: tf.Tensor) -> Outputs:
        assert self._enrolment is not None
        top_k = min(self._top_k, len(self._enrolment.names))
        positions, probabilities, known = self._enrolment.rank(embeddings, top_k)
        return {
            "class_names": tf.ensure_shape(
                tf.gather(self._enrolment.names, positions), (None, top_k)
            ),
            "probabilities": tf.ensure_shape(probabilities, (None, top_k)),
            "known": known,
        }

    def serving_default(self, encoded: tf.Tensor) -> Outputs:
        """Images [batch] -> the best enrolled classes."""
        embeddings, error = self._embed(encoded)
        return _unless(error, **self._answers(embeddings))

    def classify_pixels(self, pixels: tf.Tensor) -> Outputs:
        """Like `serving_default`, for images that are decoded already."""
        return self._answers(self._embed_pixels(pixels))

    def embed(self, encoded: tf.Tensor) -> Outputs:
        """Images [batch] -> embeddings."""
        embeddings, error = self._embed(encoded)
        return _unless(error, embeddings=embeddings)

    def embed_pixels(self, pixels: tf.Tensor) -> Outputs:
        """Like `embed`, for images that are decoded already."""
        return {"embeddings": self._embed_pixels(pixels)}

    def describe(self, encoded: tf.Tensor, shots: tf.Tensor) -> Outputs:
        """The first `shots` [classes] of support images [classes, any] -> stamped descriptors."""
        shape = tf.shape(encoded)
        wanted = tf.sequence_mask(shots, shape[1])
        embeddings, statuses = self._embed_bytes(tf.reshape(tf.where(wanted, encoded, ""), [-1]))
        embeddings = tf.reshape(embeddings, [shape[0], shape[1], self._head.width])
        descriptors = self._head.describe(embeddings, wanted)
        worst = tf.reduce_max(
            tf.where(wanted, tf.reshape(statuses, shape), graph_decoding.OK), axis=1
        )
        worst = tf.where((shots >= 1) & (shots <= shape[1]), worst, graph_decoding.EMPTY)
        stamps = tf.tile([self._stamp], [tf.shape(encoded)[0], 1])
        error = tf.gather(graph_decoding.MESSAGES, worst)
        return _unless(error, descriptors=tf.concat([stamps, descriptors], axis=1))

    def classify(self, encoded: tf.Tensor, stamped: tf.Tensor) -> Outputs:
        """Images [batch], each with its own descriptors [batch, classes, any] -> probabilities."""
        embeddings, error = self._embed(encoded)
        length = len(self._stamp) + self._head.width + 1
        present = tf.reduce_any(stamped != stamped[..., :1], axis=2)
        stamped = tf.pad(stamped, [[0, 0], [0, 0], [0, length]])[..., :length]
        stamps, descriptors = tf.split(stamped, [len(self._stamp), self._head.width + 1], axis=2)
        fresh = tf.reduce_all(stamps == self._stamp, axis=2) & (descriptors[..., -1] > 0)
        error = tf.where(tf.reduce_any(present & ~fresh, axis=1), _STALE, error)
        error = tf.where(tf.reduce_any(present, axis=1), error, "no descriptors")
        logits = self._head.score(embeddings[:, None], tf.where(fresh[..., None], descriptors, 0))[
            :, 0
        ]
        probabilities = self._calibration.probabilities(logits)
        return _unless(error, probabilities=probabilities)

    def traced(self) -> dict[str, Any]:
        """Signature name -> function. Those of enrolled classes exist only if there are some."""
        support = tf.TensorSpec([None, None], tf.string, "image_bytes")
        descriptors = tf.TensorSpec([None, None, None], tf.float32, "descriptors")
        inputs = {
            "embed": [self._strings],
            "embed_pixels": [self._pixels],
            "describe": [support, tf.TensorSpec([None], tf.int32, "shots")],
            "classify": [self._strings, descriptors],
        }
        if self._enrolment:
            inputs |= {"serving_default": [self._strings], "classify_pixels": [self._pixels]}
        return {name: self._traced(getattr(self, name), *specs) for name, specs in inputs.items()}
