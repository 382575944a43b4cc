"""The control for the semantic head: its encoder alone, with no basis and no decoder."""

import dataclasses
import math
from typing import Any

import keras
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import TrainingImages, Validation, sum_of_squares
from srn_tf.methods.prototype import PrototypeHead
from srn_tf.methods.srn.encoder import ClassEncoder, Whitening

# In each list, a tie goes to the earlier value.
_SHRINKAGES = (3.0, 1.0, 10.0, 0.3, math.inf)
_OPTIONAL_GAINS = (1.0, 2.0, 0.0, 4.0)


class LinearHead(PrototypeHead):
    """Prototypes after a learned linear map."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.encoder = ClassEncoder(self.width)

    def initialise(self, images: TrainingImages, validation: Validation) -> None:
        """Also starts the encoder at the within-class whitening that validates best."""
        super().initialise(images, validation)

        def accuracy(whitening: Whitening) -> float:
            self.encoder.whiten(images, whitening)
            return validation.accuracy(self)

        best = Whitening(_SHRINKAGES[0])
        if images.optional_width:
            gains = (dataclasses.replace(best, optional_gain=gain) for gain in _OPTIONAL_GAINS)
            best = max(gains, key=accuracy)
        shrinkages = (dataclasses.replace(best, shrinkage=value) for value in _SHRINKAGES)
        self.encoder.whiten(images, max(shrinkages, key=accuracy))

    def represent(self, embeddings: Tensor) -> Tensor:
        """Eq. 3."""
        return self.encoder(ops.subtract(embeddings, self.centre))

    def anchored_weights(self) -> list[keras.Variable]:
        """The encoder's."""
        return [self.encoder.kernel]

    def penalty(self, drifts: list[Tensor]) -> Tensor:
        """The last term of Eq. 9."""
        return self.settings.l2_weight * sum_of_squares(drifts)
