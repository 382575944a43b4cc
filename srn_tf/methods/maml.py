"""MAML of Finn et al. (2017), "Model-Agnostic Meta-Learning for Fast Adaptation"."""

from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.methods.head import TrainingEpisodes
from srn_tf.methods.inner_loop import InnerLoopHead


class Maml(InnerLoopHead):
    """Learns the θ from which a few steps on a support set do best on its queries."""

    def loss(self, episodes: TrainingEpisodes) -> tuple[Tensor, Tensor]:
        """The queries' cross-entropy under θ', differentiated through the inner loop."""
        support = episodes.as_support(episodes.inputs)
        queries = episodes.as_queries(episodes.inputs)
        logits = []
        for episode in range(queries.shape[0]):
            targets = support.weights[episode, :, None] * support.one_hot
            adapted = self.adapt(support.codes[episode], targets, not self.settings.first_order)
            logits.append(self.logits(adapted, queries[episode]))
        stacked = ops.stack(logits)
        return episodes.cross_entropy(stacked), episodes.accuracy(stacked)
