"""Enrolled classes, ready to answer: what `Classifier` and the export both call."""

import tensorflow as tf
from keras import ops

from srn_tf.backbones.backbone import Tensor
from srn_tf.classifying import fitting, rehearsal
from srn_tf.classifying.bank import Bank
from srn_tf.models.folder import Model


class Enrolment:
    """The descriptors and the calibration of a bank's classes.

    Attributes:
        names: the classes, sorted.
    """

    def __init__(self, model: Model, bank: Bank) -> None:
        classes, self._head = bank.embeddings(), model.network.head
        self.names = list(classes)
        descriptors = rehearsal.describe_classes(self._head, list(classes.values()))
        self.calibration = fitting.calibrate(model, classes, descriptors)
        self.descriptors = tf.constant(descriptors)

    def logits(self, embeddings: Tensor) -> Tensor:
        """Maps [images, width] to [images, classes]."""
        scores = self._head.score(embeddings, self.descriptors)
        return self.calibration.level(scores, self.descriptors)

    def rank(self, embeddings: Tensor, top_k: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns (positions in `names` [images, k], probabilities [images, k], known [images])."""
        probabilities, known = self.calibration(self.logits(embeddings))
        best, positions = ops.top_k(probabilities, ops.minimum(top_k, len(self.names)))
        return positions, best, known
