"""Finds the images that a user means."""

import logging
import os
from collections.abc import Iterable

import numpy as np
from PIL import Image

from tfrecords_tools.common import files
from tfrecords_tools.common.errors import some
from tfrecords_tools.images import folders
from tfrecords_tools.images.decoding import ImageLike, LazyImage
from tfrecords_tools.images.labelled import LabelConfig, LabelledImages, read_labelled

_logger = logging.getLogger(__name__)

Images = ImageLike | Iterable[ImageLike]
"""One image or many. An image is a path, encoded bytes, a Pillow image or a uint8 array, and a
folder stands for all the images under it."""


def expand(images: Images, must_exist: bool = True) -> list[ImageLike]:
    """Lists the images one by one."""
    if isinstance(images, str | os.PathLike):
        path = os.path.expanduser(images)
        return list(folders.image_paths(path)) if must_exist or files.exists(path) else [path]
    if isinstance(images, bytes | Image.Image | LazyImage):
        return [images]
    if isinstance(images, np.ndarray) and images.ndim < 4:
        return [images]
    return [image for item in images for image in expand(item, must_exist)]


def as_images(found: LabelledImages) -> dict[str, Images]:
    """Class name -> images. One that a table lists may be missing, and is then skipped."""
    return {name: list(map(LazyImage, paths)) for name, paths in found.paths().items()}


def labelled(
    source: files.PathLike, config: LabelConfig | None = None, exclude: Iterable[str] = ()
) -> dict[str, Images]:
    """Class name -> images, from a folder or a table. Whatever else it holds is logged."""
    found = read_labelled(source, config, [files.absolute(path) for path in exclude if path])
    if found.left_out:
        _logger.warning("Left out of %s: %s", source, some(found.left_out, 10))
    return as_images(found)
