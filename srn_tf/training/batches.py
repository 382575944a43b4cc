"""Training input. A step's batch depends on the seed and the step, not on the replicas."""

import functools
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import tensorflow as tf

from srn_tf.training import augmentation
from srn_tf.training.config import TrainConfig
from tfrecords_tools.common.prefetching import map_ahead
from tfrecords_tools.episodes import EpisodeSampler
from tfrecords_tools.records import Split

Batch = dict[str, np.ndarray]
"""Arrays whose first axis runs over items: images in pretraining, and then whole episodes."""

_STEPS_AHEAD = 4


class ImageBatches:
    """Pretraining batches: each epoch visits every image once, in an order of its own."""

    def __init__(
        self, config: TrainConfig, split: Split, targets: np.ndarray | None = None
    ) -> None:
        """`targets` holds a teacher's embedding of each image."""
        self._config = config
        self._split = split
        self._targets = targets
        self._order = functools.lru_cache(maxsize=2)(
            lambda epoch: np.random.default_rng([config.seed, 0, epoch]).permutation(len(split))
        )

    def __call__(self, step: int) -> Batch:
        """Returns `images` (their numbers), `labels`, any `targets`, and the augmentation."""
        config, split = self._config, self._split
        epochs, places = np.divmod(
            step * config.batch_size + np.arange(config.batch_size), len(split)
        )
        numbers = np.concatenate([self._order(e)[places[epochs == e]] for e in np.unique(epochs)])
        random = np.random.default_rng([config.seed, 1, step])
        turned = random.random(len(numbers)) < config.rotation_classes
        turns = random.integers(1, 4, len(numbers)) * turned
        labels = split.labels[numbers] + len(split.classes) * turns
        batch = {"images": numbers, "labels": labels}
        if self._targets is not None:
            batch["targets"] = self._targets[numbers]
        return batch | augmentation.draw(config, split.image_size, turns, random)


def episode_batch(config: TrainConfig, sampler: EpisodeSampler, step: int) -> Batch:
    """Returns `images` (their numbers), the `support` and `query` masks, and the augmentation."""
    episodes = sampler.sample(step * config.episodes_per_step, config.episodes_per_step)
    batch = {
        "images": episodes.images,
        "support": episodes.support.astype(np.float32),
        "query": episodes.query.astype(np.float32),
    }
    if config.fine_tune:
        random = np.random.default_rng([config.seed, 2, step])
        turns = np.zeros_like(episodes.images)
        batch |= augmentation.draw(config, sampler.split.image_size, turns, random)
    return batch


def replica_share(batch: Batch, replica: int, replicas: int) -> Batch:
    """One replica's items, with `weights` that sum to one over all replicas.

    If the items do not divide evenly, the last replicas are filled up with repeats of no weight.
    """
    count = len(batch["images"])
    each = -(-count // replicas)
    rows = np.arange(replica * each, (replica + 1) * each)
    share = {name: values[rows % count] for name, values in batch.items()}
    return share | {"weights": ((rows < count) / count).astype(np.float32)}


def feed(
    strategy: tf.distribute.Strategy,
    make_batch: Callable[[int], Batch],
    load: Callable[[np.ndarray], np.ndarray],
    seed: int,
    steps: range,
) -> Generator[Any, None, None]:
    """Yields each step's per-replica batch, read and copied to its device ahead of time.

    `load` turns image numbers into pixels or embeddings. A worker loads only its own replicas'.
    """
    devices = strategy.extended.worker_devices

    def distribute(step: int) -> Any:
        batch = make_batch(step)

        def for_replica(context: Any) -> dict[str, tf.Tensor]:
            replica = context.replica_id_in_sync_group
            share = replica_share(batch, replica, context.num_replicas_in_sync)
            share["images"] = load(share["images"])
            noise = np.random.default_rng([seed, 3, step, replica])
            share["seed"] = noise.integers(2**30, size=2, dtype=np.int32)
            with tf.device(devices[replica % len(devices)]):
                return {name: tf.constant(values) for name, values in share.items()}

        return strategy.experimental_distribute_values_from_function(for_replica)

    return map_ahead(distribute, steps, min(len(devices), _STEPS_AHEAD), _STEPS_AHEAD)
