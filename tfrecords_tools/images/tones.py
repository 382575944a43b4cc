"""Brings any depth and any transparency to 8-bit grey or RGB, without losing what is visible."""

import math
import sys
from typing import IO

import numpy as np
from PIL import Image

from tfrecords_tools.images.opening import open_image

FEWEST_LEVELS = 16
"""A deep image that would span fewer 8-bit levels is stretched instead."""
UNFILLED = 64
"""A 16-bit image whose high bytes stay below this has 14 bits or fewer."""
LIGHT = 224
LIGHT_SHARE = 0.9
"""Artwork is shown over black if this share of it is at least `LIGHT` in every channel."""

_NATIVE_ORDER = "L" if sys.byteorder == "little" else "B"
_OTHER_ORDER = {"B": "L", "L": "B"}


def _to_eight_bits(deep: np.ndarray) -> np.ndarray:
    """Cameras store 8, 10, 12 or 14 bits in wider types, so the largest value sets the depth.

    Floats up to 1 are shares of white. Negative or narrow ranges are stretched.
    """
    finite = deep[np.isfinite(deep)] if deep.dtype.kind == "f" else deep
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    bits = max(8, 2 * math.ceil(math.log2(math.floor(max(high, 0)) + 1) / 2))
    scale = 255.0 if deep.dtype.kind == "f" and high <= 1 else 2.0 ** (8 - bits)
    offset = 0.0
    if high > low and (low < 0 or (high - low) * scale < FEWEST_LEVELS):
        offset = low
        scale = 255 / (high - low)
    return np.nan_to_num((deep - np.float64(offset)) * scale).clip(0, 255).astype(np.uint8)


def _low_byte_mode(raw_mode: str) -> str:
    if raw_mode == "LA;16B":
        return "ARGB"  # The second of its four bytes is then red.
    order = _NATIVE_ORDER if raw_mode.endswith("N") else raw_mode[-1]
    return raw_mode[:-1] + _OTHER_ORDER[order]


def _raw_mode(tile: Image.Image) -> str:
    arguments = tile.args  # type: ignore[attr-defined]
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def load_deep_colour(image: Image.Image, file: IO[bytes]) -> None:
    """Loads `image`, in place.

    Pillow keeps only the high bytes of 16-bit colour. If those show little, the file is read again
    as if its byte order were the other, which gives the low ones.
    """
    tiles = list(getattr(image, "tile", ()))
    image.load()
    if not (tiles and image.mode in ("RGB", "RGBA") and _raw_mode(tiles[0])[-4:-1] == ";16"):
        return
    pixels = np.array(image)
    high = pixels[..., :3]
    if high.max() >= UNFILLED and np.ptp(high) >= FEWEST_LEVELS:
        return
    again = open_image(file)
    swapped = []
    for tile in tiles:
        mode = _low_byte_mode(_raw_mode(tile))
        swapped.append(
            tile._replace(args=mode if isinstance(tile.args, str) else (mode, *tile.args[1:]))
        )
    again.tile = swapped  # type: ignore[attr-defined]
    low = np.asarray(again)[..., : 1 if _raw_mode(tiles[0]).startswith("LA") else 3]
    pixels[..., :3] = _to_eight_bits(high.astype(np.uint16) << 8 | low)
    image.paste(Image.fromarray(pixels))


def _background(rgba: Image.Image) -> str:
    pixels = np.asarray(rgba)
    alpha = pixels[..., 3]
    light = (pixels[..., 0] >= LIGHT) & (pixels[..., 1] >= LIGHT) & (pixels[..., 2] >= LIGHT)
    return "black" if alpha.sum(where=light) > LIGHT_SHARE * alpha.sum() else "white"


def flattened(image: Image.Image) -> Image.Image:
    """8-bit RGB or grey. What is transparent becomes white, or black behind white artwork."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to white.
        deep = np.asarray(image)
        key = image.info.get("transparency")
        image = Image.fromarray(_to_eight_bits(deep))
        if key is not None:
            image.putalpha(Image.fromarray(np.uint8(255) * (deep != key)))
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", rgba.size, _background(rgba))
        image.paste(rgba, mask=rgba)
    return image if image.mode in ("RGB", "L") else image.convert("RGB")
