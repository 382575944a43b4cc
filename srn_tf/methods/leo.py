"""LEO of Rusu et al. (2019), "Meta-Learning with Latent Embedding Optimization".

Three things differ from the paper. The relation network pairs class means, not images, so that
large classes can be enrolled. Only the latent codes are sampled. Encoder and decoder start at the
training images' principal components, so that the first weights are about the prototypes.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.arrays import products, softmax, unit
from srn_tf.methods.head import (
    Head,
    TrainingEpisodes,
    TrainingImages,
    Validation,
    dense,
    sum_of_squares,
)
from srn_tf.methods.method import Codes, Support

_LATENT_STEPS = 5
_FINE_TUNING_STEPS = 5
_HIDDEN = 128
_STARTING_LOG_DEVIATION = -4.0


class Leo(Head):
    """Gradient descent on a small code for each class, from which its weights are decoded."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        latent = min(self.settings.latent_size, self.width)
        self.centre = self.add_weight(shape=(self.width,), initializer="zeros", trainable=False)
        self.encoder = dense(self.width, latent, use_bias=False)
        self.of_class = dense(latent, _HIDDEN)
        self.of_other = dense(latent, _HIDDEN, use_bias=False)
        self.relation = dense(_HIDDEN, 2 * latent, kernel_initializer="zeros")
        self.decoder = dense(latent, self.width, use_bias=False)
        self.log_scale = self.add_scalar(math.log(10))
        self.log_latent_rate = self.add_scalar(math.log(0.1))
        self.log_fine_tuning_rate = self.add_scalar(math.log(0.1))

    def start(self, images: TrainingImages, validation: Validation) -> None:
        """Centres, and starts encoder and decoder at the principal components."""
        self.centre.assign(images.embeddings.mean(axis=0))
        codes = np.asarray(self.encode(images.embeddings).query)
        _, directions = np.linalg.eigh(codes.T @ codes)
        principal = directions[:, -self.encoder.units :]
        self.encoder.kernel.assign(principal)
        self.decoder.kernel.assign(principal.T)

    def encode(self, embeddings: Tensor, training: bool = False) -> Codes:
        """Centred unit embeddings."""
        codes = unit(ops.subtract(embeddings, self.centre))
        return Codes(codes, codes)

    def _posterior(self, support: Support) -> tuple[Tensor, Tensor]:
        """The mean and the log deviation of the latent codes [episodes, ways, latent]."""
        encoded = self.encoder(unit(support.means()))
        pairs = ops.relu(self.of_class(encoded)[:, :, None] + self.of_other(encoded)[:, None])
        shift, log_deviation = ops.split(self.relation(ops.mean(pairs, axis=2)), 2, axis=-1)
        return encoded + shift, _STARTING_LOG_DEVIATION + log_deviation

    def _gradient(self, weights: Tensor, support: Support) -> Tensor:
        """Of the support set's cross-entropy, with respect to the weights."""
        probabilities = softmax(self.score(weights, support.codes))
        shares = support.weights / ops.sum(support.weights, axis=1, keepdims=True)
        errors = ops.exp(self.log_scale) * (probabilities - support.one_hot) * shares[..., None]
        return ops.einsum("enw,end->ewd", errors, support.codes)

    def _adapt(self, latent: Tensor, support: Support) -> Tensor:
        """The inner loop: steps in the latent space, then a few on the weights themselves."""
        for _ in range(_LATENT_STEPS):
            gradient = products(self._gradient(self.decoder(latent), support), self.decoder.kernel)
            latent -= ops.exp(self.log_latent_rate) * gradient
        weights = self.decoder(latent)
        for _ in range(_FINE_TUNING_STEPS):
            weights -= ops.exp(self.log_fine_tuning_rate) * self._gradient(weights, support)
        return weights

    def fit(self, support: Support, unlabelled: Tensor = None) -> Tensor:
        """The weights [episodes, ways, width], adapted from the most likely codes."""
        mean, _ = self._posterior(support)
        return self._adapt(mean, support)

    def score(self, state: Tensor, queries: Tensor) -> Tensor:
        """A linear classifier's logits."""
        return ops.exp(self.log_scale) * products(queries, state)

    def loss(self, episodes: TrainingEpisodes) -> tuple[Tensor, Tensor]:
        """The queries' cross-entropy, and the codes' KL divergence from a standard normal."""
        codes = self.encode(episodes.inputs)
        support = episodes.as_support(codes.support)
        mean, log_deviation = self._posterior(support)
        deviation = ops.exp(log_deviation)
        sampled = mean + deviation * tf.random.stateless_normal(mean.shape, episodes.seed)
        logits = self.score(self._adapt(sampled, support), episodes.as_queries(codes.query))
        divergences = (ops.square(mean) + ops.square(deviation) - 1) / 2 - log_deviation
        divergence = self.settings.kl_weight * ops.mean(divergences, axis=(1, 2))
        return episodes.cross_entropy(logits) + divergence, episodes.accuracy(logits)

    def penalty(self, drifts: list[Tensor]) -> Tensor:
        """An L2 term on the relation network, and the decoder's distance from orthogonal."""
        rows = unit(ops.convert_to_tensor(self.decoder.kernel))
        correlations = products(rows, rows) - ops.eye(rows.shape[0])
        return self.settings.l2_weight * sum_of_squares([self.relation.kernel, correlations])
