"""Whether a model has already seen the classes that it is to be measured on."""

import numpy as np

from srn_tf.models.folder import Model
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.records import Split

_SHARED_IMAGES = 0.1
"""A class overlaps once this share of it was trained on. CIFAR-100 has a few stray twins."""


def trained_on(model: Model, split: Split) -> np.ndarray:
    """[classes] whether the model, its start or its teacher trained on each, by id or by images."""
    shared = np.isin(split.digests, model.trained_digests)
    by_images = np.bincount(split.labels, shared, len(split.counts)) > _SHARED_IMAGES * split.counts
    ids = set(model.card.trained_classes)
    return by_images | np.array([class_id in ids for class_id in split.class_ids], bool)


def refuse_overlap(model: Model, split: Split) -> None:
    """Refuses a split on which a figure would not be a few-shot figure."""
    if seen := [split.classes[i] for i in np.flatnonzero(trained_on(model, split))]:
        raise UserError(
            f"the model trained on {len(seen)} of the classes in the {split.name} split "
            f"({some(seen)}); the overlap would inflate its accuracy"
        )
