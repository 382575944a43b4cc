"""What the stages of one run hand on to each other."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pipeline.stages.settings import Settings
from pipeline.stages.statistics import Photos
from pipeline.stages.workspace import BANK, Version, Workspace
from srn_tf.classifying.bank import Bank
from srn_tf.training.config import RuntimeConfig, TrainConfig
from srn_tf.training.plan import Plan, run_meaning
from tfrecords_tools.common import formats
from tfrecords_tools.records import Records, Split

if TYPE_CHECKING:
    from srn_tf.classifying.classifier import Classifier
    from srn_tf.models.folder import Model


@dataclasses.dataclass
class Run:
    """The fields after `notes` are set by the stages, in order.

    Attributes:
        served: the version that was in service when the run began.
        status: `unchanged`, `held` or `pushed`. Setting it ends the run.
        verdict: what became of the weights: `blessed`, `refused`, `kept` or `pretrained`.
        photos: class -> the digests of the photos to enrol.
        plan: the training run that is due, if one is.
        candidate: its result, unless it diverged.
        model: the weights to serve.
        test: the test classes, if there are some that those weights never trained on.
        version: the version to push.
    """

    workspace: Workspace
    settings: Settings
    config: TrainConfig
    runtime: RuntimeConfig
    beam: Sequence[str]
    confirmed: bool
    served: Version | None = None
    status: str = ""
    verdict: str = "kept"
    notes: list[str] = dataclasses.field(default_factory=list)
    records: Records = dataclasses.field(init=False)
    photos: Photos = dataclasses.field(init=False)
    plan: Plan | None = None
    candidate: "Model | None" = None
    model: "Model" = dataclasses.field(init=False)
    test: Split | None = None
    classifier: "Classifier" = dataclasses.field(init=False)
    version: Version = dataclasses.field(init=False)

    @functools.cached_property
    def served_photos(self) -> dict[str, set[int]]:
        """Class -> the digests of the photos that it is being served from."""
        if not self.served:
            return {}
        return Bank.load(self.workspace.history(self.served.number) / BANK).digests()

    @property
    def cache_dir(self) -> str:
        """A backbone that is trained keeps its embeddings only until it is trained again."""
        folder = self.workspace.training if self.config.trains_backbone else self.workspace.root
        return str(folder / "cache")

    @functools.cached_property
    def training_key(self) -> str:
        """A hash of everything that training depends on."""
        return formats.fingerprint(run_meaning(self.config, self.records))

    @functools.cached_property
    def inputs_key(self) -> str:
        """A hash of everything that a version depends on."""
        return formats.fingerprint(
            [self.training_key, [s.fingerprint for s in self.records.splits()]]
        )
