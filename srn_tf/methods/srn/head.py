"""The default head: Chen et al., "Semantic Regularization", section III-D."""

from typing import Any

import keras
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import Start, masked_sum
from srn_tf.methods.linear import LinearHead
from srn_tf.methods.srn.basis import SemanticBasis
from srn_tf.methods.srn.decoder import ClassDecoder
from srn_tf.methods.srn.relation import RelationModule


class SemanticHead(LinearHead):
    """Class encoder, semantic basis, class decoder and both metrics. Untrained, it is ProtoNet⁺."""

    def __init__(
        self, map_shape: tuple[int, int, int], basis_size: int, relation: bool, **kwargs: Any
    ) -> None:
        super().__init__(map_shape, basis_size, relation, **kwargs)
        self.basis = SemanticBasis(basis_size, self.width)
        self.decoder = ClassDecoder(basis_size, self.width)
        self.relation = RelationModule(self.width) if relation else None

    def start_from(self, start: Start) -> None:
        """Also starts the basis at k-means centres."""
        super().start_from(start)
        self.basis.cluster(ops.convert_to_numpy(self.represent(start.embeddings)))

    def anchored_weights(self) -> list[keras.Variable]:
        """The encoder's and the decoder's."""
        return [*super().anchored_weights(), self.decoder.gates]

    def encode(self, embeddings: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """Eq. 3 and 5. A query is decoded too, as a class of one shot."""
        representations = self.represent(embeddings)
        terms = self.decoder.terms(representations, self.basis(representations), self.basis.vectors)
        return terms, self.decoder(terms, shots=1.0)

    def decode(self, codes: Tensor, mask: Tensor, shots: Tensor, training: bool) -> Tensor:
        """Eq. 4 and 6."""
        return self.decoder(masked_sum(codes, mask), shots=shots)
