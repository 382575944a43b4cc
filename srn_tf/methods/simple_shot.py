"""Wang et al. (2019), "SimpleShot: Revisiting Nearest-Neighbor Classification"."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from srn_tf.methods.cosine import CosinePrototypes


class SimpleShot(CosinePrototypes):
    """CL2N: centre on other classes' images, normalise, and take the nearest class mean."""

    def candidates(self, validation: np.ndarray) -> Sequence[Self]:
        """It always centres."""
        return [type(self)(validation.mean(axis=0))]
