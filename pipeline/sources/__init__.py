"""One reader per data set. A reader lists images and classes; it decodes nothing."""

import dataclasses
from collections.abc import Callable

from pipeline.sources import (
    cifar,
    cub,
    folder,
    glyphs,
    meta_dataset,
    mini_imagenet,
    omniglot,
    tfds,
    tiered_imagenet,
)
from pipeline.sources.source import Request, Source
from tfrecords_tools.common.errors import UserError


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A kind of source: its reader, its usual image size, and its default recipe."""

    read: Callable[[Request], Source]
    image_size: int
    recipe: str
    needs_source: bool = True


DATASETS = {
    "folder": Dataset(folder.read, 224, "photos"),
    "glyphs": Dataset(glyphs.read, 28, "glyphs_conv4", needs_source=False),
    "omniglot": Dataset(omniglot.read, 28, "omniglot_conv4"),
    "cifar_fs": Dataset(cifar.read_cifar_fs, 32, "cifar_fs_conv4"),
    "fc100": Dataset(cifar.read_fc100, 32, "cifar_fs_conv4"),
    "cub": Dataset(cub.read, 84, "cub_conv4"),
    "mini_imagenet": Dataset(mini_imagenet.read, 84, "mini_imagenet_resnet12"),
    "tiered_imagenet": Dataset(tiered_imagenet.read, 84, "tiered_imagenet_resnet12"),
    "meta_dataset": Dataset(meta_dataset.read, 84, "mini_imagenet_resnet12"),
    "tfds:NAME": Dataset(tfds.read, 224, "photos", needs_source=False),
}


def find_dataset(name: str) -> Dataset:
    """Looks up the value of `--dataset`."""
    key = "tfds:NAME" if name.startswith("tfds:") and name != "tfds:" else name
    if key not in DATASETS:
        raise UserError(f"--dataset={name} is not one of: {', '.join(DATASETS)}")
    return DATASETS[key]
