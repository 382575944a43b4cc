"""The metric module of section III-D4: the Euclidean distance and the relation module together."""

import dataclasses
from typing import Any

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.descriptor_head import DescriptorHead
from srn_tf.methods.head import Validation, sum_of_squares

_RELATION_MIXES = (0.0, 0.1, 0.3, 1.0)
_RELATION_COST = 0.002
"""The accuracy that the relation module must add, to be worth its time at inference."""


class BothMetricsHead(DescriptorHead):
    """What `srn` and `srn_paper` share. A subclass sets `relation`, or leaves it None."""

    relation: Any = None

    def compare(self, descriptors: Tensor, queries: Tensor) -> Tensor:
        """Eq. 7, and as much of Eq. 8 as validation chose."""
        logits = super().compare(descriptors, queries)
        if mix := self.settings.relation_mix:
            logits += mix * self.relation(queries, self.vectors(descriptors))
        return logits

    def metrics_in_training(
        self, descriptors: Tensor, queries: Tensor
    ) -> list[tuple[float, Tensor]]:
        """Eq. 7 and 8, with their weights in Eq. 9."""
        distance = self.distance_logits(descriptors, queries, self.shot_variance)
        metrics = [(self.settings.distance_weight, distance)]
        if self.relation is not None:
            relation = self.relation(queries, self.vectors(descriptors), training=True)
            metrics.append((self.settings.relation_weight, relation))
        return metrics

    def penalty(self, drifts: list[Tensor]) -> Tensor:
        """The last term of Eq. 9. Encoder and decoder are measured from where they started."""
        relation = [] if self.relation is None else self.relation.trainable_weights
        return self.settings.l2_weight * sum_of_squares([*drifts, *relation])

    def set_relation_mix(self, mix: float) -> None:
        """Sets the weight of the relation logits at inference."""
        self.settings = dataclasses.replace(self.settings, relation_mix=mix)

    def finish(self, validation: Validation) -> None:
        """Also chooses the relation logits' weight."""
        super().finish(validation)

        def worth(mix: float) -> float:
            self.set_relation_mix(mix)
            return validation.accuracy(self) - (_RELATION_COST if mix else 0)

        if self.relation is not None:
            self.set_relation_mix(max(_RELATION_MIXES, key=worth))
