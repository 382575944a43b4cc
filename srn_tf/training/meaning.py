"""What gives a run its meaning: its settings, its data, and the weights that it starts from."""

import hashlib
import json
import os
import pathlib
from collections.abc import Mapping
from typing import Any

from srn_tf.models import card
from srn_tf.models.card import ModelCard
from srn_tf.training.config import TrainConfig
from tfrecords_tools.common import formats
from tfrecords_tools.records import Records

_STARTING_POINTS = ("backbone", "teacher")
_PRESET_SUFFIXES = (".json", ".safetensors", ".h5")


def _as_stored(values: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(values)))


def _defaults(config: TrainConfig) -> dict[str, Any]:
    flags = [*config.flags(), *config.head_settings.flags()]
    return _as_stored({flag.name: flag.default for flag in flags})


def _contents(folder: str) -> str:
    """A hash of a model folder, or of a preset's folder."""
    if card.is_model_folder(folder):
        stored = ModelCard.read(folder)
        return formats.fingerprint([stored.fingerprint, stored.network["settings"]])
    hashes = []
    for path in sorted(pathlib.Path(folder).iterdir()):
        if path.suffix in _PRESET_SUFFIXES:
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return formats.fingerprint(hashes)


def run_meaning(config: TrainConfig, records: Records) -> dict[str, Any]:
    """What a resumed run must share with the run that it continues."""
    meaning = _as_stored(config.flag_values())
    meaning["records"] = formats.fingerprint([records[s].fingerprint for s in ("train", "val")])
    for name in _STARTING_POINTS:
        if os.path.isdir(meaning[name]):
            meaning[f"{name} weights"] = _contents(meaning[name])
    return meaning


def run_key(config: TrainConfig, meaning: Mapping[str, Any]) -> str:
    """A hash of `meaning`. It leaves defaults out, so that a new flag does not change it."""
    defaults = _defaults(config)
    return formats.fingerprint({k: v for k, v in meaning.items() if v != defaults.get(k)})


def differences(
    config: TrainConfig, meaning: Mapping[str, Any], earlier: Mapping[str, Any]
) -> list[str]:
    """How an `earlier` run differs. A flag that it did not know stood at its default."""
    defaults = _defaults(config)
    completed = dict(meaning) | defaults | dict(earlier)
    return [
        f"--{name}={completed[name]}, not {value}" if name in defaults else f"other {name}"
        for name, value in meaning.items()
        if completed[name] != value
    ]
