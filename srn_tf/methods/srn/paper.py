"""The head as section IV-A of the paper words it. BUILD_NOTES.md gives the shape of each stage."""

import math
from typing import Any

import keras
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.backbones.layers.conv_norm import ConvNorm
from srn_tf.methods.arrays import unit
from srn_tf.methods.head import MapShape, TrainingImages, Validation
from srn_tf.methods.method import Codes, weighted_sum
from srn_tf.methods.srn.basis import SemanticBasis
from srn_tf.methods.srn.both_metrics import BothMetricsHead
from srn_tf.methods.srn.relation import WIDTH, scoring_layers


def _block(map_shape: MapShape, inputs: int, filters: int) -> ConvNorm:
    """A 3x3 convolutional block. On a pooled map only the kernel's centre would ever be used."""
    return ConvNorm(inputs, filters, 3 if map_shape[0] > 1 else 1, relu=True, dtype="float32")


def _reshape_rows(rows: Tensor, like: Tensor, last: int) -> Tensor:
    return ops.reshape(rows, (*ops.shape(like)[:-1], last))


class MapRelationModule(keras.layers.Layer):
    """Two convolutional blocks and two dense layers on concatenated feature maps (Eq. 8)."""

    def __init__(self, map_shape: MapShape, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.map_shape = map_shape
        self.blocks = [_block(map_shape, inputs, WIDTH) for inputs in (2 * map_shape[2], WIDTH)]
        self.flat_width = map_shape[0] * map_shape[1] * WIDTH
        self.later = scoring_layers(self.flat_width)
        self.built = True

    def call(self, queries: Tensor, classes: Tensor, training: bool = False) -> Tensor:
        """Maps [..., queries, width] and [..., classes, width] to [..., queries, classes]."""
        left, right = queries[..., :, None, :], classes[..., None, :, :]
        left, right = left + ops.zeros_like(right), right + ops.zeros_like(left)
        sides = [ops.reshape(side, (-1, *self.map_shape)) for side in (left, right)]
        maps = ops.concatenate(sides, axis=-1)
        for block in self.blocks:
            maps = block(maps, training=training)
        rows = ops.reshape(maps, (-1, self.flat_width))
        for layer in self.later:
            rows = layer(rows)
        return ops.reshape(rows, ops.shape(left)[:-1])


class PaperHead(BothMetricsHead):
    """Convolutional encoder, normalised activations, convolutional decoder; raw queries."""

    corrects_shots = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        channels = self.map_shape[-1]
        self.encoder = _block(self.map_shape, channels, channels)
        self.basis = SemanticBasis(self.settings.basis_size, self.width)
        self.decoder = _block(self.map_shape, self.settings.basis_size * channels, channels)
        if self.settings.relation_weight:
            self.relation = MapRelationModule(self.map_shape)

    def initialise(self, images: TrainingImages, validation: Validation) -> None:
        """Starts the basis at k-means centres, and the logit scale at the embeddings' spread."""
        self.basis.cluster(ops.convert_to_numpy(self.represent(images.embeddings, training=True)))
        spread = images.embeddings.var(axis=0).sum() + 1e-6
        self.log_scale.assign(math.log(self.initial_scale / spread))

    def anchored_weights(self) -> list[keras.Variable]:
        """The encoder's and the decoder's."""
        return [self.encoder.kernel, self.decoder.kernel]

    def represent(self, embeddings: Tensor, training: bool = False) -> Tensor:
        """Eq. 3: maps [..., width] to r of the same shape."""
        maps = self.encoder(ops.reshape(embeddings, (-1, *self.map_shape)), training=training)
        return _reshape_rows(maps, embeddings, self.width)

    def encode(self, embeddings: Tensor, training: bool = False) -> Codes:
        """A support image's code is r with its assignment v (Eq. 5); a query stays as it is."""
        representations = self.represent(embeddings, training)
        assignments = self.basis(representations)
        return Codes(ops.concatenate([representations, assignments], axis=-1), embeddings)

    def decode(self, codes: Tensor, weights: Tensor, shots: Tensor, training: bool) -> Tensor:
        """Eq. 4, the normalisation layer, and Eq. 6."""
        representations, assignments = codes[..., : self.width], codes[..., self.width :]
        sums = ops.einsum("...kn,...kd->...nd", assignments * weights[..., None], representations)
        residuals = sums - weighted_sum(assignments, weights)[..., None] * self.basis.vectors
        size = self.settings.basis_size
        height, width, channels = self.map_shape
        activations = unit(ops.reshape(residuals / shots[..., None], (-1, size * self.width)))
        maps = ops.reshape(activations, (-1, size, height, width, channels))
        maps = ops.reshape(ops.moveaxis(maps, 1, 3), (-1, height, width, size * channels))
        # Entries of order one keep the batch norm's epsilon out of play.
        decoded = self.decoder(maps * math.sqrt(size * self.width), training=training)
        return _reshape_rows(decoded, shots, self.width)
