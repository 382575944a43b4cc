"""`run.json`: the source and recipe that an output folder remembers."""

import dataclasses
import os
import pathlib
from collections.abc import Mapping
from typing import Any, Self

from pipeline.records.config import SourceConfig
from pipeline.sources import DATASETS, find_dataset
from srn_tf import configs
from srn_tf.training.config import TrainConfig
from tfrecords_tools.common import files, formats
from tfrecords_tools.common.errors import UserError

FILE = "run.json"
_FORMAT, _FORMAT_VERSION = "srn-tf pipeline", 1
_FIXED = ("source", "dataset", "image_size", "crop")


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the user asked for, in this run or an earlier one.

    Attributes:
        source: fields of `SourceConfig`.
        recipe: a shipped recipe's name, or a flag file.
        overrides: fields of `TrainConfig` that replace the recipe's.
    """

    source: dict[str, Any]
    recipe: str
    overrides: dict[str, Any]

    @classmethod
    def resolve(
        cls,
        root: pathlib.Path,
        source: Mapping[str, Any],
        recipe: str,
        overrides: Mapping[str, Any],
    ) -> Self:
        """Lays this run's flags over the remembered ones. Naming a recipe drops old overrides."""
        paths = {k: files.absolute(source[k]) for k in ("source", "split_dir") if source.get(k)}
        source = {**source, **paths}
        recipe = os.path.abspath(recipe) if os.path.isfile(recipe) else recipe
        if not (root / FILE).exists():
            source.setdefault("dataset", "folder" if source.get("source") else "glyphs")
            dataset = find_dataset(source["dataset"])
            # A folder has no size of its own, so it takes the one that the recipe was made for.
            suited = [
                d for d in DATASETS.values() if d.recipe == recipe and source["dataset"] == "folder"
            ]
            source["image_size"] = source.get("image_size") or [*suited, dataset][0].image_size
            return cls(vars(SourceConfig(**source)), recipe or dataset.recipe, dict(overrides))
        earlier = formats.read_record(cls, root / FILE, _FORMAT, _FORMAT_VERSION)
        for name in _FIXED:
            if source.get(name, earlier.source[name]) != earlier.source[name]:
                raise UserError(
                    f"{root} belongs to --{name}={earlier.source[name]}, not {source[name]}; "
                    "choose another --output_dir"
                )
        kept = {} if recipe else earlier.overrides
        return cls(earlier.source | source, recipe or earlier.recipe, kept | dict(overrides))

    def save(self, root: pathlib.Path) -> None:
        """Remembers the settings."""
        formats.write_record(self, root / FILE, _FORMAT, _FORMAT_VERSION)

    def source_config(self) -> SourceConfig:
        """The settings of the records."""
        return SourceConfig(**self.source)

    def train_config(self) -> TrainConfig:
        """The recipe. Small classes never stop a pipeline, so its episodes are always ragged."""
        return configs.load_recipe(self.recipe, self.overrides | {"ragged": True})
