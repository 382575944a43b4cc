"""Converts a function of a Keras network to LiteRT, with its weights as constants."""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from srn_tf.runtimes import startup
from srn_tf.runtimes.litert import ConversionError


def frozen(layer: keras.layers.Layer, hold: Callable[..., Any] = tf.constant) -> Callable[..., Any]:
    """Returns trace(function, *inputs), in which each weight of `layer` is `hold` of its value.

    Keras's own variables can go missing in a session.
    """
    constants = [(weight, hold(weight.numpy())) for weight in layer.weights]

    def trace(function: Callable[..., Any], *inputs: tf.TensorSpec) -> Any:
        def with_constants(*tensors: tf.Tensor) -> Any:
            with keras.StatelessScope(constants):
                return function(*tensors)

        return tf.function(with_constants, inputs, autograph=False)

    return trace


def convert(
    layer: keras.layers.Layer, function: Callable[..., Any], given: tf.TensorSpec, int8: bool
) -> bytes:
    """`int8` stores large matrices in 8 bits, and quantises their inputs as they come."""
    traced = frozen(layer)(function, given).get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    try:
        with startup.silenced_stderr(), contextlib.redirect_stdout(io.StringIO()):
            return bytes(converter.convert())
    except Exception as error:  # The converter's own error class is not public.
        reason = str(error).strip().splitlines()[0][:200]
        raise ConversionError(f"this network does not convert to LiteRT: {reason}") from error
