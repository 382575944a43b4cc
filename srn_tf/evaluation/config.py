"""The settings of an evaluation."""

import dataclasses

from srn_tf import registry
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.options import Config, option
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec
from tfrecords_tools.manifest import SPLITS
from tfrecords_tools.protocols import DirichletSampler, MetaDatasetSampler
from tfrecords_tools.records import Split

REPORT_EPISODES = 1000
BASELINES = ("cosine", "matching", "baseline++", "ridge")


@dataclasses.dataclass(frozen=True)
class EpisodeConfig(Config):
    """Which episodes to measure on."""

    split: str = option("test", "The classes to use.", choices=SPLITS)
    ways: tuple[int, ...] = option((5,), "Classes in an episode.", minimum=2, maximum=1000)
    shots: tuple[int, ...] = option((1, 5), "Support images a class.", minimum=1, maximum=1000)
    queries: int = option(15, "Query images a class.", minimum=1, maximum=1000)
    episodes: int = option(10_000, "Episodes for each figure.", minimum=2, maximum=1_000_000)
    seed: int = option(0, "Seed of the episodes.", minimum=0)
    ragged: bool = option(
        False, "Make do with small classes and few classes, instead of refusing them."
    )
    query_balance: str = option(
        "equal",
        "`dirichlet` shares an episode's queries unequally among its classes.",
        choices=("equal", "dirichlet"),
    )
    protocol: str = option(
        "fixed",
        "`meta_dataset` draws the ways, shots and queries of each episode as Meta-Dataset does.",
        choices=("fixed", "meta_dataset"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.protocol == "meta_dataset" and self.query_balance != "equal":
            raise UserError("--protocol=meta_dataset sets its own queries; drop --query_balance")

    def samplers(self, split: Split) -> list[EpisodeSampler | MetaDatasetSampler]:
        """One for each pair of ways and shots that differs. Refuses a split that is too small."""
        if self.protocol == "meta_dataset":
            return [MetaDatasetSampler(split, self.seed)]
        kind = DirichletSampler if self.query_balance == "dirichlet" else EpisodeSampler
        by_shape: dict[tuple[int, ...], EpisodeSampler] = {}
        for ways in self.ways:
            for shots in self.shots:
                spec = EpisodeSpec(ways, shots, self.queries, ragged=self.ragged)
                sampler = kind(split, spec, self.seed)
                by_shape.setdefault((sampler.spec.ways, *sampler.shots_used()), sampler)
        return list(by_shape.values())


@dataclasses.dataclass(frozen=True)
class MethodConfig(Config):
    """How to classify."""

    one_view: bool = option(False, "Turn the model's mirror averaging off.")
    method: str = option(
        "",
        "Replace the model's head with a method that needs no training. In episodes, it is tuned "
        "on the validation classes. docs/methods.md lists them.",
    )
    baseline: str = option("", "The same as --method, for these four.", choices=BASELINES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method and self.method not in registry.METHODS:
            raise UserError(f"--method={self.method} is not one of: {', '.join(registry.METHODS)}")
        if self.method and self.baseline:
            raise UserError("pass --method or --baseline, not both")

    @property
    def name(self) -> str:
        """The method that replaces the head, if one does."""
        return self.method or self.baseline
