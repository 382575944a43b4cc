"""What MAML and Reptile share: a few gradient steps on the whole backbone, for each episode."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import ops

from srn_tf.backbones.backbone import Backbone, Tensor
from srn_tf.methods.arrays import products, unit
from srn_tf.methods.head import Head, TrainingImages, Validation
from srn_tf.methods.method import Needs, Support

_LOGIT_SCALE = 10.0


class Parameters(NamedTuple):
    """What the inner loop changes: the backbone's trainable weights, and a classifier's."""

    backbone: list[Tensor]
    classifier: Tensor


class InnerLoopHead(Head):
    """The classifier starts at zero, so that the same weights serve any number of ways.

    Batch norm uses the statistics that pretraining left, unless `query_statistics` is set.
    """

    needs = Needs.PIXELS

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.transductive = self.settings.query_statistics
        self.centre = self.add_weight(shape=(self.width,), initializer="zeros", trainable=False)

    def attach(self, backbone: Backbone) -> None:
        """Held through a function, or Keras would count its weights as the head's too."""
        self._backbone: Callable[[], Backbone] = lambda: backbone
        self._adapt_once = tf.function(self.adapt, autograph=False, reduce_retracing=True)
        self._score_once = tf.function(self.logits, autograph=False, reduce_retracing=True)

    def start(self, images: TrainingImages, validation: Validation) -> None:
        """Centres on the training mean."""
        self.centre.assign(images.embeddings.mean(axis=0))

    def initial_weights(self) -> list[Tensor]:
        """θ, the backbone's trainable weights as they stand."""
        return [tf.identity(weight.value) for weight in self._backbone().trainable_variables]

    def logits(self, parameters: Parameters, pixels: Tensor) -> Tensor:
        """Maps one episode's images to [images, ways]."""
        backbone = self._backbone()
        embeddings, _ = backbone.stateless_call(
            parameters.backbone,
            [weight.value for weight in backbone.non_trainable_variables],
            pixels,
            training=self.settings.query_statistics,
            seed=np.zeros(2, np.int32),
        )
        return _LOGIT_SCALE * products(unit(embeddings - self.centre), parameters.classifier)

    def adapt(self, pixels: Tensor, targets: Tensor, second_order: bool = False) -> Parameters:
        """θ', from one episode's images and their weighted one-hot `targets` [images, ways]."""
        classifier = tf.zeros((targets.shape[-1], self.width))
        parameters = Parameters(self.initial_weights(), classifier)
        for _ in range(self.settings.inner_steps):
            with tf.GradientTape() as tape:
                tape.watch(parameters)
                log_probabilities = ops.log_softmax(self.logits(parameters, pixels))
                loss = -ops.sum(targets * log_probabilities) / ops.sum(targets)
            gradients = tape.gradient(loss, parameters)
            if not second_order:
                gradients = tf.nest.map_structure(tf.stop_gradient, gradients)
            rate = self.settings.inner_learning_rate
            pairs = zip(parameters.backbone, gradients.backbone, strict=True)
            parameters = Parameters(
                [weight - rate * gradient for weight, gradient in pairs],
                parameters.classifier - gradients.classifier / _LOGIT_SCALE,
            )
        return parameters

    def fit(self, support: Support, unlabelled: Tensor = None) -> list[Parameters]:
        """Each episode's adapted parameters."""
        return [
            self._adapt_once(pixels[weights > 0], (support.one_hot * weights[:, None])[weights > 0])
            for pixels, weights in zip(support.codes, support.weights, strict=True)
        ]

    def score(self, state: list[Parameters], queries: Tensor) -> Tensor:
        """Each episode's logits under its own parameters."""
        return ops.stack([self._score_once(*pair) for pair in zip(state, queries, strict=True)])
