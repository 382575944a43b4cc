"""Convolution for training, by Winograd's F(4x4, 3x3) where that is faster.

Lavin and Gray (2016), "Fast Algorithms for Convolutional Neural Networks": a 4x4 tile of output
takes 36 multiplications for each pair of channels, not 144. TensorFlow has no such CPU kernel.
"""

import keras
import numpy as np
from keras import ops

from srn_tf.backbones.backbone import Tensor

_POINTS = np.array([0.0, 1.0, -1.0, 2.0, -0.5])


def _evaluation(terms: int) -> np.ndarray:
    """[6, terms]: evaluates a polynomial's coefficients at the five points and at infinity."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OF_INPUT, _OF_KERNEL, _OF_OUTPUT = (
    np.linalg.inv(_evaluation(6)).T,
    _evaluation(3),
    _evaluation(4).T,
)


def _along_a_side(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The transforms of all tiles of a zero-padded side: [6 * tiles, side] in, and back out."""
    tiles = -(-side // 4)
    inward = np.zeros((6, tiles, 4 * tiles + 2), np.float32)
    outward = np.zeros((4 * tiles, 6, tiles), np.float32)
    for tile in range(tiles):
        inward[:, tile, 4 * tile : 4 * tile + 6] = _OF_INPUT
        outward[4 * tile : 4 * tile + 4, :, tile] = _OF_OUTPUT
    return inward[..., 1 : side + 1].reshape(-1, side), outward[:side].reshape(side, -1)


def winograd(images: Tensor, kernel: Tensor) -> Tensor:
    """`ops.conv(images, kernel, 1, "same")` for square images and a 3x3 kernel."""
    side, (inputs, filters) = images.shape[1], kernel.shape[2:]
    inward, outward = _along_a_side(side)
    points = len(inward)
    kernel = ops.matmul(np.kron(_OF_KERNEL, _OF_KERNEL).astype("f"), ops.reshape(kernel, (9, -1)))
    # With height and width in front, every step is one product of large matrices.
    maps = ops.matmul(inward, ops.reshape(ops.transpose(images, (1, 2, 0, 3)), (side, -1)))
    maps = ops.matmul(inward, ops.reshape(maps, (points, side, -1)))
    maps = ops.matmul(
        ops.reshape(maps, (6, points // 6, 6, -1, inputs)),
        ops.reshape(kernel, (6, 1, 6, inputs, filters)),
    )
    maps = ops.matmul(outward, ops.reshape(maps, (points, points, -1)))
    maps = ops.matmul(outward, ops.reshape(maps, (points, -1)))
    return ops.transpose(ops.reshape(maps, (side, side, -1, filters)), (2, 0, 1, 3))


def _on_tensorflow_cpu() -> bool:
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return not tf.config.get_visible_devices("GPU")


def convolve(images: Tensor, kernel: Tensor, stride: int, training: bool) -> Tensor:
    """A convolution with "same" padding."""
    side, channels = images.shape[1], min(kernel.shape[2:])
    # With fewer channels, the transforms wait for memory longer than the products save.
    pays = kernel.shape[0] == 3 and stride == 1 and channels >= max(64, 4 * side)
    exact = keras.backend.standardize_dtype(images.dtype) == "float32"
    if training and pays and exact and _on_tensorflow_cpu():
        return winograd(images, kernel)
    return ops.conv(images, kernel, stride, "same")
