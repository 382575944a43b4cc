"""The backbones and heads by name. Entries are import paths, so `--help` needs no TensorFlow."""

import pkgutil
from collections.abc import Mapping
from typing import Any

DEFAULT_PRESET = "hf://facebook/dinov2-small"

PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
"""The Keras dtype policies that a backbone computes under."""

BACKBONES = {
    "conv4": "srn_tf.backbones.conv4:Conv4",
    "resnet12": "srn_tf.backbones.resnet12:ResNet12",
    "resnet12_wide": "srn_tf.backbones.resnet12:WideResNet12",
    "wrn28_10": "srn_tf.backbones.wide_resnet:WideResNet",
}
"""Backbones that train from scratch."""

PRETRAINED_BACKBONES = {
    "dinov2": "srn_tf.backbones.dinov2:Dinov2",
    "keras_hub": "srn_tf.backbones.hub:HubBackbone",
}
"""What a preset turns into when it is loaded."""

HEADS = {
    "srn": "srn_tf.methods.srn.head:SemanticHead",
    "srn_paper": "srn_tf.methods.srn.paper:PaperHead",
    "proto": "srn_tf.methods.prototype:PrototypeHead",
    "linear": "srn_tf.methods.linear:LinearHead",
    "relation": "srn_tf.methods.relation:RelationHead",
}

BASELINES = {
    "cosine": "srn_tf.evaluation.baselines:cosine_prototypes",
    "matching": "srn_tf.evaluation.baselines:matching_network",
    "baseline++": "srn_tf.evaluation.baselines:cosine_classifier",
    "ridge": "srn_tf.evaluation.baselines:ridge_regression",
}
"""Methods that need only a backbone's embeddings."""


def resolve(table: Mapping[str, str], name: str) -> Any:
    """Imports the class or function that `name` stands for."""
    return pkgutil.resolve_name(table[name])
