"""What is kept of one photo."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Photo(NamedTuple):
    """A photo in a bank.

    Attributes:
        features: [width] what the runtime made of it.
        path: where it was; empty if it was not given as a file.
        thumbnail: for finding near-copies. A bank of format version 1 has none.
        views: [views, width] the features of its augmented views, if it has needed any.
        is_copy: whether it is a near-copy of another photo of its class, which stands for both.
    """

    features: np.ndarray
    path: str = ""
    thumbnail: np.ndarray | None = None
    views: np.ndarray | None = None
    is_copy: bool = False


Photos = Mapping[int, Photo]
"""By the digest of their pixels."""


def originals(photos: Photos) -> list[Photo]:
    """The photos that count, in an order that does not depend on how they were enrolled."""
    return [photos[digest] for digest in sorted(photos) if not photos[digest].is_copy]
