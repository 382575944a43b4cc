"""Generated image folders, so that the speed runs need no data."""

import io
import pathlib

import numpy as np
from PIL import Image

_DISTINCT_BYTES = 200 * 2**20


def jpeg(width: int, height: int, seed: int) -> bytes:
    """Smooth shapes with fine detail, which compress about as a photo does."""
    random = np.random.default_rng(seed)

    def layer(cell: int) -> Image.Image:
        cells = random.integers(0, 256, (height // cell + 2, width // cell + 2, 3), np.uint8)
        return Image.fromarray(cells).resize((width, height), Image.Resampling.BILINEAR)

    Image.blend(layer(max(width // 8, 4)), layer(3), 0.2).save(
        file := io.BytesIO(), "JPEG", quality=90
    )
    return file.getvalue()


def class_folders(
    root: pathlib.Path, classes: int, images: int, width: int, height: int
) -> pathlib.Path:
    """Writes `root/<class>/<image>.jpg`, unless it exists. Large sets repeat their images."""
    if not root.exists():
        distinct = min(classes * images, 12_000, max(1, _DISTINCT_BYTES // (3 * width * height)))
        pool = [jpeg(width, height, seed) for seed in range(distinct)]
        for number in range(classes * images):
            folder = root / f"class{number // images:05}"
            if number % images == 0:
                folder.mkdir(parents=True)
            (folder / f"{number:07}.jpg").write_bytes(pool[number % distinct])
    return root
