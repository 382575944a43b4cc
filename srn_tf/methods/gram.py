"""The Gram matrix of a support set, for linear classifiers that are fitted in their dual form."""

import numpy as np

from srn_tf.methods.arrays import products

_POWER_ITERATIONS = 8


class Gram:
    """XXᵀ for codes X [episodes, images, width]. It is formed only if it is smaller than X."""

    def __init__(self, codes: np.ndarray) -> None:
        self._codes = codes
        self._matrix = products(codes, codes) if codes.shape[1] <= codes.shape[2] else None

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """The logits [episodes, ways, images] of the weights `coefficients` @ X."""
        if self._matrix is None:
            return products(coefficients @ self._codes, self._codes)
        return coefficients @ self._matrix

    def largest_eigenvalue(self) -> np.ndarray:
        """[episodes, 1, 1], with a margin. It bounds the step of gradient descent."""
        episodes, images, _ = self._codes.shape
        start = np.random.default_rng(0).random(images, np.float32)
        direction = np.broadcast_to(start, (episodes, 1, images))
        for _ in range(_POWER_ITERATIONS):
            direction = self.times(direction)
            length = np.linalg.norm(direction, axis=-1, keepdims=True) + 1e-12
            direction = direction / length
        return np.asarray(1.2 * length)
