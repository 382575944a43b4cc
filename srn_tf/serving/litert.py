"""Exports a classifier as one LiteRT file, for phones and small boards."""

import dataclasses
import os
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from srn_tf.classifying.classifier import Classifier
from srn_tf.runtimes import conversion
from srn_tf.serving.versions import LITERT_LABELS, LITERT_MODEL
from tfrecords_tools.common import outputs
from tfrecords_tools.common.errors import UserError

_TOLERANCE = 0.05


def _convert(classifier: Classifier) -> bytes:
    network = classifier.model.load().network
    int8 = classifier.bank.precision == "int8"
    head_weights = [(weight, weight.numpy()) for weight in network.head.weights]

    def classify(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        features = network.embed_blocks(pixels)[:, : classifier.width]
        # Only the backbone may be quantised, and the converter spares what is not a constant.
        zero = tf.minimum(tf.abs(features[0, 0]), 0) if int8 else 0

        def exact(value: Any) -> Any:
            return value + zero if isinstance(value, np.ndarray) else value

        state = tf.nest.map_structure(exact, classifier.fitted.state)
        fitted = dataclasses.replace(classifier.fitted, state=state)
        with keras.StatelessScope([(weight, exact(value)) for weight, value in head_weights]):
            logits = fitted.logits(features)
        probabilities = fitted.calibration.probabilities(logits)
        return {
            "probabilities": probabilities,
            "known": fitted.calibration.known(logits, probabilities),
        }

    size = network.spec.image_size
    pixels = tf.TensorSpec((1, size, size, 3), tf.uint8, "pixels")
    return conversion.convert(network, classify, pixels, int8)


def _validate(classifier: Classifier, content: bytes) -> None:
    from ai_edge_litert.interpreter import Interpreter

    size = classifier.model.card.image_size
    pixels = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8)
    answer = Interpreter(model_content=content).get_signature_runner()(pixels=pixels)
    (expected,) = classifier.predict(pixels)
    found = answer["probabilities"][0, classifier.fitted.names.index(expected.class_name)]
    if abs(found - expected.probability) > _TOLERANCE:
        raise UserError("the export does not answer as the model does")


def write(classifier: Classifier, folder: str) -> None:
    """Writes the model, and its class names a line each, in the order of its probabilities."""
    content = _convert(classifier)
    _validate(classifier, content)
    names = (" ".join(name.splitlines()) for name in classifier.fitted.names)
    with (
        outputs.replacing(os.path.join(folder, LITERT_LABELS)) as labels,
        outputs.replacing(os.path.join(folder, LITERT_MODEL)) as model,
    ):
        model.write(content)
        labels.write("".join(f"{name}\n" for name in names).encode())
