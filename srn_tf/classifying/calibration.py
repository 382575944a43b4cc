"""Turns a head's logits into probabilities and `known`, in Python and in the served graph alike."""

from typing import Any

import keras
import numpy as np
from keras import ops

from srn_tf.backbones.backbone import Tensor

KNOWN_SHARE = 0.95
"""The share of photos of enrolled classes that the `known` threshold is set to keep."""


def known_score(logits: Tensor) -> Tensor:
    """Maps [..., classes] to the best logit plus its margin over the second.

    The softmax cannot reject anything: it is just as sure of an image that is far from all classes.
    """
    best = ops.top_k(logits, min(2, logits.shape[-1]))[0]
    return 2 * best[..., 0] - best[..., -1]


class Calibration(keras.layers.Layer):
    """Three numbers that suit one set of enrolled classes; `fitting.calibrate` fits them.

    Attributes:
        shot_bonus: a class of K shots gains this over K, where the head has no s² of its own.
        sharpness: multiplies the logits before the softmax.
        threshold: the lowest `known_score` of a known image.
    """

    def __init__(
        self, shot_bonus: float, sharpness: float = 1.0, threshold: float = -np.inf, **kwargs: Any
    ) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.shot_bonus, self.sharpness, self.threshold = shot_bonus, sharpness, threshold

    def level(self, logits: Tensor, descriptors: Tensor) -> Tensor:
        """Adds the shot bonus to logits [..., classes]."""
        return logits + self.shot_bonus / ops.maximum(descriptors[..., -1], 1)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Maps levelled logits [..., classes] to probabilities."""
        return ops.exp(ops.log_softmax(self.sharpness * logits))  # `softmax` warns of one class.

    def call(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Maps levelled logits [..., classes] to (probabilities [..., classes], known [...])."""
        return self.probabilities(logits), known_score(logits) >= self.threshold
