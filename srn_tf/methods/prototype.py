"""ProtoNet⁺: Snell et al. (2017), "Prototypical Networks", on centred unit embeddings."""

from typing import Any

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import Head, Start, unit


class PrototypeHead(Head):
    """A class is the mean of its images (Eq. 1)."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.centre = self.add_weight(shape=(self.width,), initializer="zeros", trainable=False)

    def start_from(self, start: Start) -> None:
        """Centres on the training mean."""
        self.centre.assign(start.embeddings.mean(axis=0))

    def represent(self, embeddings: Tensor) -> Tensor:
        """Maps [..., width] to the unit vectors that are averaged and compared."""
        return unit(embeddings - self.centre)

    def encode(self, embeddings: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """Support images and queries are coded alike."""
        representations = self.represent(embeddings)
        return representations, representations
