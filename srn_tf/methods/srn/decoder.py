"""The class decoder, f_DE (Eq. 4 and 6), in a form that starts at the prototype."""

from typing import Any

import keras
from keras import ops

from srn_tf.backbones.backbone import Tensor

_PULL_GAIN = 10.0  # λ is of order one, and must get there at a learning rate meant for matrices.


class ClassDecoder(keras.layers.Layer):
    """c = Σ_i (g_i ⊙ a_i) / (1 + λ/K) + Σ_i v̄_i b_i.

    With g = 1 and λ = 0 this is the class mean. Training learns how far to pull a noisy K-shot
    mean toward the basis. It is computed as c = Σ_k u_k / (K + λ) + Σ_k w_k / K from two terms
    per image, so that the activations [N, width] are never formed.
    """

    def __init__(self, size: int, width: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.gates = self.add_weight(shape=(size, width), initializer="ones")
        self.pull = self.add_weight(shape=(), initializer="zeros", constraint="non_neg")
        self.built = True

    def terms(self, representations: Tensor, assignments: Tensor, basis: Tensor) -> Tensor:
        """Returns each image's gated residual u and its place on the basis w, [..., 2 * width]."""
        gated = ops.matmul(assignments, self.gates) * representations
        residual = gated - ops.matmul(assignments, self.gates * basis)
        return ops.concatenate([residual, ops.matmul(assignments, basis)], axis=-1)

    def call(self, sums: Tensor, shots: Tensor) -> Tensor:
        """Maps a class's summed terms [..., 2 * width] and K [..., 1] to c [..., width]."""
        residuals, places = ops.split(sums, 2, axis=-1)
        return residuals / (shots + _PULL_GAIN * self.pull) + places / shots
