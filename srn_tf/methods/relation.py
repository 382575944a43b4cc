"""RelationNet⁺: Sung et al. (2018), "Learning to Compare", on class means."""

from typing import Any

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import sum_of_squares
from srn_tf.methods.prototype import PrototypeHead
from srn_tf.methods.srn.relation import RelationModule


class RelationHead(PrototypeHead):
    """Scores by the relation module alone."""

    uses_distance = False
    corrects_shots = False
    compares_codes = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.relation = RelationModule(self.width)

    def compare(self, descriptors: Tensor, queries: Tensor) -> Tensor:
        """Eq. 8."""
        return self.relation(queries, self.vectors(descriptors))

    def metrics_in_training(
        self, descriptors: Tensor, queries: Tensor
    ) -> list[tuple[float, Tensor]]:
        """Eq. 8 alone."""
        return [(1.0, self.compare(descriptors, queries))]

    def penalty(self, drifts: list[Tensor]) -> Tensor:
        """An L2 term on the module."""
        return self.settings.l2_weight * sum_of_squares(self.relation.trainable_weights)
