"""Phase one: the backbone learns to tell all training classes apart (section IV-C)."""

import keras
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import unit
from srn_tf.models.network import SemanticRegularizationNetwork
from srn_tf.training import optimizers
from srn_tf.training.config import TrainConfig
from srn_tf.training.trainer import Trainer


class Pretrainer(Trainer):
    """The backbone under a linear classifier, which is thrown away afterwards."""

    def __init__(
        self,
        config: TrainConfig,
        network: SemanticRegularizationNetwork,
        precision: str,
        classes: int,
    ) -> None:
        super().__init__(config, network, precision, with_backbone=True)
        backbone = network.backbone
        width = backbone.map_shape[-1] if config.pretrain_pooling else backbone.width
        shape = (width, classes * (4 if config.rotation_classes else 1))
        self.classifier = self.add_weight(shape, keras.initializers.RandomNormal(stddev=0.03))

    def make_optimizer(self) -> keras.optimizers.Optimizer:
        """As the recipe says."""
        config = self.settings
        return optimizers.make_optimizer(
            config.pretrain_optimizer,
            config.pretrain_steps,
            config.pretrain_learning_rate,
            config.weight_decay,
            self.trainable_weights,
        )

    def call(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the cross-entropy of each image, and whether it was classified rightly."""
        embeddings = self.backbone(batch["images"], training=True, seed=batch["seed"])
        cells = ops.reshape(embeddings, (embeddings.shape[0], -1, self.classifier.shape[0]))
        features, classifier = ops.mean(cells, axis=1), self.classifier
        if self.settings.cosine_scale:  # Centred unit vectors, as the heads will compare them.
            features = self.settings.cosine_scale * unit(features - ops.mean(features, axis=0))
            classifier = classifier * ops.rsqrt(ops.sum(ops.square(classifier), axis=0))
        logits = ops.matmul(features, classifier)
        losses = ops.sparse_categorical_crossentropy(batch["labels"], logits, from_logits=True)
        return losses, ops.cast(ops.equal(ops.argmax(logits, axis=-1), batch["labels"]), "float32")
