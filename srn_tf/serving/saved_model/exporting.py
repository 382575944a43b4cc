"""Writes a classifier as a SavedModel, and checks one the way a server would load it."""

import io
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from srn_tf.classifying.classifier import Classifier
from srn_tf.serving.saved_model.signatures import Signatures
from srn_tf.serving.versions import TOP_K, ExportInfo
from tfrecords_tools import wire
from tfrecords_tools.common.errors import UserError

_TOLERANCE = 1e-3
_ROUGH_TOLERANCE = 0.1
"""For Python's answer in mixed precision or on a GPU, whose products are in TF32."""


def _sample(size: int, kind: str) -> bytes:
    file = io.BytesIO()
    Image.radial_gradient("L").resize((size, size)).save(file, kind)
    return file.getvalue()


def _warm_up_record(signature: str, inputs: Mapping[str, Any]) -> bytes:
    """A `tensorflow.serving.PredictionLog`, which is too small to be worth that package."""
    request = wire.field(1, wire.field(3, signature.encode()))
    for name, values in inputs.items():
        tensor = tf.make_tensor_proto(values).SerializeToString()
        request += wire.field(2, wire.field(1, name.encode()) + wire.field(2, tensor))
    return wire.frame(wire.field(6, wire.field(1, request)))


def _warm_up_records(signatures: Mapping[str, Any], size: int) -> Iterator[bytes]:
    """One for each signature, since a server optimises each at its first call."""
    images = [_sample(size, kind) for kind in ("JPEG", "PNG")]
    pixels = {"pixels": np.zeros((1, size, size, 3), np.uint8)}
    inputs: dict[str, dict[str, Any]] = {
        "serving_default": {"image_bytes": images},
        "classify_pixels": pixels,
        "embed": {"image_bytes": images},
        "embed_pixels": pixels,
        "describe": {"image_bytes": [images], "shots": np.array([2], np.int32)},
        "classify": {"image_bytes": images, "descriptors": np.zeros((2, 1, 1), np.float32)},
    }
    return (_warm_up_record(name, given) for name, given in inputs.items() if name in signatures)


def write(classifier: Classifier, folder: pathlib.Path, top_k: int = TOP_K) -> None:
    """Writes the SavedModel, its warm-up requests, and a note of what it serves."""
    signatures = Signatures(classifier, top_k)
    traced = signatures.traced()
    try:
        tf.saved_model.save(signatures.module, str(folder), traced)
    except tf.errors.OpError as error:
        raise UserError(f"cannot write the export: {error.message}") from error
    card = classifier.model.card
    warm_up = folder / "assets.extra/tf_serving_warmup_requests"
    warm_up.parent.mkdir()
    warm_up.write_bytes(b"".join(_warm_up_records(traced, card.image_size)))
    ExportInfo(card.fingerprint, card.image_size, list(classifier.classes)).write(folder)


def session_caller(
    session: Any, folder: str, name: str = "serving_default"
) -> Callable[[list[bytes]], dict[str, np.ndarray]]:
    """Loads an export into a session, as TF Serving does, and returns a signature of images."""
    with session.graph.as_default():
        loaded = tf.compat.v1.saved_model.loader.load(session, ["serve"], folder)
    signature = loaded.signature_def[name]
    outputs = {key: tensor.name for key, tensor in signature.outputs.items()}
    return lambda images: session.run(outputs, {signature.inputs["image_bytes"].name: images})


def validate(classifier: Classifier, folder: pathlib.Path) -> None:
    """Holds an export's answer in a session against Python's."""
    image = _sample(classifier.model.card.image_size, "PNG")
    name = "serving_default" if classifier.classes else "embed"
    try:
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            served = session_caller(session, str(folder), name)([image, b"?"])
    except tf.errors.OpError as error:
        raise UserError(f"the export fails in a session: {error.message}") from error
    if classifier.classes:
        found = served["probabilities"][0]
        expected = np.array([p for _, p in classifier.predict(image, len(found))[0].ranking])
    else:
        found, expected = served["embeddings"][0], classifier.embed(image)[0]
    rough = classifier.bank.precision != "float32" or tf.config.get_visible_devices("GPU")
    tolerance = (_ROUGH_TOLERANCE if rough else _TOLERANCE) * max(1, np.abs(expected).max())
    if not (np.allclose(found, expected, atol=tolerance) and served["error"][1]):
        raise UserError("the export does not answer as the model does")
