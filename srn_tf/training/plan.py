"""Everything about a run that can be checked before TensorFlow is even imported."""

import json
import os
import re
from typing import Any

from srn_tf import tables
from srn_tf.models import card
from srn_tf.models.card import ModelCard
from srn_tf.training import checkpoints
from srn_tf.training.checkpoints import Checkpoint
from srn_tf.training.config import TrainConfig
from tfrecords_tools.common import files, formats, outputs
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec
from tfrecords_tools.records import Records

_VALIDATION_QUERIES = 15
_PRESET = re.compile(r"\w+://.+|(dino|vit|deit|resnet_|vgg_|\w+net\d*_)\w+")


def check_backbone(name: str) -> None:
    """Refuses a misspelt `--backbone` without asking any hub about it."""
    if not (name in tables.BACKBONES or os.path.isdir(name) or _PRESET.fullmatch(name)):
        raise UserError(
            f"--backbone={name} is not one of {', '.join(tables.BACKBONES)}, nor a folder, "
            f"nor a keras-hub preset such as {tables.DEFAULT_PRESET}"
        )


def run_meaning(config: TrainConfig, records: Records) -> dict[str, Any]:
    """What a resumed run must share with the run that it continues."""
    data = formats.fingerprint([records["train"].fingerprint, records["val"].fingerprint])
    return dict(json.loads(json.dumps(vars(config)))) | {"records": data}


class Plan:
    """A run that is fit to start.

    Attributes:
        episodes: draws the training episodes.
        validation: draws the validation episodes, for each of `val_shots`.
        checkpoint: where the run stands; at step 0 with no weights if it has not begun.
        finished: whether `model_dir` already holds this run's model.
    """

    def __init__(self, config: TrainConfig, records: Records, model_dir: files.PathLike) -> None:
        check_backbone(config.backbone)
        self.config, self.records, self.model_dir = config, records, os.fspath(model_dir)
        if not files.is_local(self.model_dir):
            raise UserError("--model_dir must be a local or mounted folder")
        train, val, ragged = records["train"], records["val"], config.ragged
        spec = EpisodeSpec(config.ways, config.shots, config.queries, True, ragged)
        self.episodes = EpisodeSampler(train, spec, config.seed)
        self.validation = []
        for shots in config.val_shots:
            # Validation asks no more of a class than training does, and uses more if it can.
            spare = int(val.counts.min(initial=2**30)) - shots
            queries = _VALIDATION_QUERIES if ragged else min(_VALIDATION_QUERIES, spare)
            spec = EpisodeSpec(config.val_ways, shots, max(queries, config.queries), False, ragged)
            self.validation.append(EpisodeSampler(val, spec, seed=0))
        if card.is_model_folder(config.backbone):
            records.require_size(ModelCard.read(config.backbone).network["image_size"])

        self.checkpoint = Checkpoint(run_meaning(config, records))
        self.finished = card.is_model_folder(model_dir)
        if self.finished:
            self._require_same(ModelCard.read(model_dir).run, "a finished model")
        elif saved := checkpoints.load_newest(model_dir):
            self._require_same(saved.run, "an unfinished run")
            self.checkpoint = saved
        else:
            for name in (card.WEIGHTS, card.DATA):
                if os.path.exists(os.path.join(model_dir, name)):
                    raise UserError(f"training would overwrite {name} in {model_dir}")
        if not self.finished:
            outputs.make_folder(self.model_dir)

    def _require_same(self, earlier: dict[str, Any], what: str) -> None:
        changes = [
            "other records" if name == "records" else f"--{name}={earlier.get(name)}, not {value}"
            for name, value in self.checkpoint.run.items()
            if earlier.get(name) != value
        ]
        if changes:
            raise UserError(
                f"{self.model_dir} holds {what}, made with {some(changes)}; repeat its command "
                "or choose another --model_dir"
            )

    def write_flags(self) -> None:
        """Saves the resolved flags, which replay the run when passed to `--flagfile`."""
        lines = [f"--records_dir={self.records.folder}", *self.config.flag_lines(), ""]
        with outputs.replacing(os.path.join(self.model_dir, "train.flags")) as file:
            file.write(os.fsencode("\n".join(lines)))
