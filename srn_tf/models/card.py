"""`model.json`: what a model folder holds. Reading it needs no TensorFlow."""

import dataclasses
import os
from typing import Any, Self

import numpy as np

from srn_tf.models.arrays import load_arrays
from tfrecords_tools.common import files, formats
from tfrecords_tools.common.errors import UserError

FILE, WEIGHTS, DATA = "model.json", "network.weights.h5", "data.npz"
FORMAT, FORMAT_VERSION = "srn-tf model", 2


def is_model_folder(folder: files.PathLike) -> bool:
    """Whether `folder` holds a finished model."""
    return os.path.isfile(os.path.join(folder, FILE))


def read_data(folder: files.PathLike) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The `trained_digests` and the `validation` embeddings of the model in `folder`."""
    header, arrays = load_arrays(os.path.join(folder, DATA), FORMAT, FORMAT_VERSION)
    names = header["validation_classes"]
    return arrays["trained_digests"], {
        name: arrays[f"validation_{n}"] for n, name in enumerate(names)
    }


def _from_version_1(network: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept the SRN's settings beside the network's, whatever the head."""
    upgraded = dict(network)
    settings = {name: upgraded.pop(name) for name in ("basis_size", "relation_mix")}
    if not upgraded.pop("relation"):
        settings["relation_weight"] = 0.0
    return upgraded | {"head_settings": settings}


@dataclasses.dataclass(frozen=True)
class ModelCard:
    """Describes a model. It is written last, so its presence means that the folder is whole.

    Attributes:
        network: the fields of its `NetworkSpec`.
        fingerprint: a hash of its weights.
        outside_weights: the preset that its backbone started from, if any.
        trained_classes: qualified ids of the classes that it or its starting backbone trained on.
        run: the settings and data of the run that made it.
        validation_accuracy: the figure by which its checkpoint was chosen.
        training_seconds: how long that run took.
    """

    network: dict[str, Any]
    fingerprint: str
    outside_weights: str = ""
    trained_classes: list[str] = dataclasses.field(default_factory=list)
    run: dict[str, Any] = dataclasses.field(default_factory=dict)
    validation_accuracy: float | None = None
    training_seconds: float = 0.0

    @classmethod
    def read(cls, folder: files.PathLike) -> Self:
        """Reads the card of the model in `folder`."""
        if not is_model_folder(folder):
            reason = f"it has no {FILE}" if os.path.exists(folder) else "it does not exist"
            if os.path.isdir(os.path.join(folder, "checkpoints")):
                reason = "its training has not finished; run the same srn_tf.train again"
            raise UserError(f"{folder} is not a model folder: {reason}")
        card = formats.read_record(cls, os.path.join(folder, FILE), FORMAT, FORMAT_VERSION)
        if "relation_mix" in card.network:
            return dataclasses.replace(card, network=_from_version_1(card.network))
        return card

    @property
    def image_size(self) -> int:
        """The side of the images that the network takes."""
        return int(self.network["image_size"])

    @property
    def is_trained(self) -> bool:
        """Whether a run has set its head's weights."""
        return self.validation_accuracy is not None

    def write(self, folder: files.PathLike) -> None:
        """Replaces the card in `folder` in one step."""
        formats.write_record(self, os.path.join(folder, FILE), FORMAT, FORMAT_VERSION)
