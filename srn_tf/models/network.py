"""The whole network: a backbone and a head."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from srn_tf import tables
from srn_tf.backbones.backbone import Backbone, Tensor
from srn_tf.methods.head import Head
from tfrecords_tools.common import formats
from tfrecords_tools.common.errors import UserError


@dataclasses.dataclass(frozen=True)
class NetworkSpec:
    """All that is needed to rebuild a network, as plain data.

    Attributes:
        backbone: a key of `tables.BACKBONES` or `tables.PRETRAINED_BACKBONES`.
        image_size: side of the square RGB image that the network takes.
        settings: further arguments of the backbone's constructor.
        head: a key of `tables.HEADS`.
        basis_size: N, the number of basis vectors.
        relation: whether a semantic head has a relation module.
        relation_mix: the weight of that module at inference, chosen on validation classes.
        mirror_average: whether inference averages each image's embedding with its mirror's.
    """

    backbone: str
    image_size: int
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    head: str = "proto"
    basis_size: int = 32
    relation: bool = False
    relation_mix: float = 0.0
    mirror_average: bool = False

    def make_backbone(self, precision: str = "float32") -> Backbone:
        """A new backbone that computes under the Keras dtype policy `precision`."""
        kind = tables.resolve(tables.BACKBONES | tables.PRETRAINED_BACKBONES, self.backbone)
        if self.image_size < kind.smallest_image:
            raise UserError(f"{self.backbone} needs images of {kind.smallest_image} px or more")
        return kind(self.image_size, **self.settings, dtype=precision)

    def make_head(self, map_shape: tuple[int, int, int]) -> Head:
        """A new head for a backbone's `map_shape`."""
        head = tables.resolve(tables.HEADS, self.head)(map_shape, self.basis_size, self.relation)
        head.relation_mix = self.relation_mix if head.relation is not None else 0.0
        return head


def _weight_hashes(layer: keras.layers.Layer) -> list[str]:
    """Sorted, so that the order in which Keras lists weights does not matter."""
    return sorted(hashlib.sha256(np.ravel(w).data).hexdigest() for w in layer.get_weights())


class SemanticRegularizationNetwork(keras.Model):
    """Calling it embeds images; its `head` describes classes and scores queries."""

    def __init__(self, spec: NetworkSpec, backbone: Backbone | None = None) -> None:
        """Takes over `backbone`, or makes a new one."""
        super().__init__(dtype="float32", name="network")
        self.spec = spec
        self.backbone = spec.make_backbone() if backbone is None else backbone
        self.head = spec.make_head(self.backbone.map_shape)
        self.pixel_spec = tf.TensorSpec((None, spec.image_size, spec.image_size, 3), tf.uint8)
        self.embed: Callable[[Tensor], Tensor] = tf.function(
            self.call, input_signature=[self.pixel_spec], autograph=False
        )
        self.built = True

    def call(self, pixels: Tensor) -> Tensor:
        """Maps uint8 [batch, size, size, 3] to embeddings [batch, width] (Eq. 2)."""
        embeddings = self.backbone(pixels)
        if self.spec.mirror_average:
            return (embeddings + self.backbone(ops.flip(pixels, axis=2))) / 2
        return embeddings

    def in_precision(self, precision: str) -> Self:
        """This network or, for another dtype policy than its backbone's, a copy."""
        if precision == self.backbone.dtype_policy.name:
            return self
        if precision not in tables.PRECISIONS:
            raise UserError(f"precision must be one of {', '.join(tables.PRECISIONS)}")
        copy = type(self)(self.spec, self.spec.make_backbone(precision))
        copy.set_weights(self.get_weights())
        return copy

    def embedding_fingerprint(self) -> str:
        """A hash of everything that an embedding depends on, besides the image."""
        spec = self.spec
        made_by = [spec.backbone, spec.image_size, spec.mirror_average]
        if self.backbone.compute_dtype != "float32":
            made_by.append(self.backbone.compute_dtype)
        return formats.fingerprint([made_by, _weight_hashes(self.backbone)])

    def fingerprint(self) -> str:
        """A hash of everything that a score depends on."""
        head = [self.spec.head, self.head.relation_mix, _weight_hashes(self.head)]
        return formats.fingerprint([self.embedding_fingerprint(), head])
