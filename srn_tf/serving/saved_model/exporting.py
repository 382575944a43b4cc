"""Writes a classifier as a SavedModel, and checks one the way a server would load it."""

import io
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from srn_tf.classifying.classifier import Classifier
from srn_tf.serving.saved_model.signatures import Signatures
from srn_tf.serving.versions import TOP_K, ExportInfo
from tfrecords_tools import wire
from tfrecords_tools.common.errors import UserError


def _sample(size: int, kind: str) -> bytes:
    file = io.BytesIO()
    Image.radial_gradient("L").resize((size, size)).save(file, kind)
    return file.getvalue()


def _warm_up_record(signature: str, images: list[bytes]) -> bytes:
    """A `tensorflow.serving.PredictionLog`, which is too small to be worth that package."""
    tensor = tf.make_tensor_proto(images).SerializeToString()
    model_spec = wire.field(1, wire.field(3, signature.encode()))
    inputs = wire.field(2, wire.field(1, b"image_bytes") + wire.field(2, tensor))
    return wire.frame(wire.field(6, wire.field(1, model_spec + inputs)))


def write(classifier: Classifier, folder: pathlib.Path, top_k: int = TOP_K) -> None:
    """Writes the SavedModel, its warm-up requests, and a note of what it serves."""
    signatures, size = (
        Signatures(classifier, top_k).traced(),
        classifier.model.network.spec.image_size,
    )
    try:
        tf.saved_model.save(tf.Module(), str(folder), signatures)
    except tf.errors.OpError as error:
        raise UserError(f"cannot write the export: {error.message}") from error
    ExportInfo(classifier.model.card.fingerprint, size, list(classifier.classes)).write(folder)
    main = "serving_default" if classifier.classes else "embed"
    requests = (_warm_up_record(main, [_sample(size, kind)]) for kind in ("JPEG", "PNG"))
    (folder / "assets.extra/tf_serving_warmup_requests").write_bytes(b"".join(requests))


def session_caller(session: Any, folder: str) -> Callable[[list[bytes]], dict[str, np.ndarray]]:
    """Loads an export into a session, as TF Serving does, and returns its `serving_default`."""
    with session.graph.as_default():
        loaded = tf.compat.v1.saved_model.loader.load(session, ["serve"], folder)
    signature = loaded.signature_def["serving_default"]
    outputs = {name: tensor.name for name, tensor in signature.outputs.items()}
    return lambda images: session.run(outputs, {signature.inputs["image_bytes"].name: images})


def validate(classifier: Classifier, folder: pathlib.Path) -> None:
    """Holds an export's answer in a session against Python's."""
    image = _sample(classifier.model.network.spec.image_size, "PNG")
    try:
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            served = session_caller(session, str(folder))([image, b"?"])
    except tf.errors.OpError as error:
        raise UserError(f"the export fails in a session: {error.message}") from error
    expected = [
        p for _, p in classifier.predict(image, served["probabilities"].shape[1])[0].ranking
    ]
    if not (np.allclose(served["probabilities"][0], expected, atol=1e-3) and served["error"][1]):
        raise UserError("the export does not answer as the model does")
