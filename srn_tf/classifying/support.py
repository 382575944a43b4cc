"""Finds the images that a user means, without importing TensorFlow."""

import logging
import os
import posixpath
from collections.abc import Iterable

import numpy as np
from PIL import Image

from tfrecords_tools import files, folders, layouts
from tfrecords_tools.errors import some
from tfrecords_tools.images import ImageLike

_logger = logging.getLogger(__name__)

Images = ImageLike | Iterable[ImageLike]
"""One image or many. An image is a path, encoded bytes, a Pillow image or a uint8 array, and a
folder stands for all the images under it."""


def expand(images: Images) -> list[ImageLike]:
    """Lists the images one by one. A path that does not exist is refused."""
    if isinstance(images, str | os.PathLike):
        return list(folders.image_paths(images))
    if isinstance(images, bytes | Image.Image) or (
        isinstance(images, np.ndarray) and images.ndim < 4
    ):
        return [images]
    return [image for item in images for image in expand(item)]


def class_folders(support_dir: files.PathLike, class_depth: int = 0) -> dict[str, list[str]]:
    """Class name -> image paths, named as `pipeline.build_records` names them."""
    root = os.fspath(support_dir)
    tree = folders.scan(root)
    layout = layouts.read_layout(root, tree, class_depth)
    if layout.left_out:
        _logger.warning("Left out of %s: %s", root, some(layout.left_out))
    return {
        name: [posixpath.join(root, *at, f.name) for at in layout.folders[key] for f in tree[at]]
        for key, name in folders.unique_names(layout.folders).items()
    }
