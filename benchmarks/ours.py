"""srn-tf's side of the speed benchmark, for work that is timed without start-up."""

import copy
import functools
import pathlib
import tempfile

import numpy as np
import tensorflow as tf

from benchmarks.workers import Timer, serve, timer
from srn_tf import Classifier, registry
from srn_tf.classifying.photo import Photo
from srn_tf.methods import episodic
from srn_tf.models import presets
from srn_tf.models.folder import Model
from srn_tf.models.lazy import LazyModel
from srn_tf.serving.saved_model import exporting
from srn_tf.training import batches, loop
from srn_tf.training.config import RuntimeConfig, TrainConfig
from srn_tf.training.devices import choose_devices
from srn_tf.training.meta_trainer import MetaTrainer
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec
from tfrecords_tools.records import Records


def _model(backbone: str, size: int, head: str) -> Model:
    return presets.starting_model(backbone, size).with_head(head=head)


def train(
    records: str, backbone: str, head: str, shots: int, queries: int, steps: int, precision: str
) -> Timer:
    """Seconds a step of `srn_tf.train`'s loop: sampling, reading, augmentation and the update."""
    # Crops, colour jitter and flips, like the peer's default transform.
    config = TrainConfig(optimizer="sgd", flip=True, stretch=0.2, color_jitter=0.4)
    split, devices = Records(records)["train"], choose_devices(RuntimeConfig(precision=precision))
    network = _model(backbone, split.image_size, head).network
    with devices.strategy.scope():
        trainer = MetaTrainer(config, network, devices.precision)
        trainer.prepare(devices.xla)
    sampler = EpisodeSampler(split, EpisodeSpec(5, shots, queries, mixed_shots=True), seed=0)
    make_batch = functools.partial(batches.episode_batch, config, sampler)
    feed = batches.feed(devices.strategy, make_batch, split.read, 0, range(10**6))
    step = loop.compile_step(devices.strategy, trainer)
    return timer(lambda: step(next(feed), np.zeros(3, np.float32)).numpy(), steps)


def matrix_product(precision: str) -> Timer:
    """Seconds a floating-point operation: the floor under every step."""
    matrix = tf.ones((2048, 2048), precision.removeprefix("mixed_"))
    product = tf.function(lambda m: m @ m, autograph=False)
    return timer(lambda: product(matrix), 4, 2 * 2048**3)


def evaluate_features(records: str, head: str, width: int) -> Timer:
    """Seconds an episode, on cached features."""
    split = Records(records)["test"]
    embeddings = np.random.default_rng(0).normal(size=(len(split), width)).astype(np.float32)
    layer = registry.HEADS[head]((1, 1, width), registry.head_settings(head)())
    sampler = EpisodeSampler(split, EpisodeSpec(5, 5, 15), seed=0)

    def run() -> None:
        episodic.run_episodes(layer, episodic.encode_all(layer, embeddings), sampler, 10_000)

    return timer(run, 1, 10_000, warm_up=0)


def _classifier(
    model: Model, classes: int, precision: str = "float32", shots: int = 2
) -> Classifier:
    """With made-up photos."""
    empty = Classifier(LazyModel.of(model), precision=precision)
    features = np.random.default_rng(0).standard_normal((classes, shots, empty.width), np.float32)
    photos = {str(name): dict(enumerate(map(Photo, rows))) for name, rows in enumerate(features)}
    return Classifier(empty.model, empty.bank.changed(classes=photos))


def serve_export(
    photo: str, backbone: str, size: int, batch: int, repeats: int, classes: int = 5
) -> Timer:
    """Seconds a batch, from JPEG bytes to the answer, in a session as TF Serving has."""
    with tempfile.TemporaryDirectory() as folder:
        exporting.write(_classifier(_model(backbone, size, "srn"), classes), pathlib.Path(folder))
        call = exporting.session_caller(tf.compat.v1.Session(graph=tf.Graph()), folder)
    return timer(functools.partial(call, [pathlib.Path(photo).read_bytes()] * batch), repeats)


def predict(photo: str, backbone: str, size: int, repeats: int, classes: int = 5) -> Timer:
    """Seconds for `Classifier.predict`, from one photo's bytes to its answer."""
    classifier = _classifier(_model(backbone, size, "srn"), classes)
    return timer(functools.partial(classifier.predict, pathlib.Path(photo).read_bytes()), repeats)


def refit(classes: int, shots: int) -> Timer:
    """Seconds to fit again after a class is removed."""
    model = _model(registry.DEFAULT_PRESET, registry.PHOTO_SIZE, "proto")
    classifier = _classifier(model, classes + 1, shots=shots)
    return timer(lambda: copy.copy(classifier).remove("0").fitted, 1, warm_up=0)


def dinov2(folder: str, precision: str) -> Timer:
    """Seconds an image, from files to answers."""
    classifier = _classifier(
        _model(registry.DEFAULT_PRESET, registry.PHOTO_SIZE, "proto"), 5, precision
    )
    count = len(list(pathlib.Path(folder).rglob("*.jpg")))
    return timer(lambda: classifier.predict(folder), 1, count, warm_up=0)


if __name__ == "__main__":
    tf.get_logger().setLevel("ERROR")
    serve([train, matrix_product, evaluate_features, serve_export, predict, refit, dinov2])
