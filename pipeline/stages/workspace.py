"""The output folder. What is in service is whatever `serving/` holds last; the rest follows it."""

import dataclasses
import pathlib
import shutil
from typing import Any

from pipeline.stages import settings
from srn_tf.models import card
from srn_tf.models.card import ModelCard
from srn_tf.serving import versions
from tfrecords_tools.common import files, formats, outputs
from tfrecords_tools.common.errors import UserError, some

_FORMAT, _FORMAT_VERSION = "srn-tf version", 1
BANK, REPORT = "bank.npz", "report.html"
_OURS = ("model", "serving", "weights", "history", "training", "cache", "examples", BANK, REPORT)


@dataclasses.dataclass(frozen=True)
class Version:
    """What was pushed under one number.

    Attributes:
        inputs: a hash of the images and settings that the pipeline last finished with.
        training: a hash of the training run that it last judged.
        weights: the fingerprint of the weights, and their folder in `weights/`.
        photos: class -> number of photos enrolled.
        recall: class -> recall on photos left out of its descriptor.
        confused: pairs of classes that are often mistaken for each other.
        results: few-shot accuracy on the test classes.
    """

    number: int
    inputs: str
    training: str
    weights: str
    photos: dict[str, int]
    recall: dict[str, float]
    confused: list[list[str]]
    results: list[dict[str, Any]]


class Workspace:
    """Knows where things are in an output folder, and changes what it serves."""

    def __init__(self, folder: str) -> None:
        if not files.is_local(folder):
            raise UserError("--output_dir must be a local or mounted folder")
        self.root = pathlib.Path(folder)
        self.records, self.serving = self.root / "records", self.root / "serving"
        self.training = self.root / "training"
        foreign = [name for name in _OURS if (self.root / name).exists()]
        if foreign and not (self.root / settings.FILE).exists():
            raise UserError(
                f"{folder} holds {some(foreign)}, which pipeline.run did not make and would "
                "overwrite; choose another --output_dir"
            )

    def weights(self, fingerprint: str) -> pathlib.Path:
        """The model folder of some version's weights."""
        return self.root / "weights" / fingerprint

    def history(self, number: int) -> pathlib.Path:
        """The folder of a version's description, class bank and report."""
        return self.root / "history" / str(number)

    def clear_leftovers(self) -> None:
        """Removes what a killed run was staging. Call it under the lock."""
        for folder in self.serving.glob(f"{versions.STAGING_PREFIX}*"):
            outputs.remove_tree(folder)

    def next_number(self) -> int:
        """A number that was never used, even by a version that is gone."""
        used = [*versions.listed(self.root / "history"), *versions.listed(self.serving)]
        return max(used, default=0) + 1

    def record(self, version: Version) -> None:
        """Writes a version's description. This comes before it is published."""
        path = self.history(version.number) / "version.json"
        formats.write_record(version, path, _FORMAT, _FORMAT_VERSION)

    def pushed(self) -> dict[int, Version]:
        """The pipeline's versions that are still in `serving/`, in order."""
        paths = {n: self.history(n) / "version.json" for n in versions.listed(self.serving)}
        return {
            number: formats.read_record(Version, path, _FORMAT, _FORMAT_VERSION)
            for number, path in paths.items()
            if path.exists()
        }

    def served(self) -> Version | None:
        """The last version that the pipeline pushed."""
        return next(reversed(self.pushed().values()), None)

    def is_newest(self, version: Version) -> bool:
        """False if someone has exported a later version into `serving/` by hand."""
        return version.number == max(versions.listed(self.serving))

    def follow(self, version: Version) -> None:
        """Makes `model/`, `bank.npz` and `report.html` those of `version`, even after a crash."""
        model, fresh = self.root / "model", self.root / ".model"
        if not card.is_model_folder(model) or ModelCard.read(model).fingerprint != version.weights:
            outputs.remove_tree(fresh)
            shutil.copytree(self.weights(version.weights), fresh)
            (model / card.FILE).unlink(missing_ok=True)
            outputs.remove_tree(model)
            fresh.rename(model)
        for name in (BANK, REPORT):
            with outputs.replacing(self.root / name) as file:
                file.write((self.history(version.number) / name).read_bytes())

    def republish(self, number: int) -> Version:
        """Serves an earlier version again, under a new number, until the inputs next change."""
        pushed, served = self.pushed(), self.served()
        if served is None or number not in pushed:
            raise UserError(f"{self.serving} has no version {number}; it has: {some(pushed, 20)}")
        version = dataclasses.replace(
            pushed[number],
            number=self.next_number(),
            inputs=served.inputs,
            training=served.training,
        )
        with versions.staging(self.serving) as staged:
            shutil.copytree(self.serving / str(number), staged)
            shutil.copytree(self.history(number), self.history(version.number))
            self.record(version)
            versions.publish(staged, version.number)
        return version

    def prune(self, keep: int) -> None:
        """Deletes all but the newest `keep` versions, and the weights that only those needed."""
        for number in list(self.pushed())[:-keep]:
            with versions.staging(self.serving) as trash:  # The server never sees half of one.
                (self.serving / str(number)).rename(trash)
            for name in (BANK, REPORT):
                (self.history(number) / name).unlink(missing_ok=True)
        needed = {version.weights for version in self.pushed().values()}
        for folder in (self.root / "weights").glob("*"):
            if folder.name not in needed:
                outputs.remove_tree(folder)
