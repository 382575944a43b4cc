"""What a run is asked to do, and the values in which its stages answer."""

import dataclasses
import enum
from collections.abc import Sequence

from pipeline.stages.settings import Settings
from pipeline.stages.workspace import Workspace
from srn_tf.training.config import RuntimeConfig, TrainConfig


class Status(enum.StrEnum):
    """How a run ended."""

    PUSHED = enum.auto()
    UNCHANGED = enum.auto()
    HELD = enum.auto()
    REPUBLISHED = enum.auto()


class Verdict(enum.StrEnum):
    """What became of the weights."""

    BLESSED = enum.auto()
    REFUSED = enum.auto()
    KEPT = enum.auto()
    PRETRAINED = enum.auto()


@dataclasses.dataclass(frozen=True)
class Job:
    """One run's flags, checked.

    Attributes:
        beam: Beam's own options.
        confirmed: whether to push a change that would otherwise be held.
    """

    workspace: Workspace
    settings: Settings
    config: TrainConfig
    runtime: RuntimeConfig
    beam: Sequence[str]
    confirmed: bool

    @property
    def cache_dir(self) -> str:
        """A backbone that is trained keeps its embeddings only until it is trained again."""
        folder = self.workspace.training if self.config.trains_backbone else self.workspace.root
        return str(folder / "cache")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a run did, with what the user should be told."""

    status: Status
    verdict: Verdict = Verdict.KEPT
    notes: Sequence[str] = ()
