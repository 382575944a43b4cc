"""Batched augmentation. The host draws a few numbers an image; the device applies them."""

import numpy as np
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.training.config import TrainConfig


def _matrices(*entries: np.ndarray) -> np.ndarray:
    return np.stack(entries, axis=-1).reshape(*entries[0].shape, 2, 2)


def draw(
    config: TrainConfig, size: int, quarter_turns: np.ndarray, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Returns a `warp` [..., 8] and a `colour` [..., 3] for each of `quarter_turns` [...]."""

    def jitter(limit: float, *shape: int) -> np.ndarray:
        return random.uniform(-limit, limit, (*quarter_turns.shape, *shape))

    angle = np.radians(90 * quarter_turns + jitter(config.rotate))
    linear = _matrices(np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle))
    linear = (np.eye(2) + jitter(config.stretch, 2, 2)) @ linear
    if config.flip:  # Mirroring the source, not the result, keeps a turned image in its class.
        linear[..., 0, :] *= np.where(jitter(1) < 0, -1, 1)[..., None]
    centre = np.full(2, (size - 1) / 2)
    reach = round(config.shift * size)
    offset = centre - linear @ centre + random.integers(-reach, reach + 1, (*angle.shape, 2))
    affine = np.concatenate([linear, offset[..., None]], axis=-1).reshape(*angle.shape, 6)
    return {
        "warp": np.concatenate([affine, np.zeros((*angle.shape, 2))], axis=-1).astype(np.float32),
        "colour": (1 + jitter(config.color_jitter, 3)).astype(np.float32),
    }


def _sources(warp: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The column and the row [images, size²] that each pixel is taken from."""
    rows, columns = np.indices((size, size), np.float32).reshape(2, -1)
    across = warp[:, 0:1] * columns + warp[:, 1:2] * rows + warp[:, 2:3]
    down = warp[:, 3:4] * columns + warp[:, 4:5] * rows + warp[:, 5:6]
    return ops.clip(across, 0, size - 1), ops.clip(down, 0, size - 1)


def _pixels_at(images: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """[images, size², 3] at whole coordinates.

    A GPU cannot gather uint8 and leaves int32 arithmetic to the host, so neither is used.
    """
    count, size = images.shape[:2]
    starts = np.arange(count, dtype=np.int64)[:, None] * size**2
    places = starts + ops.cast(down * size + across, "int64")
    return ops.take(ops.reshape(images, (-1, 3)), places, axis=0)


def _interpolated(images: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """The bilinear `affine_transform`, from operations that XLA has."""

    def along_a_row(row: Tensor) -> Tensor:
        left = _pixels_at(images, ops.floor(across), row)
        right = _pixels_at(images, ops.ceil(across), row)
        return left + (right - left) * (across - ops.floor(across))[..., None]

    above = along_a_row(ops.floor(down))
    below = along_a_row(ops.ceil(down))
    return above + (below - above) * (down - ops.floor(down))[..., None]


def _warped(config: TrainConfig, images: Tensor, warp: Tensor, xla: bool) -> Tensor:
    off_the_grid = config.rotate or config.stretch
    if off_the_grid and not xla:
        return ops.image.affine_transform(images, warp, fill_mode="nearest")
    across, down = _sources(warp, images.shape[1])
    if off_the_grid:
        return ops.reshape(_interpolated(images, across, down), images.shape)
    return ops.reshape(_pixels_at(images, ops.round(across), ops.round(down)), images.shape)


def _recoloured(images: Tensor, colour: Tensor) -> Tensor:
    count = images.shape[0]
    brightness, contrast, saturation = ops.split(ops.reshape(colour, (-1, 1, 3)), 3, axis=-1)
    mixing = saturation * np.eye(3, dtype=np.float32) + (1 - saturation) / 3
    mixed = ops.matmul(ops.reshape(images, (count, -1, 3)), mixing * contrast * brightness)
    mean = ops.mean(ops.reshape(images, (count, -1)), axis=1, keepdims=True)
    lift = mean * ((1 - contrast) * brightness)[:, 0]
    return ops.reshape(ops.clip(ops.reshape(mixed, (count, -1)) + lift, 0, 255), images.shape)


def apply(
    config: TrainConfig, pixels: Tensor, warp: Tensor, colour: Tensor, xla: bool = False
) -> Tensor:
    """Maps uint8 [..., size, size, 3] to float32 [images, size, size, 3], from 0 to 255."""
    images = ops.reshape(ops.cast(pixels, "float32"), (-1, *pixels.shape[-3:]))
    images = _warped(config, images, ops.reshape(warp, (-1, 8)), xla)
    return _recoloured(images, colour) if config.color_jitter else images
