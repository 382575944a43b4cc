"""`run.json`: the source, the recipe and the flags that an output folder remembers."""

import dataclasses
import os
import pathlib
from collections.abc import Mapping
from typing import Any, Self

from pipeline.records.config import SourceConfig
from pipeline.sources import DATASETS, find_dataset
from srn_tf import configs, flags
from srn_tf.classifying.calibration import OperatingPoint
from srn_tf.training.config import TrainConfig
from tfrecords_tools.common import files, formats
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.options import option

FILE = "run.json"
_FORMAT, _FORMAT_VERSION = "srn-tf pipeline", 2
_FIXED = ("source", "dataset", "image_size", "crop")
_PATHS = ("source", "split_dir", "image_dir", "holdout_dir", "unlabelled_dir")


@dataclasses.dataclass(frozen=True)
class ServingConfig(OperatingPoint):
    """How the classifier that is served is fitted and tested."""

    holdout_dir: str = option("", flags.HOLDOUT_DIR.help)
    unlabelled_dir: str = option("", flags.UNLABELLED_DIR.help)
    enroll_test: bool = option(
        False, "Enrol a test folder that shares its classes with train; else it is the holdout."
    )


def _with_absolute_paths(given: Mapping[str, Any]) -> dict[str, Any]:
    return {k: files.absolute(v) if k in _PATHS and v else v for k, v in given.items()}


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the user asked for, in this run or an earlier one.

    Attributes:
        source: fields of `SourceConfig`.
        recipe: a shipped recipe's name, or a flag file.
        overrides: training flags that replace the recipe's.
        serving: fields of `ServingConfig`.
    """

    source: dict[str, Any]
    recipe: str
    overrides: dict[str, Any]
    serving: dict[str, Any] = dataclasses.field(default_factory=dict)

    def _first(self) -> Self:
        """With what a new output folder takes for granted."""
        source = dict(self.source)
        source.setdefault("dataset", "folder" if source.get("source") else "glyphs")
        dataset = find_dataset(source["dataset"])
        # A folder has no size of its own, so it takes the one that the recipe was made for.
        is_folder = source["dataset"] == "folder"
        suited = [d for d in DATASETS.values() if is_folder and d.recipe == self.recipe]
        source["image_size"] = source.get("image_size") or [*suited, dataset][0].image_size
        recipe = self.recipe or dataset.recipe
        return dataclasses.replace(self, source=vars(SourceConfig(**source)), recipe=recipe)

    def resolve(self, root: pathlib.Path, has_served: bool) -> Self:
        """Lays these flags over the remembered ones. Naming a recipe drops old overrides."""
        given = type(self)(
            _with_absolute_paths(self.source),
            os.path.abspath(self.recipe) if os.path.isfile(self.recipe) else self.recipe,
            self.overrides,
            _with_absolute_paths(self.serving),
        )
        if not (root / FILE).exists():
            return given._first()
        earlier = formats.read_record(type(self), root / FILE, _FORMAT, _FORMAT_VERSION)
        changed = [n for n in _FIXED if given.source.get(n, earlier.source[n]) != earlier.source[n]]
        if {"source", "dataset"} & set(changed) and not has_served:
            return given._first()
        if changed and has_served:
            name = changed[0]
            raise UserError(
                f"{root} belongs to --{name}={earlier.source[name]}, not {given.source[name]}; "
                "choose another --output_dir"
            )
        return type(self)(
            earlier.source | given.source,
            given.recipe or earlier.recipe,
            ({} if given.recipe else earlier.overrides) | given.overrides,
            earlier.serving | given.serving,
        )

    def save(self, root: pathlib.Path) -> None:
        """Remembers the settings."""
        formats.write_record(self, root / FILE, _FORMAT, _FORMAT_VERSION)

    def source_config(self) -> SourceConfig:
        """The settings of the records."""
        return SourceConfig(**self.source)

    def serving_config(self) -> ServingConfig:
        """The settings of the classifier."""
        return ServingConfig(**self.serving)

    def train_config(self) -> TrainConfig:
        """The recipe. Small classes never stop a pipeline, so its episodes are always ragged."""
        return configs.load_recipe(self.recipe, self.overrides | {"ragged": True})
