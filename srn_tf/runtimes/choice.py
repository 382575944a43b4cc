"""Chooses the runtime for a model: LiteRT on a CPU, and Keras for whatever LiteRT cannot do."""

import functools
import logging
from collections.abc import Callable

import numpy as np

from srn_tf.methods.arrays import Array
from srn_tf.methods.method import Context
from srn_tf.models.lazy import LazyModel
from srn_tf.runtimes import litert, startup
from srn_tf.runtimes.runtime import PRECISIONS, Runtime
from tfrecords_tools.common import formats
from tfrecords_tools.common.errors import UserError

_logger = logging.getLogger(__name__)

_PIXELS_PER_INTERPRETER = 800_000
"""In one call: enough that little time is lost waiting for its last image."""


def _litert_runtime(model: LazyModel, precision: str) -> Runtime:
    summary, size = model.summary, model.card.image_size

    def convert() -> bytes:
        network = model.load().network
        import tensorflow as tf

        from srn_tf.runtimes import conversion

        one_image = tf.TensorSpec((1, size, size, 3), tf.uint8)
        return conversion.convert(network, network.embed_blocks, one_image, precision == "int8")

    key = formats.fingerprint([summary.embedding_fingerprint, summary.blocks, precision])
    interpreters = litert.Interpreters(litert.cached(key, convert))
    return Runtime(
        interpreters.one_by_one,
        summary.width,
        size,
        summary.embedding_fingerprint,
        precision,
        summary.blocks,
        interpreters.count * max(1, _PIXELS_PER_INTERPRETER // size**2),
    )


def choose_runtime(model: LazyModel, precision: str = "float32") -> Runtime:
    """Once a model has been converted, this imports no TensorFlow on a CPU."""
    if precision not in PRECISIONS:
        raise UserError(f"precision must be one of {', '.join(PRECISIONS)}")
    if precision == "int8":
        return _litert_runtime(model, precision)
    if precision == "float32" and not startup.usable_gpu():
        try:
            return _litert_runtime(model, precision)
        except litert.ConversionError as error:
            _logger.info("Embedding with Keras, since %s", error)
    network = model.load().network
    from srn_tf.runtimes.keras_runtime import keras_runtime

    return keras_runtime(network, precision)


def _head_code(model: LazyModel) -> Callable[[Array], Array]:
    """The head's code of a query: by LiteRT for an array, and by Keras within a graph."""
    width = model.summary.width

    def by_keras(embeddings: Array) -> Array:
        return model.load().network.head.encode(embeddings).query

    def convert() -> bytes:
        head = model.load().network.head
        import tensorflow as tf

        from srn_tf.runtimes import conversion

        return conversion.convert(head, by_keras, tf.TensorSpec((None, width)), int8=False)

    @functools.cache
    def for_arrays() -> Callable[[Array], Array]:
        try:
            return litert.Interpreters(litert.cached(f"head{model.card.fingerprint}", convert))
        except litert.ConversionError:
            return by_keras

    def code(embeddings: Array) -> Array:
        if not isinstance(embeddings, np.ndarray):
            return by_keras(embeddings)
        rows = np.ascontiguousarray(embeddings.reshape(-1, width))
        return np.asarray(for_arrays()(rows)).reshape(embeddings.shape)

    return code


def method_context(model: LazyModel) -> Context:
    """What a method that needs no training is told about `model`."""
    summary = model.summary
    has_code = summary.compares_codes and model.card.is_trained
    return Context(summary.blocks, summary.width, _head_code(model) if has_code else None)
