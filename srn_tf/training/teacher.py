"""A teacher: another model, whose embeddings the backbone learns to point toward."""

import dataclasses

import numpy as np

from srn_tf import registry
from srn_tf.methods.arrays import unit
from srn_tf.models import presets
from srn_tf.models.folder import Model
from srn_tf.runtimes.embedder import Embedder
from srn_tf.runtimes.keras_runtime import keras_runtime
from tfrecords_tools.images import decoding
from tfrecords_tools.records import Split


def load_teacher(name: str) -> Model:
    """A model folder, or a pretrained preset."""
    return presets.starting_model(name, registry.PHOTO_SIZE)


def teacher_targets(teacher: Model, split: Split, precision: str, cache_dir: str) -> np.ndarray:
    """[images, width] the centred unit embedding of each clean image, resized for the teacher."""
    runtime = keras_runtime(teacher.network, precision)

    def embed_resized(pixels: np.ndarray) -> np.ndarray:
        return runtime.embed(np.stack([decoding.load(p, runtime.image_size) for p in pixels]))

    resizing = dataclasses.replace(runtime, embed=embed_resized)
    embeddings = Embedder(resizing, cache_dir).embed_split(split)
    return np.asarray(unit(embeddings - embeddings.mean(axis=0)))


def taught(student: Model, teacher: Model) -> Model:
    """A student counts as having trained on all that its teacher did."""
    outside = {student.card.outside_weights, teacher.card.outside_weights} - {""}
    card = dataclasses.replace(
        student.card,
        outside_weights=", ".join(sorted(outside)),
        trained_classes=sorted({*student.card.trained_classes, *teacher.card.trained_classes}),
    )
    digests = np.union1d(student.trained_digests, teacher.trained_digests)
    return dataclasses.replace(student, card=card, trained_digests=digests)
