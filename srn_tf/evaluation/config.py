"""The settings of an evaluation."""

import dataclasses

from srn_tf import tables
from tfrecords_tools.common.options import Config, option
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec
from tfrecords_tools.manifest import SPLITS
from tfrecords_tools.records import Split

REPORT_EPISODES = 1000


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

    def samplers(self, split: Split) -> list[EpisodeSampler]:
        """One for each pair of ways and shots. Refuses a split that is too small for any."""
        return [
            EpisodeSampler(
                split, EpisodeSpec(ways, shots, self.queries, ragged=self.ragged), self.seed
            )
            for ways in self.ways
            for shots in self.shots
        ]


@dataclasses.dataclass(frozen=True)
class MethodConfig(Config):
    """How to classify."""

    one_view: bool = option(False, "Turn the model's mirror averaging off.")
    baseline: str = option(
        "",
        "Replace the model's head with this method, tuned on the validation classes.",
        choices=("", *tables.BASELINES),
    )
