"""The relation module f_RS (Eq. 8), after Sung et al. (2018), "Learning to Compare"."""

import math
from typing import Any

import keras
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import dense

WIDTH = 64
_HIDDEN = 8


def scoring_layers(inputs: int) -> list[keras.layers.Dense]:
    """The module's two dense layers. A bias on the score would cancel in the softmax."""
    return [dense(inputs, _HIDDEN, activation="relu"), dense(_HIDDEN, 1, use_bias=False)]


class RelationModule(keras.layers.Layer):
    """Two 1x1 convolutions and two dense layers on each (query, class) pair.

    The first acts on the concatenation q ⊕ c, computed as W_q q + W_c c so that no pair is formed.
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.gain = math.sqrt(width)  # Unit vectors have entries of about 1 / √width.
        self.of_query = dense(width, WIDTH)
        self.of_class = dense(width, WIDTH, use_bias=False)
        # Opposite weights make the first layer start out as a difference.
        self.of_class.kernel.assign(-self.of_query.kernel)
        self.later = [dense(WIDTH, WIDTH, activation="relu"), *scoring_layers(WIDTH)]
        self.built = True

    def call(self, queries: Tensor, classes: Tensor, training: bool = False) -> Tensor:
        """Maps [..., queries, width] and [..., classes, width] to [..., queries, classes]."""
        left = ops.matmul(queries, self.gain * self.of_query.kernel) + self.of_query.bias
        right = ops.matmul(classes, self.gain * self.of_class.kernel)
        pairs = ops.relu(left[..., :, None, :] + right[..., None, :, :])
        rows = ops.reshape(pairs, (-1, WIDTH))
        for layer in self.later:
            rows = layer(rows)
        return ops.reshape(rows, ops.shape(pairs)[:-1])
