"""DN4 of Li et al. (2019), "Revisiting Local Descriptor based Image-to-Class Measure"."""

import math
from typing import Any

from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.arrays import products, unit
from srn_tf.methods.head import Head, TrainingImages, Validation
from srn_tf.methods.method import Codes, Needs, Support

_LOWEST_COSINE = -1.0


class Dn4(Head):
    """Each cell of a query's feature map finds its nearest cells among all of a class's."""

    needs = Needs.FEATURE_MAPS

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.channels = self.map_shape[-1]
        self.cells = self.width // self.channels
        self.centre = self.add_weight(shape=(self.channels,), initializer="zeros")
        self.log_scale = self.add_scalar(math.log(10))

    def start(self, images: TrainingImages, validation: Validation) -> None:
        """Centres on the mean cell."""
        self.centre.assign(images.embeddings.reshape(-1, self.channels).mean(axis=0))

    def encode(self, embeddings: Tensor, training: bool = False) -> Codes:
        """The local descriptors, each of unit length."""
        cells = unit(ops.reshape(embeddings, (-1, self.channels)) - self.centre)
        codes = ops.reshape(cells, ops.shape(embeddings))
        return Codes(codes, codes)

    def fit(self, support: Support, unlabelled: Tensor = None) -> tuple[Tensor, Tensor]:
        """The cells [episodes, ways * m, channels], and which [episodes, ways, m] are real."""
        codes, weights = support.grid()
        cells = ops.reshape(codes, (codes.shape[0], -1, self.channels))
        return cells, ops.repeat(weights > 0, self.cells, axis=-1)

    def score(self, state: tuple[Tensor, Tensor], queries: Tensor) -> Tensor:
        """The image-to-class measure: the mean cosine of each cell to its k nearest."""
        cells, real = state
        episodes, ways, per_class = real.shape
        cosines = products(ops.reshape(queries, (episodes, -1, self.channels)), cells)
        cosines = ops.reshape(cosines, (episodes, -1, ways, per_class))
        cosines = ops.where(real[:, None], cosines, _LOWEST_COSINE)
        nearest, _ = ops.top_k(cosines, min(self.settings.neighbours, per_class))
        by_cell = ops.reshape(ops.mean(nearest, axis=-1), (episodes, -1, self.cells, ways))
        return ops.exp(self.log_scale) * ops.mean(by_cell, axis=2)
