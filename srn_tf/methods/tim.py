"""Boudiaf et al. (2020), "Transductive Information Maximization for Few-Shot Learning"."""

import numpy as np

from srn_tf.methods.arrays import products, softmax, squared_norms, unit
from srn_tf.methods.method import Support
from srn_tf.methods.transductive import Transductive

_STEPS = 50
_LEARNING_RATE = 1e-3
_LOGIT_SCALE = 10
_CONDITIONAL_ENTROPY_WEIGHT = 0.1
_ADAM_BETAS = (0.9, 0.999)


def _logit_gradients(probabilities: np.ndarray, support: Support) -> np.ndarray:
    """Of the loss, for [episodes, ways, support images then queries].

    The loss is the support's cross-entropy, less the queries' marginal entropy, plus a share of
    their conditional entropy.
    """
    of_support, of_queries = np.split(probabilities, [len(support.labels)], axis=2)
    shares = support.weights / support.weights.sum(axis=1, keepdims=True)
    cross_entropy = (of_support - support.one_hot.T) * shares[:, None]
    marginal_entropy_slope = -np.log(of_queries.mean(axis=2, keepdims=True))
    conditional_entropy_slope = -np.log(of_queries + 1e-12)
    slopes = _CONDITIONAL_ENTROPY_WEIGHT * conditional_entropy_slope - marginal_entropy_slope
    information = of_queries * (slopes - (of_queries * slopes).sum(axis=1, keepdims=True))
    return np.concatenate([cross_entropy, information / of_queries.shape[2]], axis=2)


class Tim(Transductive):
    """TIM-GD. `strength` multiplies the learning rate."""

    def transduce(self, support: Support, queries: np.ndarray) -> np.ndarray:
        """Moves the prototypes by Adam, then takes each query's cosines to them."""
        codes = np.concatenate([support.codes, queries], axis=1)
        prototypes = support.means()
        first_moment = second_moment = np.zeros_like(prototypes)
        first_beta, second_beta = _ADAM_BETAS
        for step in range(1, _STEPS + 1):
            lengths = np.sqrt(squared_norms(prototypes))[..., None] + 1e-12
            directions = prototypes / lengths
            probabilities = softmax(_LOGIT_SCALE * products(directions, codes), axis=1)
            gradient = _LOGIT_SCALE / lengths * _logit_gradients(probabilities, support) @ codes
            gradient -= directions * np.vecdot(gradient, directions)[..., None]
            first_moment = first_beta * first_moment + (1 - first_beta) * gradient
            second_moment = second_beta * second_moment + (1 - second_beta) * np.square(gradient)
            rate = _LEARNING_RATE * self.strength / (1 - first_beta**step)
            deviation = np.sqrt(second_moment / (1 - second_beta**step)) + 1e-8
            prototypes -= rate * first_moment / deviation
        return products(queries, unit(prototypes))
