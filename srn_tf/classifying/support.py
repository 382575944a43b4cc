"""Finds the images that a user means, without importing TensorFlow."""

import logging
import os
from collections.abc import Iterable

import numpy as np
from PIL import Image

from tfrecords_tools.common import files
from tfrecords_tools.common.errors import some
from tfrecords_tools.images import folders
from tfrecords_tools.images.decoding import ImageLike
from tfrecords_tools.images.labelled import LabelConfig, read_labelled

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


def class_folders(
    source: files.PathLike, config: LabelConfig | None = None
) -> dict[str, list[str]]:
    """Class name -> image paths. Whatever the source holds besides is logged."""
    found = read_labelled(source, config)
    if found.left_out:
        _logger.warning("Left out of %s: %s", source, some(found.left_out))
    return found.classes
