"""The control for the semantic head: its encoder alone, with no basis and no decoder."""

from typing import Any

import keras

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import Start
from srn_tf.methods.prototype import PrototypeHead
from srn_tf.methods.srn.encoder import ClassEncoder


class LinearHead(PrototypeHead):
    """Prototypes after a learned linear map."""

    whitens = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.encoder = ClassEncoder(self.width)

    def start_from(self, start: Start) -> None:
        """Also starts the encoder at the within-class whitening."""
        super().start_from(start)
        self.encoder.whiten(start)

    def anchored_weights(self) -> list[keras.Variable]:
        """The encoder's."""
        return [self.encoder.kernel]

    def represent(self, embeddings: Tensor) -> Tensor:
        """Eq. 3."""
        return self.encoder(embeddings - self.centre)
