"""Turns an image file into the upright, square RGB pixels that every model sees.

`srn_tf.serving.saved_model.graph_decoding` does the same in the served graph; tests compare them.
"""

import hashlib
import io
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pillow_heif
from PIL import Image

from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.prefetching import map_ahead

MAX_PIXELS = 250_000_000
"""The largest image that is decoded. A 200-megapixel phone photo has 199,756,800."""

ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
"""EXIF orientation -> whether to transpose, then mirror left-right, then mirror top-bottom."""

ORIENTATION_TAG = 0x0112

# Pillow reads more, but some of its plug-ins start other programs (EPS runs Ghostscript).
_FORMATS = ("JPEG", "PNG", "PPM", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000")
_STEPS = (
    Image.Transpose.TRANSPOSE,
    Image.Transpose.FLIP_LEFT_RIGHT,
    Image.Transpose.FLIP_TOP_BOTTOM,
)

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit would refuse 200-megapixel photos.
warnings.filterwarnings("ignore", module=r"PIL\.")  # Odd metadata, and the size checked below.

Box = tuple[int, int, int, int]
ImageLike = files.PathLike | bytes | np.ndarray | Image.Image


class UnreadableImageError(UserError):
    """The message says why an image cannot be used."""


def _upright(image: Image.Image) -> Image.Image:
    try:
        steps = ORIENTATIONS[image.getexif()[ORIENTATION_TAG]]
    except Exception:  # No orientation, or broken metadata: viewers show the pixels as stored.
        return image
    for wanted, step in zip(steps, _STEPS, strict=True):
        image = image.transpose(step) if wanted else image
    return image


def _on_white(image: Image.Image) -> Image.Image:
    """Returns 8-bit RGB or grey, with whatever is transparent shown over white."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to white.
        deep = np.asarray(image)
        grey = deep * 255 if image.mode == "F" else deep >> 8
        grey = np.where(deep == image.info.get("transparency", np.nan), 255, grey)
        return Image.fromarray(grey.clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", rgba.size, "white")
        image.paste(rgba, mask=rgba)
    return image if image.mode in ("RGB", "L") else image.convert("RGB")


def _fit(image: Image.Image, size: int, box: Box | None = None) -> np.ndarray:
    image.load()
    image = _on_white(_upright(image))
    image = image.crop(box) if box else image
    image = image.resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def decode(file: IO[bytes], size: int, box: Box | None = None) -> np.ndarray:
    """Returns uint8 [size, size, 3]: the whole image, or `box` (left, top, right, bottom) of it."""
    try:
        image = Image.open(file, formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if box is None:
            image.draft(None, (size, size))  # JPEG decodes straight to 1/2, 1/4 or 1/8 scale.
        return _fit(image, size, box)
    except Image.DecompressionBombError:
        raise UnreadableImageError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        empty = file.seek(0, os.SEEK_END) == 0
        reason = "empty file" if empty else "not an image in a supported format"
        raise UnreadableImageError(reason) from None
    except Exception as error:  # Decoders raise many kinds of error on damaged input.
        raise UnreadableImageError(f"damaged image: {error}") from error


def load(image: ImageLike, size: int, box: Box | None = None) -> np.ndarray:
    """Like `decode`, for a path, encoded bytes, a Pillow image or a uint8 array."""
    if isinstance(image, np.ndarray):
        channels = image.shape[2:]
        if image.dtype != np.uint8 or image.ndim < 2 or channels not in ((), (1,), (3,), (4,)):
            raise UnreadableImageError("an image array must be uint8 [height, width, 3]")
        image = Image.fromarray(image[..., 0] if channels == (1,) else image)
    if isinstance(image, Image.Image):
        return _fit(image, size, box)
    if isinstance(image, bytes):
        return decode(io.BytesIO(image), size, box)
    path = os.fspath(image)
    try:
        with open(path, "rb") if files.is_local(path) else files.filesystem(path).open(path) as f:
            return decode(f, size, box)
    except OSError as error:
        raise UnreadableImageError(error.strerror or type(error).__name__) from error


def load_each(images: Iterable[ImageLike], size: int) -> Iterator[np.ndarray | str]:
    """Yields each image's pixels, or the reason why it has none, decoding on all cores."""

    def attempt(image: ImageLike) -> np.ndarray | str:
        try:
            return load(image, size)
        except UnreadableImageError as error:
            return str(error)

    return map_ahead(attempt, images, threads=min(os.cpu_count() or 1, 16), ahead=64)


def digest(pixels: np.ndarray) -> int:
    """A signed 64-bit hash that identifies an image by its pixels."""
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8], signed=True)
