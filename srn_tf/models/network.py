"""The whole network: a backbone and a head."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from srn_tf import registry
from srn_tf.backbones.backbone import Backbone, Tensor
from srn_tf.methods.head import Head
from srn_tf.runtimes.runtime import KERAS_PRECISIONS
from tfrecords_tools.common import formats
from tfrecords_tools.common.errors import UserError


@dataclasses.dataclass(frozen=True)
class NetworkSpec:
    """All that is needed to rebuild a network, as plain data.

    Attributes:
        backbone: a registered name.
        image_size: side of the square RGB image that the network takes.
        settings: further arguments of the backbone's constructor.
        head: a registered name.
        head_settings: fields of that head's settings.
        mirror_average: whether inference averages each image's embedding with its mirror's.
    """

    backbone: str
    image_size: int
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    head: str = "proto"
    head_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    mirror_average: bool = False

    def make_backbone(self, precision: str = "float32") -> Backbone:
        """A new backbone that computes under the Keras dtype policy `precision`."""
        kind = registry.backbone_class(self.backbone)
        if self.image_size < kind.smallest_image:
            raise UserError(f"{self.backbone} needs images of {kind.smallest_image} px or more")
        return kind(self.image_size, **self.settings, dtype=precision)

    def make_head(self, backbone: Backbone) -> Head:
        """A new head on `backbone`."""
        settings = registry.head_settings(self.head).from_known(self.head_settings)
        head = registry.HEADS[self.head](backbone.map_shape, settings)
        head.attach(backbone)
        return head


def _weight_hashes(layer: keras.layers.Layer) -> list[str]:
    """Sorted, so that the order in which Keras lists weights does not matter."""
    return sorted(hashlib.sha256(np.ravel(w).data).hexdigest() for w in layer.get_weights())


class SemanticRegularizationNetwork(keras.Model):
    """Calling it embeds images; its `head` fits classes and scores queries."""

    def __init__(self, spec: NetworkSpec, backbone: Backbone | None = None) -> None:
        """Takes over `backbone`, or makes a new one."""
        super().__init__(dtype="float32", name="network")
        self._starting_spec = spec
        self.backbone = spec.make_backbone() if backbone is None else backbone
        self.head = spec.make_head(self.backbone)
        self.pixel_spec = tf.TensorSpec((None, spec.image_size, spec.image_size, 3), tf.uint8)
        self.built = True

    @property
    def spec(self) -> NetworkSpec:
        """With the head's settings as they now stand: validation chooses some of them."""
        head_settings = dataclasses.asdict(self.head.settings)
        return dataclasses.replace(self._starting_spec, head_settings=head_settings)

    def _over_views(self, embed: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
        if self._starting_spec.mirror_average:
            return (embed(pixels) + embed(ops.flip(ops.cast(pixels, "float32"), axis=2))) / 2
        return embed(pixels)

    def call(self, pixels: Tensor) -> Tensor:
        """Maps uint8 [batch, size, size, 3] to embeddings [batch, width] (Eq. 2)."""
        return self._over_views(self.backbone, pixels)

    def embed_blocks(self, pixels: Tensor) -> Tensor:
        """Like calling it, with the backbone's further blocks of features after the embedding."""
        return self._over_views(lambda view: self.backbone(view, all_blocks=True), pixels)

    def in_precision(self, precision: str) -> Self:
        """This network or, for another dtype policy than its backbone's, a copy."""
        if precision == self.backbone.dtype_policy.name:
            return self
        if precision not in KERAS_PRECISIONS:
            raise UserError(f"precision must be one of {', '.join(KERAS_PRECISIONS)}")
        copy = type(self)(self.spec, self.spec.make_backbone(precision))
        copy.set_weights(self.get_weights())
        return copy

    def _backbone_identity(self) -> str:
        spec = self.spec
        made_by = [spec.backbone, spec.image_size, spec.mirror_average]
        return formats.fingerprint([made_by, _weight_hashes(self.backbone)])

    def embedding_fingerprint(self) -> str:
        """A hash of everything that an embedding depends on, besides image and precision."""
        return formats.fingerprint([self._backbone_identity(), self.spec.settings])

    def fingerprint(self) -> str:
        """A hash of the weights. Model folders and clients' descriptors hold it, so it is fixed."""
        relation_mix = getattr(self.head.settings, "relation_mix", 0.0)
        head = [self.spec.head, relation_mix, _weight_hashes(self.head)]
        return formats.fingerprint([self._backbone_identity(), head])
