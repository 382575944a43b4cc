"""Few-shot methods that need only embeddings.

Each maps unit support vectors [episodes, ways, shots, width], their mask and unit queries
[episodes, n, width] to logits [episodes, n, ways]. `strength` is its one setting.
"""

import functools

import numpy as np
import tensorflow as tf
from keras import ops

from srn_tf import tables
from srn_tf.backbones.backbone import Tensor
from srn_tf.evaluation.accuracy import Method
from srn_tf.methods.head import ABSENT, masked_sum, unit

STRENGTHS = (0.1, 0.3, 1.0, 3.0, 10.0)


def _products(left: Tensor, right: Tensor) -> Tensor:
    return ops.einsum("emd,end->emn", left, right)


def _flattened(support: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the support [episodes, ways * shots, width] and one-hot labels, zero if masked."""
    count, ways, shots, width = support.shape
    labels = ops.repeat(ops.eye(ways), shots, axis=0) * ops.reshape(mask, (count, -1, 1))
    return ops.reshape(support * mask[..., None], (count, -1, width)), labels


def cosine_prototypes(support: Tensor, mask: Tensor, queries: Tensor, strength: float) -> Tensor:
    """The cosine to each class's mean."""
    return _products(queries, unit(masked_sum(support, mask)))


def matching_network(support: Tensor, mask: Tensor, queries: Tensor, strength: float) -> Tensor:
    """Vinyals et al. (2016), "Matching Networks": attention over the support images."""
    flat, labels = _flattened(support, mask)
    padding = ABSENT * (1 - ops.sum(labels, axis=-1))[:, None]
    return ops.matmul(ops.softmax(10 * strength * _products(queries, flat) + padding), labels)


def cosine_classifier(support: Tensor, mask: Tensor, queries: Tensor, strength: float) -> Tensor:
    """Baseline++ of Chen et al. (2019), "A Closer Look": fitted to the support set.

    It starts from the class means, and takes 50 steps of projected gradient descent.
    """
    flat, labels = _flattened(support, mask)
    weights, real = unit(masked_sum(support, mask)), ops.sum(labels, axis=-1, keepdims=True)
    for _ in range(50):
        errors = (ops.softmax(10 * _products(flat, weights)) - labels) * real
        gradient = ops.einsum("esm,esd->emd", errors, flat) / flat.shape[1]
        weights = unit(weights - strength * gradient)
    return _products(queries, weights)


def ridge_regression(support: Tensor, mask: Tensor, queries: Tensor, strength: float) -> Tensor:
    """R2D2 of Bertinetto et al. (2019), also MetaOptNet-RR: solved in its dual form."""
    flat, labels = _flattened(support, mask)
    gram = _products(flat, flat) + strength * ops.eye(flat.shape[1])
    return ops.matmul(_products(queries, flat), tf.linalg.solve(gram, labels))


def baseline_method(name: str, embeddings: np.ndarray, strength: float = 1.0) -> Method:
    """The method `name` of `tables.BASELINES`, on embeddings [images, width]."""
    codes = unit(tf.constant(embeddings))
    compare = functools.partial(tables.resolve(tables.BASELINES, name), strength=strength)
    return Method(codes, codes, compare)
