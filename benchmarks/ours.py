"""srn-tf's side of the speed benchmark, for work that is timed without start-up."""

import functools
import pathlib
import tempfile

import numpy as np
import tensorflow as tf

from benchmarks.workers import Timer, serve, timer
from srn_tf import Classifier, tables
from srn_tf.classifying.bank import Bank
from srn_tf.evaluation import accuracy
from srn_tf.models import presets
from srn_tf.models.folder import Model
from srn_tf.models.network import NetworkSpec
from srn_tf.runtimes.embedder import Embedder
from srn_tf.serving.saved_model import exporting
from srn_tf.training import batches, loop
from srn_tf.training.config import RuntimeConfig, TrainConfig
from srn_tf.training.devices import choose_devices
from srn_tf.training.meta_trainer import MetaTrainer
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec
from tfrecords_tools.records import Records


def _model(backbone: str, size: int, head: str) -> Model:
    return presets.starting_model(backbone, size).with_head(head=head, relation=True)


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
    layer = NetworkSpec("conv4", 32, head=head, relation=True).make_head((1, 1, width))
    sampler = EpisodeSampler(split, EpisodeSpec(5, 5, 15), seed=0)

    def run() -> None:
        accuracy.run_episodes(accuracy.head_method(layer, embeddings), sampler, 10_000)

    return timer(run, 1, 10_000, warm_up=0)


def _classifier(model: Model, classes: int) -> Classifier:
    shape = (classes, 2, model.network.head.width)
    embeddings = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    photos = {str(name): dict(enumerate(rows)) for name, rows in enumerate(embeddings)}
    return Classifier(model, Bank(model.card.fingerprint, photos))


def serve_export(
    photo: str, backbone: str, size: int, batch: int, repeats: int, classes: int = 5
) -> Timer:
    """Seconds a batch, from JPEG bytes to the answer, in a session as TF Serving has."""
    with tempfile.TemporaryDirectory() as folder:
        exporting.write(_classifier(_model(backbone, size, "srn"), classes), pathlib.Path(folder))
        call = exporting.session_caller(tf.compat.v1.Session(graph=tf.Graph()), folder)
    return timer(functools.partial(call, [pathlib.Path(photo).read_bytes()] * batch), repeats)


def predict(photo: str, classes: int) -> Timer:
    """Seconds for `Classifier.predict` on one photo, with DINOv2-small."""
    classifier = _classifier(_model(tables.DEFAULT_PRESET, presets.PHOTO_SIZE, "srn"), classes)
    return timer(lambda: classifier.predict(photo), 10)


def dinov2(precision: str) -> Timer:
    """Seconds an image."""
    embedder = Embedder(presets.load_or_default(None).network, precision=precision)
    pixels = list(np.random.default_rng(0).integers(0, 256, (16, 224, 224, 3), np.uint8))
    return timer(lambda: list(embedder.embed_each(pixels)), 1, 16, warm_up=0)


if __name__ == "__main__":
    tf.get_logger().setLevel("ERROR")
    cases = (train, matrix_product, evaluate_features, serve_export, predict, dinov2)
    serve({case.__name__: case for case in cases})
