"""Few-shot image classification with the Semantic Regularization Network."""

import importlib
from typing import TYPE_CHECKING, Any

from srn_tf.registry import register_backbone, register_method
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.options import Config, option

if TYPE_CHECKING:
    from srn_tf.backbones.backbone import Backbone
    from srn_tf.classifying.classifier import Classifier
    from srn_tf.classifying.predictions import Prediction
    from srn_tf.methods.head import Head
    from srn_tf.methods.method import Method, Support

__all__ = [
    "Backbone",
    "Classifier",
    "Config",
    "Head",
    "Method",
    "Prediction",
    "Support",
    "UserError",
    "option",
    "register_backbone",
    "register_method",
]

_HOMES = {
    "Backbone": "backbones.backbone",
    "Classifier": "classifying.classifier",
    "Head": "methods.head",
    "Method": "methods.method",
    "Prediction": "classifying.predictions",
    "Support": "methods.method",
}
_KERAS_LAYERS = ("Backbone", "Head")


def __getattr__(name: str) -> Any:
    """Imports a name only once it is asked for, since some bring TensorFlow with them."""
    if name not in _HOMES:
        raise AttributeError(f"module 'srn_tf' has no attribute {name!r}")
    if name in _KERAS_LAYERS:
        importlib.import_module("srn_tf.runtimes.startup").import_tensorflow()
    return getattr(importlib.import_module(f"srn_tf.{_HOMES[name]}"), name)
