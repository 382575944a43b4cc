"""Embedding with Keras: in training, on GPUs, in mixed precision, and for what will not convert."""

import numpy as np
import tensorflow as tf

from srn_tf.models.network import SemanticRegularizationNetwork
from srn_tf.runtimes.runtime import Runtime
from tfrecords_tools.common.prefetching import map_ahead

_PIXELS_PER_BATCH = 200_000
"""Small batches stay in a processor's cache, which makes them the fastest."""
_BATCHES_PER_CALL = 8


def keras_runtime(network: SemanticRegularizationNetwork, precision: str = "float32") -> Runtime:
    """In the network's own precision, it follows the weights as they are trained."""
    computing = network.in_precision(precision)
    compute = tf.function(computing.embed_blocks, [network.pixel_spec], autograph=False)
    size = network.spec.image_size
    batch_size = max(4, _PIXELS_PER_BATCH // size**2)
    if tf.config.get_visible_devices("GPU"):
        batch_size *= 8

    def embed(pixels: np.ndarray) -> np.ndarray:
        if len(pixels) == 1 and network.backbone.convolves:
            # With AVX2, oneDNN convolves one image over 50 times more slowly than two.
            return embed(pixels[[0, 0]])[:1]
        batches = np.array_split(pixels, -(-len(pixels) // batch_size))
        # A second batch in flight uses the cores that the first leaves idle between its kernels.
        return np.concatenate(list(map_ahead(compute, batches, threads=2, ahead=2)))

    return Runtime(
        embed,
        network.backbone.width,
        size,
        network.embedding_fingerprint(),
        precision,
        network.backbone.feature_blocks,
        _BATCHES_PER_CALL * batch_size,
    )
