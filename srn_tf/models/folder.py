"""A trained model and its folder, which can be moved, needs no records, and holds no code."""

import dataclasses
import os
from typing import Any, Self

import numpy as np

from srn_tf.models import card
from srn_tf.models.arrays import save_arrays
from srn_tf.models.card import ModelCard
from srn_tf.models.network import NetworkSpec, SemanticRegularizationNetwork
from tfrecords_tools.common import files, outputs
from tfrecords_tools.common.errors import UserError


def _no_images() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclasses.dataclass
class Model:
    """A network with what is known about it.

    Attributes:
        trained_digests: [images] hashes of the images that it or its backbone trained on.
        validation: class id -> embeddings [images, width] of some validation classes, in file
            order. They stand in for new classes in calibration.
    """

    network: SemanticRegularizationNetwork
    card: ModelCard
    trained_digests: np.ndarray = dataclasses.field(default_factory=_no_images)
    validation: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, network: SemanticRegularizationNetwork, **facts: Any) -> Self:
        """Wraps a network; `facts` are fields of its card."""
        spec = dataclasses.asdict(network.spec)
        return cls(network, ModelCard(spec, network.fingerprint(), **facts))

    def with_head(self, **changes: Any) -> Self:
        """This model's backbone, shared, under a new and untrained head."""
        changes.setdefault("head_settings", {})
        spec = dataclasses.replace(self.network.spec, **changes)
        model = self.of(
            SemanticRegularizationNetwork(spec, self.network.backbone),
            outside_weights=self.card.outside_weights,
            trained_classes=self.card.trained_classes,
        )
        model.trained_digests = self.trained_digests
        return model

    def save(self, folder: files.PathLike) -> None:
        """Writes the model's three files, the card last."""
        outputs.make_folder(os.fspath(folder))
        path = os.path.join(folder, card.WEIGHTS)
        self.network.save_weights(path)
        with open(path, "rb+") as file:
            os.fsync(file.fileno())
        save_arrays(
            os.path.join(folder, card.DATA),
            card.FORMAT,
            card.FORMAT_VERSION,
            {"validation_classes": list(self.validation)},
            trained_digests=self.trained_digests,
            **{f"validation_{n}": e for n, e in enumerate(self.validation.values())},
        )
        self.card.write(folder)

    @classmethod
    def load(cls, folder: files.PathLike) -> Self:
        """Reads a model."""
        stored = ModelCard.read(folder)
        try:
            network = SemanticRegularizationNetwork(NetworkSpec(**stored.network))
            network.load_weights(os.path.join(folder, card.WEIGHTS))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"{folder} is damaged: {str(error).splitlines()[0]}") from error
        if network.fingerprint() != stored.fingerprint:
            raise UserError(f"{folder} is damaged: its weights do not match its {card.FILE}")
        return cls(network, stored, *card.read_data(folder))
