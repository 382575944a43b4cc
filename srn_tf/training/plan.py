"""Everything about a run that can be checked before TensorFlow is even imported."""

import os
import re
from typing import Any

from srn_tf import registry
from srn_tf.models import card
from srn_tf.models.card import ModelCard
from srn_tf.training import checkpoints, meaning
from srn_tf.training.checkpoints import Checkpoint
from srn_tf.training.config import TrainConfig
from tfrecords_tools.common import files, outputs
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec
from tfrecords_tools.records import Records

_VALIDATION_QUERIES = 15
_PRESET = re.compile(r"\w+://.+|(dino|vit|deit|resnet_|vgg_|\w+net\d*_)\w+")


def _names_weights(name: str) -> bool:
    return os.path.isdir(name) or bool(_PRESET.fullmatch(name))


def check_starting_points(config: TrainConfig) -> None:
    """Refuses a misspelt `--backbone` or `--teacher` without asking any hub about it."""
    preset = f"a keras-hub preset such as {registry.DEFAULT_PRESET}"
    if not (_names_weights(config.backbone) or config.backbone in registry.BACKBONES):
        raise UserError(
            f"--backbone={config.backbone} is not one of {', '.join(registry.BACKBONES)}, "
            f"nor a folder, nor {preset}"
        )
    if config.teacher and not _names_weights(config.teacher):
        raise UserError(f"--teacher={config.teacher} is neither a model folder nor {preset}")
    if config.teacher and not config.pretrain_steps:
        raise UserError("--teacher needs --pretrain_steps above 0")
    if config.needs_teacher and not config.teacher:
        raise UserError("this recipe needs --teacher, the folder of a trained model")


class Plan:
    """A run that is fit to start.

    Attributes:
        episodes: draws the training episodes.
        validation: draws the validation episodes, for each of `val_shots`.
        checkpoint: where the run stands; at step 0 with no weights if it has not begun.
        finished: whether `model_dir` already holds this run's model.
    """

    def __init__(self, config: TrainConfig, records: Records, model_dir: files.PathLike) -> None:
        check_starting_points(config)
        self.config = config
        self.records = records
        self.model_dir = os.fspath(model_dir)
        if not files.is_local(self.model_dir):
            raise UserError("--model_dir must be a local or mounted folder")
        val = records.distinct("val")
        ragged = config.ragged
        spec = EpisodeSpec(config.ways, config.shots, config.queries, True, ragged)
        self.episodes = EpisodeSampler(records["train"], spec, config.seed)
        self.validation = []
        for shots in config.val_shots:
            # Validation asks no more of a class than training does, and uses more if it can.
            spare = int(val.counts.min(initial=2**30)) - shots
            queries = _VALIDATION_QUERIES if ragged else min(_VALIDATION_QUERIES, spare)
            spec = EpisodeSpec(config.val_ways, shots, max(queries, config.queries), False, ragged)
            self.validation.append(EpisodeSampler(val, spec, seed=0))
        if card.is_model_folder(config.backbone):
            records.require_size(ModelCard.read(config.backbone).image_size)

        self.checkpoint = Checkpoint(meaning.run_meaning(config, records))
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
        if changes := meaning.differences(self.config, self.checkpoint.run, earlier):
            raise UserError(
                f"{self.model_dir} holds {what}, made with {some(changes)}; repeat its command "
                "or choose another --model_dir"
            )

    def write_flags(self) -> None:
        """Saves the resolved flags, which replay the run when passed to `--flagfile`."""
        lines = [f"--records_dir={self.records.folder}", *self.config.flag_lines(), ""]
        with outputs.replacing(os.path.join(self.model_dir, "train.flags")) as file:
            file.write(os.fsencode("\n".join(lines)))
