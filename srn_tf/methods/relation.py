"""RelationNet⁺: Sung et al. (2018), "Learning to Compare", on class means."""

from typing import Any

from srn_tf.methods.prototype import PrototypeHead
from srn_tf.methods.srn.relation import RelationModule


class RelationHead(PrototypeHead):
    """Scores by the relation module alone."""

    uses_distance = corrects_shots = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.relation = RelationModule(self.width)
