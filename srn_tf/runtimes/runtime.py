"""The seam between whatever computes embeddings and everything that uses them."""

import dataclasses
import os
from collections.abc import Callable

import numpy as np

from srn_tf.methods.method import Block

KERAS_PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
"""The dtype policies that a backbone computes under."""
PRECISIONS = (*KERAS_PRECISIONS, "int8")


@dataclasses.dataclass(frozen=True)
class Runtime:
    """A backbone, ready to run. It may be called from several threads.

    Attributes:
        embed: maps uint8 [images, size, size, 3] to float32 features: all `blocks`, side by side.
        width: the length of the embedding, with which the features start.
        fingerprint: a hash of the backbone's weights, its settings and its preprocessing.
        batch_size: how many images keep it busy.
    """

    embed: Callable[[np.ndarray], np.ndarray]
    width: int
    image_size: int
    fingerprint: str
    precision: str
    blocks: tuple[Block, ...]
    batch_size: int


def cache_folder() -> str:
    """Where converted networks are kept: beside the Hugging Face cache."""
    from huggingface_hub import constants

    return os.path.join(constants.HF_ASSETS_CACHE, "srn-tf")
