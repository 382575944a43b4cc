"""Augmented views, which show a class of few photos how its later ones may differ."""

import math

import numpy as np
from PIL import Image

VIEWS = 3
ENOUGH_PHOTOS = 5
"""A class of this many gains too little from views to be worth embedding them."""

_SMALLEST_CROP = 0.6
_LARGEST_TURN = math.radians(17)
_LARGEST_LIGHT_CHANGE = 0.3


def views_of(pixels: np.ndarray, digest: int) -> np.ndarray:
    """[VIEWS, size, size, 3], the same for the same pixels. Mirroring would change signs."""
    random = np.random.default_rng(digest % 2**64)
    size = len(pixels)
    margin = size // 2
    padded = Image.fromarray(np.pad(pixels, [(margin, margin), (margin, margin), (0, 0)], "edge"))
    views = []
    for _ in range(VIEWS):
        crop = random.uniform(_SMALLEST_CROP, 1)
        angle = random.uniform(-_LARGEST_TURN, _LARGEST_TURN)
        cosine, sine = math.cos(angle), math.sin(angle)
        linear = crop * np.array([[cosine, -sine], [sine, cosine]])
        centre = margin + size / 2 * (1 + random.uniform(-1, 1, 2) * max(1 - crop, 0.1))
        affine = np.column_stack([linear, centre - linear @ np.full(2, size / 2)]).ravel().tolist()
        view = padded.transform(
            (size, size), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
        )
        light = 1 + random.uniform(-_LARGEST_LIGHT_CHANGE, _LARGEST_LIGHT_CHANGE)
        views.append(np.minimum(np.asarray(view) * np.float32(light), 255).astype(np.uint8))
    return np.stack(views)
