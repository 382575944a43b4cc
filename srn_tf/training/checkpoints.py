"""Checkpoints: one atomic, checksummed file each. The newest two are kept."""

import dataclasses
import logging
import pathlib
from typing import Any

import numpy as np

from srn_tf.models.arrays import load_arrays, save_arrays
from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError

_logger = logging.getLogger(__name__)

FOLDER = "checkpoints"
_FORMAT, _FORMAT_VERSION = "srn-tf checkpoint", 1


@dataclasses.dataclass
class Checkpoint:
    """The whole state of a run.

    Every random draw is a function of the seed, the phase and the step, so those three are also
    the data position and the random state.

    Attributes:
        run: the settings and data that give the run its meaning.
        phase: 0 in pretraining, 1 in episodic training.
        step: steps done in that phase.
        seconds: training time so far.
        best_accuracy: the phase's best validation result.
        best: the weights that reached it.
        variables: the trainer's and its optimizer's variables.
    """

    run: dict[str, Any]
    phase: int = 0
    step: int = 0
    seconds: float = 0.0
    best_accuracy: float = -1.0
    best: list[np.ndarray] = dataclasses.field(default_factory=list)
    variables: list[np.ndarray] = dataclasses.field(default_factory=list)

    def begin_phase(self, phase: int) -> None:
        """Moves on to the first step of `phase`."""
        self.phase = phase
        self.step = 0
        self.best_accuracy = -1.0
        self.variables = []


def _existing(model_dir: files.PathLike) -> list[pathlib.Path]:
    return sorted(pathlib.Path(model_dir, FOLDER).glob("phase?-step*.npz"), reverse=True)


def save(model_dir: files.PathLike, checkpoint: Checkpoint) -> None:
    """Adds a checkpoint, and only then removes older ones."""
    path = pathlib.Path(model_dir, FOLDER, f"phase{checkpoint.phase}-step{checkpoint.step:09}.npz")
    path.parent.mkdir(exist_ok=True)
    header = dict(vars(checkpoint))
    arrays = {f"{k}/{i}": a for k in ("best", "variables") for i, a in enumerate(header.pop(k))}
    save_arrays(path, _FORMAT, _FORMAT_VERSION, {"state": header}, **arrays)
    for older in [other for other in _existing(model_dir) if other < path][1:]:
        older.unlink()


def load_newest(model_dir: files.PathLike) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None for a run that has not begun."""
    paths = _existing(model_dir)
    for path in paths:
        try:
            header, arrays = load_arrays(path, _FORMAT, _FORMAT_VERSION)
        except UserError as error:
            if path == paths[-1]:
                raise UserError(f"{error}; delete {path.parent} to start again") from error
            _logger.warning("%s; falling back to the checkpoint before it", error)
            continue
        checkpoint = Checkpoint(**header["state"])
        for key, array in arrays.items():
            getattr(checkpoint, key.partition("/")[0]).append(array)
        return checkpoint
    return None


def remove_all(model_dir: files.PathLike) -> None:
    """Clears the checkpoints of a finished run, and nothing else."""
    for path in _existing(model_dir):
        path.unlink()
    folder = pathlib.Path(model_dir, FOLDER)
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
