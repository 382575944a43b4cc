"""Phase two: episodic training under the loss of Eq. 7 to 9."""

import keras
from keras import ops

from srn_tf.backbones.backbone import Tensor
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
        self.head = network.spec.make_head(network.backbone.map_shape)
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
            self.head.trainable_weights,
            config.learning_rate,
        )

    def copy_to(self, network: SemanticRegularizationNetwork) -> None:
        """Hands back the head as well."""
        super().copy_to(network)
        network.head.set_weights(self.head.get_weights())

    def penalty(self) -> Tensor:
        """The last term of Eq. 9. Encoder and decoder are measured from where they started."""
        pairs = zip(self.head.anchored_weights(), self.anchors, strict=True)
        offsets = [weight - anchor for weight, anchor in pairs]
        if self.head.relation is not None:
            offsets += self.head.relation.trainable_weights
        return self.settings.l2_weight * sum(ops.sum(ops.square(offset)) for offset in offsets)

    def call(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Returns each episode's weighted cross-entropies (Eq. 7 and 8), and its accuracy."""
        count, ways, slots = batch["support"].shape
        embeddings = batch["images"]
        if self.backbone is not None:
            embeddings = self.backbone(embeddings, training=True, seed=batch["seed"])
        embeddings = ops.reshape(embeddings, (count, ways, slots, -1))
        support, queries = self.head.encode(embeddings, training=True)
        descriptors = self.head.pool(support, batch["support"], training=True)
        # Every image but a class's first may be a query; the mask says which are.
        queries = ops.reshape(queries[:, :, 1:], (count, ways * (slots - 1), -1))
        mask = ops.reshape(batch["query"][:, :, 1:], (count, -1))
        labels = ops.broadcast_to(ops.repeat(ops.arange(ways), slots - 1), mask.shape)

        def mean_over_queries(values: Tensor) -> Tensor:
            return ops.sum(mask * ops.cast(values, "float32"), axis=1) / ops.sum(mask, axis=1)

        metrics = []
        if self.head.uses_distance:
            metrics.append(
                (self.settings.distance_weight, self.head.distance_logits(queries, descriptors))
            )
        if self.head.relation is not None:
            metrics.append(
                (
                    self.settings.relation_weight,
                    self.head.relation_logits(queries, descriptors, True),
                )
            )
        losses = sum(
            weight * ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
            for weight, logits in metrics
        )
        right = ops.equal(ops.argmax(metrics[0][1], axis=-1), labels)
        return mean_over_queries(losses), mean_over_queries(right)
