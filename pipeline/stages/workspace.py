"""The output folder. What is in service is whatever `serving/` holds last; the rest follows it."""

import dataclasses
import filecmp
import pathlib
import shutil
from typing import Any

from pipeline.stages import settings
from srn_tf.classifying.bank import Bank
from srn_tf.models import card
from srn_tf.models.lazy import LazyModel
from srn_tf.serving import versions
from srn_tf.serving.versions import CURRENT_BANK, CURRENT_MODEL
from tfrecords_tools.common import files, formats, outputs
from tfrecords_tools.common.errors import UserError, some

_FORMAT, _FORMAT_VERSION = "srn-tf version", 2
REPORT = "report.html"
_FOLDERS = (CURRENT_MODEL, "serving", "weights", "history", "training", "cache", "examples")
_OURS = (*_FOLDERS, CURRENT_BANK, REPORT)


@dataclasses.dataclass(frozen=True)
class Version:
    """What was pushed under one number.

    Attributes:
        inputs: a hash of the images and settings that the pipeline last finished with.
        training: a hash of the training run that it last judged.
        weights: the fingerprint of the weights, and their folder in `weights/`.
        photos: class -> number of photos enrolled.
        recall: class -> recall in cross-validation.
        confused: pairs of classes that are often mistaken for each other.
        results: few-shot accuracy on the test classes.
        holdout: the classifier's accuracy on the holdout, if there is one.
        cross_validation: the same on its own photos, if any can be held out.
    """

    number: int
    inputs: str
    training: str
    weights: str
    photos: dict[str, int]
    recall: dict[str, float]
    confused: list[list[str]]
    results: list[dict[str, Any]]
    holdout: dict[str, Any] | None = None
    cross_validation: dict[str, Any] | None = None


class Workspace:
    """Knows where things are in an output folder, and changes what it serves."""

    def __init__(self, folder: str) -> None:
        if not files.is_local(folder):
            raise UserError("--output_dir must be a local or mounted folder")
        self.root = pathlib.Path(folder)
        self.records = self.root / "records"
        self.serving = self.root / "serving"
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

    def bank(self, number: int) -> pathlib.Path:
        """A version's class bank."""
        return self.history(number) / CURRENT_BANK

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

    def photos_of(self, version: Version | None) -> dict[str, set[int]]:
        """Class -> the digests of the photos that it is served from, as far as they are known."""
        if version is None:
            return {}
        try:
            return Bank.load(self.bank(version.number)).digests()
        except UserError:
            return {name: set() for name in version.photos}

    def is_sound(self, version: Version) -> bool:
        """Whether `version` is whole, and no later one was exported into `serving/` by hand."""
        try:
            Bank.load(self.bank(version.number))
            _ = LazyModel.open(str(self.weights(version.weights))).summary
        except (UserError, OSError):
            return False
        is_newest = version.number == max(versions.listed(self.serving))
        return is_newest and versions.is_whole(self.serving / str(version.number))

    def serves(self, version: Version, weights: str, bank: Bank) -> bool:
        """Whether `version` is soundly serving the classifier of these weights and this bank."""

        def contents(of: Bank) -> tuple[Any, ...]:
            return of.fingerprint, of.digests(), set(of.unlabelled), of.method, of.operating_point

        if version.weights != weights or not self.is_sound(version):
            return False
        return contents(Bank.load(self.bank(version.number))) == contents(bank)

    def follow(self, version: Version) -> None:
        """Makes `model/`, `bank.npz` and `report.html` those of `version`, even after a crash.

        The bank comes after the model, since `srn_tf.serve` takes a new bank for a new version.
        """
        model = self.root / CURRENT_MODEL
        weights = self.weights(version.weights)
        _, differing, missing = filecmp.cmpfiles(
            weights, model, (card.FILE, card.WEIGHTS, card.DATA)
        )
        if differing or missing:
            fresh = self.root / ".model"
            outputs.remove_tree(fresh)
            shutil.copytree(weights, fresh)
            (model / card.FILE).unlink(missing_ok=True)
            outputs.remove_tree(model)
            fresh.rename(model)
        for name in (CURRENT_BANK, REPORT):
            source, target = self.history(version.number) / name, self.root / name
            if not (target.exists() and source.read_bytes() == target.read_bytes()):
                with outputs.replacing(target) as file:
                    file.write(source.read_bytes())

    def prune(self, keep: int) -> None:
        """Deletes all but the newest `keep` versions, and the weights that only those needed.

        The newest version that is whole always stays.
        """
        numbers = list(self.pushed())
        whole = (n for n in reversed(numbers) if versions.is_whole(self.serving / str(n)))
        for number in sorted(set(numbers[:-keep]) - {next(whole, None)}):
            with versions.staging(self.serving) as trash:  # The server never sees half of one.
                (self.serving / str(number)).rename(trash)
            for name in (CURRENT_BANK, REPORT):
                (self.history(number) / name).unlink(missing_ok=True)
        needed = {version.weights for version in self.pushed().values()}
        for folder in (self.root / "weights").glob("*"):
            if folder.name not in needed:
                outputs.remove_tree(folder)
