"""A model that is loaded, and TensorFlow with it, only when something needs its Keras layers."""

import contextlib
import dataclasses
import functools
import os
import pathlib
from typing import TYPE_CHECKING, Self

import numpy as np

from srn_tf import registry
from srn_tf.methods.method import Block
from srn_tf.models import card as cards
from srn_tf.models.card import ModelCard
from srn_tf.runtimes import startup
from srn_tf.runtimes.runtime import cache_folder
from tfrecords_tools.common import formats
from tfrecords_tools.common.errors import UserError

if TYPE_CHECKING:
    from srn_tf.models.folder import Model

_FORMAT, _FORMAT_VERSION = "srn-tf model summary", 1


def converted_preset_folder(preset: str, size: int) -> pathlib.Path:
    """Where a downloaded preset is kept as a model folder."""
    return pathlib.Path(cache_folder(), formats.fingerprint([preset, size, cards.FORMAT_VERSION]))


@dataclasses.dataclass(frozen=True)
class Summary:
    """What only a model's Keras layers can tell; see `Runtime` and `DescriptorHead`."""

    embedding_fingerprint: str
    width: int
    blocks: tuple[Block, ...]
    compares_codes: bool

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", tuple(Block(*block) for block in self.blocks))


class LazyModel:
    """A model folder, or a model that is in memory already."""

    def __init__(self, card: ModelCard, folder: str = "", model: "Model | None" = None) -> None:
        self.card = card
        self._folder = folder
        self._model = model

    @classmethod
    def of(cls, model: "Model") -> Self:
        """Wraps a loaded model."""
        return cls(model.card, model=model)

    @classmethod
    def open(cls, model_dir: str = "") -> Self:
        """The model in `model_dir`; without one, the default pretrained backbone, untrained."""
        if model_dir:
            return cls(ModelCard.read(model_dir), model_dir)
        default = (registry.DEFAULT_PRESET, registry.PHOTO_SIZE)
        folder = str(converted_preset_folder(*default))
        with contextlib.suppress(UserError):
            converted = cls.open(folder)
            _ = converted.summary  # A damaged conversion is made again.
            return converted
        startup.import_tensorflow()
        from srn_tf.models import presets

        model = presets.starting_model(*default)
        return cls(model.card, folder if cards.is_model_folder(folder) else "", model)

    def load(self) -> "Model":
        """The model itself."""
        if self._model is None:
            startup.import_tensorflow()
            from srn_tf.models.folder import Model

            self._model = Model.load(self._folder)
        return self._model

    def validation(self) -> dict[str, np.ndarray]:
        """See `Model`."""
        if self._model is not None:
            return self._model.validation
        _, validation = cards.read_data(self._folder)
        return validation

    def _summarise(self) -> Summary:
        network = self.load().network
        return Summary(
            network.embedding_fingerprint(),
            network.backbone.width,
            network.backbone.feature_blocks,
            getattr(network.head, "compares_codes", False),
        )

    @functools.cached_property
    def summary(self) -> Summary:
        """Kept in the cache for as long as the folder's files stay as they are."""
        if not self._folder:
            return self._summarise()
        paths = [os.path.join(self._folder, name) for name in (cards.WEIGHTS, cards.DATA)]
        states = [os.stat(path) for path in paths if os.path.exists(path)]
        stamps = [(state.st_size, state.st_mtime_ns) for state in states]
        key = formats.fingerprint([self.card.network, self.card.fingerprint, stamps])
        path = pathlib.Path(cache_folder(), "summaries", f"{key}.json")
        with contextlib.suppress(OSError, UserError):
            return formats.read_record(Summary, path, _FORMAT, _FORMAT_VERSION)
        summary = self._summarise()
        with contextlib.suppress(OSError):  # A read-only cache costs only time.
            path.parent.mkdir(parents=True, exist_ok=True)
            formats.write_record(summary, path, _FORMAT, _FORMAT_VERSION)
        return summary
