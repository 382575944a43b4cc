"""The settings of the shipped heads, apart from their code so that `--help` needs no TensorFlow."""

import dataclasses

from tfrecords_tools.common.options import Config, option


@dataclasses.dataclass(frozen=True)
class PenaltySettings(Config):
    """Of a head whose only setting is its L2 term."""

    l2_weight: float = option(1e-4, "Weight of the head's L2 term (Eq. 9).", minimum=0)


@dataclasses.dataclass(frozen=True)
class PaperSettings(PenaltySettings):
    """Of `srn_paper`.

    Attributes:
        relation_mix: how much of the relation logits inference adds to the distance logits.
            Validation classes choose it, so it is no flag.
    """

    basis_size: int = option(32, "srn: N, the number of semantic basis vectors.", minimum=2)
    distance_weight: float = option(1.0, "srn: weight of the Euclidean loss in Eq. 9.", minimum=0)
    relation_weight: float = option(
        0.1, "srn: weight of the relation loss in Eq. 9; 0 leaves the module out.", minimum=0
    )
    relation_mix: float = 0.0


@dataclasses.dataclass(frozen=True)
class SemanticSettings(PaperSettings):
    """Of `srn`."""

    require_clear_gain: bool = option(
        True, "srn: go back to prototypes unless the gain is clear over the validation classes."
    )


@dataclasses.dataclass(frozen=True)
class Dn4Settings(Config):
    """Of `dn4`."""

    neighbours: int = option(1, "dn4: support cells that each query cell is matched to.", minimum=1)


@dataclasses.dataclass(frozen=True)
class LeoSettings(PenaltySettings):
    """Of `leo`."""

    latent_size: int = option(64, "leo: length of a class's latent code.", minimum=1)
    kl_weight: float = option(1e-3, "leo: weight of the codes' KL divergence.", minimum=0)


@dataclasses.dataclass(frozen=True)
class InnerLoopSettings(Config):
    """Of `reptile`."""

    inner_steps: int = option(5, "maml, reptile: gradient steps on a support set.", minimum=1)
    inner_learning_rate: float = option(0.01, "maml, reptile: their size.", minimum=0)
    query_statistics: bool = option(
        False,
        "maml, reptile: normalise by each batch's statistics, the queries' too, as the papers "
        "do. Results are then marked transductive.",
    )


@dataclasses.dataclass(frozen=True)
class MamlSettings(InnerLoopSettings):
    """Of `maml`."""

    first_order: bool = option(False, "maml: leave the second derivatives out.")
