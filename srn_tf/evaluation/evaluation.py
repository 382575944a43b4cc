"""Benchmark figures for a model on a data set."""

import dataclasses
from typing import Any

import numpy as np

from srn_tf.evaluation import accuracy, baselines
from srn_tf.evaluation.config import EpisodeConfig, MethodConfig
from srn_tf.models.folder import Model
from srn_tf.models.network import SemanticRegularizationNetwork
from srn_tf.runtimes.embedder import Embedder
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.episodes import EpisodeSampler
from tfrecords_tools.records import Records, Split

_SHARED_IMAGES = 0.1
"""A class overlaps once this share of it was trained on. CIFAR-100 has a few stray twins."""


def trained_on(model: Model, split: Split) -> np.ndarray:
    """[classes] whether the model or its starting backbone trained on each, by id or by images."""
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


def _tuned_baseline(
    name: str, embeddings: np.ndarray, validation: np.ndarray, sampler: EpisodeSampler
) -> accuracy.Method:
    """Picks the baseline's strength, and whether to centre, on validation episodes."""

    def score(setting: tuple[Any, float]) -> float:
        method = baselines.baseline_method(name, validation - setting[0], setting[1])
        return float(accuracy.run_episodes(method, sampler, 500).accuracies.mean())

    centres = (np.float32(0), validation.mean(axis=0))
    centre, strength = max(((c, s) for c in centres for s in baselines.STRENGTHS), key=score)
    return baselines.baseline_method(name, embeddings - centre, strength)


def evaluate(
    model: Model,
    records: Records,
    config: EpisodeConfig,
    how: MethodConfig = MethodConfig(),  # noqa: B008  (It is frozen.)
    cache_dir: str = "",
) -> dict[str, Any]:
    """Returns the `results`, with all that is needed to compare them with someone else's."""
    split, network = records[config.split], model.network
    records.require_size(network.spec.image_size)
    samplers = config.samplers(split)
    refuse_overlap(model, split)
    if how.one_view:
        spec = dataclasses.replace(network.spec, mirror_average=False)
        network = SemanticRegularizationNetwork(spec, network.backbone)
    embedder = Embedder(network, cache_dir)
    embeddings = embedder.embed_split(split)
    if how.baseline:
        validation = embedder.embed_split(records["val"])
        tuning = dataclasses.replace(config, ragged=True).samplers(records["val"])
        methods = [_tuned_baseline(how.baseline, embeddings, validation, s) for s in tuning]
    else:
        methods = [accuracy.head_method(model.network.head, embeddings)] * len(samplers)
    results = []
    for method, sampler in zip(methods, samplers, strict=True):
        outcomes = accuracy.run_episodes(method, sampler, config.episodes)
        mean, interval = accuracy.mean_and_interval(outcomes.accuracies)
        shape = {"ways": sampler.spec.ways, "shots": sampler.spec.shots}
        results.append(shape | {"accuracy": mean, "ci95": interval})
    return {
        "results": results,
        "dataset": records.manifest.dataset,
        "split": config.split,
        "episodes": config.episodes,
        "queries": config.queries,
        "seed": config.seed,
        "ragged": config.ragged,
        "views": 2 if network.spec.mirror_average else 1,
        "crop": records.manifest.crop,
        "image_size": network.spec.image_size,
        "backbone": network.spec.backbone,
        "head": how.baseline or network.spec.head,
        "outside_weights": model.card.outside_weights or None,
    }
