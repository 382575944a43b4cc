"""Starts a model from a backbone's name, a keras-hub preset, or another model folder."""

import contextlib
import functools
import inspect
import json
import logging
import os
import pathlib
import tempfile
from typing import Any

import numpy as np

from srn_tf import registry
from srn_tf.backbones.dinov2 import Dinov2
from srn_tf.backbones.hub import has_class_token
from srn_tf.models import card
from srn_tf.models.folder import Model
from srn_tf.models.lazy import converted_preset_folder
from srn_tf.models.network import NetworkSpec, SemanticRegularizationNetwork
from tfrecords_tools.common import outputs
from tfrecords_tools.common.errors import UserError

_logger = logging.getLogger(__name__)

REVISIONS = {registry.DEFAULT_PRESET: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
"""Class banks are tied to the weights, so the default backbone must not change under them."""


def _first_line(error: Exception) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0]


def _unavailable(preset: str, error: Exception) -> UserError:
    return UserError(
        f"cannot download the pretrained backbone {preset} ({_first_line(error)}). "
        "With no network and no cached weights: run once with a network; or copy the weights' "
        "folder here and pass it as --backbone; or use a trained --model_dir; or train from "
        "scratch with pipeline.run --recipe=cifar_fs_conv4 --image_size=32"
    )


def _download(preset: str) -> str:
    """Turns an `hf://` preset into a local folder, asking the network only if it must."""
    if not preset.startswith("hf://"):
        return preset
    import huggingface_hub

    patterns = ["*.json", "*.safetensors", "*.weights.h5"]
    fetch = functools.partial(
        huggingface_hub.snapshot_download,
        preset.removeprefix("hf://"),
        revision=REVISIONS.get(preset),
        allow_patterns=patterns,
    )
    with contextlib.suppress(OSError):
        folder = fetch(local_files_only=True)
        if any(name.endswith((".safetensors", ".h5")) for name in os.listdir(folder)):
            return str(folder)
    _logger.info("Downloading %s", preset)
    try:
        return str(fetch())
    except huggingface_hub.errors.RepositoryNotFoundError as error:
        raise UserError(f"{preset} does not exist, or needs a token") from error
    except Exception as error:  # The hub's client has errors of its own.
        raise _unavailable(preset, error) from error


def _pixel_statistics(preset: str) -> dict[str, list[float]]:
    """The mean and deviation that the preset standardises by; ImageNet's, if it names none."""
    import keras_hub

    mean, deviation, converter = Dinov2.pixel_mean, Dinov2.pixel_deviation, None
    with contextlib.suppress(FileNotFoundError):
        converter = keras_hub.layers.ImageConverter.from_preset(preset)
    if (path := pathlib.Path(preset, "preprocessor_config.json")).is_file():
        stored = json.loads(path.read_text(encoding="utf-8"))
        mean, deviation = stored.get("image_mean", mean), stored.get("image_std", deviation)
    elif converter:
        scale = np.broadcast_to(1.0 if converter.scale is None else converter.scale, 3)
        offset = np.broadcast_to(0.0 if converter.offset is None else converter.offset, 3)
        mean, deviation = (-offset / scale / 255).tolist(), (1 / scale / 255).tolist()
    return {"pixel_mean": list(mean), "pixel_deviation": list(deviation)}


def load_hub_backbone(preset: str, size: int) -> tuple[Any, str]:
    """Returns keras-hub's own backbone for `size` px, and where it was loaded from."""
    import keras_hub

    source = _download(preset)
    shape = (size, size, 3)
    try:
        return keras_hub.models.Backbone.from_preset(source, image_shape=shape), source
    except Exception as error:  # Each of its converters has errors of its own.
        reason = _first_line(error)
        raise UserError(f"keras-hub cannot load {preset} for {size} px images: {reason}") from error


def _convert(preset: str, size: int) -> Model:
    hub, source = load_hub_backbone(preset, size)
    if settings := Dinov2.settings_for(hub):
        network = SemanticRegularizationNetwork(NetworkSpec("dinov2", size, settings))
        network.backbone.copy(hub)
    else:
        accepted = inspect.signature(type(hub).__init__).parameters.keys() - {"dtype"}
        config = {name: value for name, value in hub.get_config().items() if name in accepted}
        settings = {"class_name": type(hub).__name__, "config": config} | _pixel_statistics(source)
        settings["class_token"] = has_class_token(hub)
        network = SemanticRegularizationNetwork(NetworkSpec("keras_hub", size, settings))
        network.backbone.network.set_weights(hub.get_weights())
    name = os.path.basename(os.path.abspath(preset)) if os.path.isdir(preset) else preset
    return Model.of(network, outside_weights=name)


def _pretrained(preset: str, size: int) -> Model:
    """A downloaded preset is converted once, and kept beside the Hugging Face cache."""
    if os.path.isdir(preset):
        return _convert(preset, size)
    cached = converted_preset_folder(preset, size)
    with contextlib.suppress(UserError):
        return Model.load(cached)
    model = _convert(preset, size)
    with contextlib.suppress(OSError):  # A read-only cache costs only time.
        outputs.remove_tree(cached)
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
            model.save(f"{scratch}/model")
            os.rename(f"{scratch}/model", cached)
    return model


def starting_model(backbone: str, size: int) -> Model:
    """The model that `--backbone` stands for. Unless it is a model folder, its head is plain."""
    if backbone in registry.BACKBONES:
        return Model.of(SemanticRegularizationNetwork(NetworkSpec(backbone, size)))
    return Model.load(backbone) if card.is_model_folder(backbone) else _pretrained(backbone, size)
