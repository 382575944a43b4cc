"""Phase two: episodic training, under whatever loss the head has."""

import keras
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import TrainingEpisodes
from srn_tf.methods.method import Needs
from srn_tf.models.network import SemanticRegularizationNetwork
from srn_tf.training import optimizers
from srn_tf.training.config import TrainConfig
from srn_tf.training.trainer import Trainer


class MetaTrainer(Trainer):
    """The head, and the backbone too if the recipe fine-tunes it."""

    def __init__(
        self, config: TrainConfig, network: SemanticRegularizationNetwork, precision: str
    ) -> None:
        super().__init__(config, network, precision, with_backbone=config.fine_tune)
        self.head = network.spec.make_head(self.backbone or network.backbone)
        self.head.set_weights(network.head.get_weights())
        self.anchors = []
        for weight in self.head.anchored_weights():
            self.anchors.append(self.add_weight(weight.shape, "zeros", trainable=False))
            self.anchors[-1].assign(weight.numpy())

    def make_optimizer(self) -> keras.optimizers.Optimizer:
        """As the recipe says."""
        config = self.settings
        return optimizers.make_optimizer(
            config.optimizer,
            config.meta_steps,
            config.backbone_learning_rate,
            config.weight_decay,
            self.trainable_weights,
            self.normalises_by_batch and self.head.needs is not Needs.PIXELS,
            self.head.trainable_weights,
            config.learning_rate,
        )

    def copy_to(self, network: SemanticRegularizationNetwork) -> None:
        """Hands back the head as well."""
        super().copy_to(network)
        network.head.set_weights(self.head.get_weights())

    def penalty(self) -> Tensor:
        """The head's."""
        pairs = zip(self.head.anchored_weights(), self.anchors, strict=True)
        return self.head.penalty([weight - anchor for weight, anchor in pairs])

    def call(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Returns each episode's loss and accuracy."""
        inputs = batch["images"]
        if self.backbone is not None:
            if self.head.needs is not Needs.PIXELS:
                inputs = self.backbone(inputs, training=True, seed=batch["seed"])
            inputs = ops.reshape(inputs, (*batch["support"].shape, *inputs.shape[1:]))
        masks = batch["support"], batch["query"]
        episodes = TrainingEpisodes(inputs, *masks, self.settings.shots, batch["seed"])
        return self.head.loss(episodes)
