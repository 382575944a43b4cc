"""The shipped recipes. `python -m srn_tf.configs` prints their paths."""

import os
import pathlib
from collections.abc import Mapping
from typing import Any

from srn_tf.training.config import TrainConfig, TrainFlags
from tfrecords_tools.common import cli
from tfrecords_tools.common.errors import UserError


def recipes() -> dict[str, pathlib.Path]:
    """Name -> flag file."""
    return {path.stem: path for path in sorted(pathlib.Path(__file__).parent.glob("*.flags"))}


def load_recipe(recipe: str, overrides: Mapping[str, Any]) -> TrainConfig:
    """The settings of a shipped recipe or flag file, or else the defaults, with `overrides`."""
    path = recipes().get(recipe, recipe)
    if recipe and not os.path.isfile(path):
        raise UserError(f"--recipe={recipe} is neither a file nor one of: {', '.join(recipes())}")
    given = cli.Arguments([f"--flagfile={path}"], [TrainFlags]).given if recipe else {}
    return TrainConfig.of_flags(given | dict(overrides))
