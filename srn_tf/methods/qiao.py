"""Qiao et al. (2018), "Few-Shot Image Recognition by Predicting Parameters from Activations"."""

from typing import Any

from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.arrays import products, unit
from srn_tf.methods.head import dense, sum_of_squares
from srn_tf.methods.prototype import PrototypeHead


class WeightPredictor(PrototypeHead):
    """φ, two dense layers, maps a class's mean activation to its weights in a softmax layer.

    It starts as the identity. Unlike the paper's, it is trained on episodes, as all heads here are.
    """

    corrects_shots = False
    compares_codes = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.hidden = dense(self.width, self.width, activation="relu")
        self.correction = dense(self.width, self.width, kernel_initializer="zeros")

    def decode(self, codes: Tensor, weights: Tensor, shots: Tensor, training: bool) -> Tensor:
        """The predicted weights, of unit length."""
        means = unit(super().decode(codes, weights, shots, training))
        return unit(means + self.correction(self.hidden(means)))

    def distance_logits(self, descriptors: Tensor, queries: Tensor, variance: Tensor) -> Tensor:
        """The softmax layer."""
        return ops.exp(self.log_scale) * products(queries, self.vectors(descriptors))

    def penalty(self, drifts: list[Tensor]) -> Tensor:
        """λ‖φ‖², from the identity."""
        return self.settings.l2_weight * sum_of_squares([self.correction.kernel])
