"""Reptile of Nichol et al. (2018), "On First-Order Meta-Learning Algorithms"."""

from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import TrainingEpisodes, sum_of_squares
from srn_tf.methods.inner_loop import InnerLoopHead


class Reptile(InnerLoopHead):
    """Moves θ toward the θ' that a few steps on an episode reach."""

    def loss(self, episodes: TrainingEpisodes) -> tuple[Tensor, Tensor]:
        """½‖θ - θ'‖² with θ' held fixed, whose gradient is Reptile's update θ - θ'.

        The queries only measure the accuracy.
        """
        support = episodes.as_support(episodes.inputs)
        queries = episodes.as_queries(episodes.inputs)
        losses, logits = [], []
        for episode in range(queries.shape[0]):
            targets = support.weights[episode, :, None] * support.one_hot
            adapted = self.adapt(support.codes[episode], targets)
            pairs = zip(self.initial_weights(), adapted.backbone, strict=True)
            moves = [weight - ops.stop_gradient(reached) for weight, reached in pairs]
            losses.append(sum_of_squares(moves) / 2)
            logits.append(self.logits(adapted, queries[episode]))
        return ops.stack(losses), episodes.accuracy(ops.stack(logits))
