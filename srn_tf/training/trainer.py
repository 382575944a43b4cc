"""The custom `train_step` that both phases share."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.models.network import SemanticRegularizationNetwork
from srn_tf.training import augmentation
from srn_tf.training.config import TrainConfig


class Trainer(keras.Model):
    """A mirrored copy of the parts of a network that one phase trains, with that phase's loss.

    A subclass writes `call`, which maps a replica's batch to (losses [items], accuracies [items]).

    Attributes:
        backbone: None if it is frozen; the batch's `images` are then embeddings.
    """

    def __init__(
        self,
        config: TrainConfig,
        network: SemanticRegularizationNetwork,
        precision: str,
        with_backbone: bool,
    ) -> None:
        super().__init__(dtype="float32")
        self.settings = config
        self.backbone: Any = None
        self.scales_loss = with_backbone and precision == "mixed_float16"
        self.normalises_by_batch = network.backbone.normalises_by_batch
        if with_backbone:
            self.backbone = network.spec.make_backbone(precision)
            self.backbone.set_weights(network.backbone.get_weights())
        self.built = True

    def make_optimizer(self) -> keras.optimizers.Optimizer:
        """The phase's optimizer."""
        raise NotImplementedError

    def penalty(self) -> Tensor:
        """The part of the loss that depends on the weights alone."""
        return 0.0

    def copy_to(self, network: SemanticRegularizationNetwork) -> None:
        """Hands the trained weights back."""
        if self.backbone is not None:
            network.backbone.set_weights(self.backbone.get_weights())

    def prepare(self, xla: bool) -> None:
        """Creates the optimizer's variables. XLA compiles the pass, augmentation included."""
        optimizer = self.make_optimizer()
        if self.scales_loss:
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        self.compile(optimizer, jit_compile=False, auto_scale_loss=False)
        optimizer.build(self.trainable_weights)
        self.xla = xla
        compiled = tf.function(self._augmented_gradients, jit_compile=True, autograph=False)
        self._pass = compiled if xla else self._augmented_gradients

    def state_variables(self) -> list[keras.Variable]:
        """What a checkpoint holds. Those of loss scaling come last: another precision has none."""
        inner = (self.optimizer.inner_optimizer if self.scales_loss else self.optimizer).variables
        shared = {id(variable) for variable in inner}
        scaling = [variable for variable in self.optimizer.variables if id(variable) not in shared]
        return [*self.weights, *inner, *scaling]

    def gradients(self, batch: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        """This replica's share of ([loss, accuracy], the gradients); shares sum to the whole."""
        weights = batch["weights"]
        with tf.GradientTape() as tape:
            losses, accuracies = self(batch)
            loss = ops.sum(weights * (losses + self.penalty()))
            scaled = self.optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, self.trainable_weights)
        return ops.stack([loss, ops.sum(weights * accuracies)]), gradients

    def _augmented_gradients(self, batch: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        if self.backbone is not None:
            drawn = batch["warp"], batch["colour"]
            images = augmentation.apply(self.settings, batch["images"], *drawn, self.xla)
            batch = batch | {"images": images}
        return self.gradients(batch)

    def train_step(self, batch: dict[str, Any]) -> Tensor:
        """One update, for `strategy.run`. Returns this replica's share of [loss, accuracy]."""
        results, gradients = self._pass(batch)
        if self.scales_loss:
            # Keras looks for an overflow before the all-reduce, so every replica must see it.
            probe = 0 * tf.add_n([tf.reduce_sum(gradient) for gradient in gradients])
            gradients[0] += tf.distribute.get_replica_context().all_reduce("SUM", probe)
        self.optimizer.apply(gradients, self.trainable_weights)
        return results
