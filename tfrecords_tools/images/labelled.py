"""Labelled images, wherever a command or `Classifier` is given some."""

import dataclasses
import os
import posixpath

from tfrecords_tools.common import files
from tfrecords_tools.common.options import Config, option
from tfrecords_tools.images import folders, layouts


@dataclasses.dataclass(frozen=True)
class LabelConfig(Config):
    """How to read the labels, where the source leaves that open."""

    class_depth: int = option(
        0,
        "Merge folders below this depth: with 1, sku/front and sku/back are the class sku. "
        "0 makes every folder of images a class.",
        minimum=0,
    )


@dataclasses.dataclass(frozen=True)
class LabelledImages:
    """What a source holds.

    Attributes:
        classes: class name -> the paths of its images.
        left_out: what was passed over, each with its reason.
    """

    classes: dict[str, list[str]]
    left_out: list[str]


def read_labelled(source: files.PathLike, config: LabelConfig | None = None) -> LabelledImages:
    """Lists the images of each class, named as `pipeline.build_records` names them."""
    root = os.fspath(source)
    tree = folders.scan(root)
    layout = layouts.read_layout(root, tree, (config or LabelConfig()).class_depth)
    classes = {
        name: [posixpath.join(root, *at, f.name) for at in layout.folders[key] for f in tree[at]]
        for key, name in folders.unique_names(layout.folders).items()
    }
    return LabelledImages(classes, layout.left_out)
