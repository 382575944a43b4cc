"""The settings of a training run. A recipe is a flag file of `TrainConfig`'s fields."""

import dataclasses

from srn_tf import tables
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.options import Config, option

_OPTIMIZERS = ("sgd", "adam", "muon")


@dataclasses.dataclass(frozen=True)
class TrainConfig(Config):
    """Everything that gives a run its meaning. Batch sizes are global, over all replicas."""

    backbone: str = option(
        "conv4",
        f"{', '.join(tables.BACKBONES)}; a keras-hub preset or its folder; or a model folder, "
        "whose backbone is the start.",
    )
    head: str = option("srn", "How classes are described and compared.", choices=tables.HEADS)
    basis_size: int = option(32, "N, the number of semantic basis vectors.", minimum=2)
    mirror_average: bool = option(False, "Average each embedding with its mirror image's.")
    seed: int = option(
        0, "Seed of the weights, batches and augmentation.", minimum=0, maximum=2**30
    )

    pretrain_steps: int = option(3000, "Steps of classification pretraining.", minimum=0)
    batch_size: int = option(128, "Images in a pretraining step.", minimum=2)
    pretrain_optimizer: str = option("sgd", "Optimizer of pretraining.", choices=_OPTIMIZERS)
    pretrain_learning_rate: float = option(0.1, "Its peak learning rate.", minimum=0)
    weight_decay: float = option(
        0.005, "Decoupled decay of the backbone, scaled by the learning rate.", minimum=0
    )
    pretrain_pooling: bool = option(
        True, "Pretrain on the mean of the feature map, so that position tells nothing."
    )
    cosine_scale: float = option(
        0.0, "Pretrain with cosine logits of this scale; 0 takes plain products.", minimum=0
    )
    rotation_classes: float = option(
        0.0,
        "Share of pretraining images that get quarter turns, each turn a class of its own.",
        minimum=0,
        maximum=1,
    )

    meta_steps: int = option(1000, "Steps of episodic training.", minimum=0)
    episodes_per_step: int = option(1, "Episodes in a step; each stays on one replica.", minimum=1)
    ways: int = option(5, "Classes in a training episode.", minimum=2)
    shots: int = option(5, "Most support images a class; each gets from 1 to this.", minimum=1)
    queries: int = option(5, "Fewest query images a class.", minimum=1)
    ragged: bool = option(
        False, "Make do with small classes and few classes, instead of refusing them."
    )
    optimizer: str = option("adam", "Optimizer of episodic training.", choices=_OPTIMIZERS)
    learning_rate: float = option(0.001, "Its peak learning rate for the head.", minimum=1e-12)
    fine_tune: bool = option(True, "Train the backbone on episodes too.")
    backbone_learning_rate: float = option(0.001, "Its peak learning rate then.", minimum=1e-12)
    distance_weight: float = option(1.0, "Weight of the Euclidean loss in Eq. 9.", minimum=0)
    relation_weight: float = option(
        0.1, "Weight of the relation loss in Eq. 9; 0 leaves the module out.", minimum=0
    )
    l2_weight: float = option(1e-4, "Weight of the head's L2 term in Eq. 9.", minimum=0)

    flip: bool = option(False, "Mirror half of the training images. Never for characters.")
    shift: float = option(0.1, "Largest shift, as a share of the side.", minimum=0, maximum=1)
    rotate: float = option(0.0, "Largest rotation, in degrees.", minimum=0, maximum=180)
    stretch: float = option(0.0, "Largest zoom and shear, as a share.", minimum=0, maximum=0.45)
    color_jitter: float = option(
        0.0, "Largest change of brightness, contrast and saturation.", minimum=0, maximum=1
    )

    validations: int = option(4, "Validations in each phase; the best one is kept.", minimum=1)
    val_ways: int = option(5, "Classes in a validation episode.", minimum=2)
    val_shots: tuple[int, ...] = option((1, 5), "Shots whose accuracies are averaged.", minimum=1)
    val_episodes: int = option(600, "Validation episodes for each of those.", minimum=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head == "relation" and not self.relation_weight:
            raise UserError("--head=relation needs a --relation_weight above 0")

    @property
    def trains_backbone(self) -> bool:
        """Whether any phase changes the backbone."""
        return bool(self.pretrain_steps or (self.fine_tune and self.meta_steps))


@dataclasses.dataclass(frozen=True)
class RuntimeConfig(Config):
    """How a run is carried out. These may change between a run and its resumption."""

    device: str = option("auto", "`auto` takes every visible GPU.", choices=("auto", "cpu"))
    cpu_replicas: int = option(1, "Logical CPU devices to mirror over.", minimum=1, maximum=64)
    precision: str = option(
        "auto",
        "`auto` takes what the hardware does fastest.",
        choices=("auto", *tables.PRECISIONS),
    )
    xla: str = option(
        "auto", "Compile each replica's pass; `auto` does on GPUs.", choices=("auto", "on", "off")
    )
    checkpoint_seconds: float = option(60.0, "Time between checkpoints.", minimum=0)
