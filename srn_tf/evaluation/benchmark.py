"""Few-shot figures for a model on a data set."""

import dataclasses
from typing import Any

import numpy as np

from srn_tf import registry
from srn_tf.evaluation import intervals
from srn_tf.evaluation.config import EpisodeConfig, MethodConfig
from srn_tf.evaluation.overlap import refuse_overlap
from srn_tf.methods import episodic
from srn_tf.methods.method import Method
from srn_tf.models.folder import Model
from srn_tf.models.lazy import LazyModel
from srn_tf.models.network import SemanticRegularizationNetwork
from srn_tf.runtimes.choice import method_context
from srn_tf.runtimes.embedder import Embedder
from srn_tf.runtimes.keras_runtime import keras_runtime
from tfrecords_tools.episodes import EpisodeSampler, Sampler
from tfrecords_tools.protocols import MetaDatasetSampler
from tfrecords_tools.records import Records

_TUNING_EPISODES = 500


def _tuned(method: Method, validation: np.ndarray, sampler: Sampler, episodes: int) -> Method:
    """The candidate that does best on validation episodes."""

    def accuracy(candidate: Method) -> float:
        codes = episodic.encode_all(candidate, validation)
        return float(episodic.run_episodes(candidate, codes, sampler, episodes).accuracies.mean())

    candidates = method.candidates(validation)
    return max(candidates, key=accuracy) if len(candidates) > 1 else candidates[0]


def _validation_sampler(sampler: Sampler, config: EpisodeConfig, records: Records) -> Sampler:
    """Episodes like the sampler's, of the validation classes."""
    like = dataclasses.replace(config, ragged=True)
    if isinstance(sampler, EpisodeSampler):
        like = dataclasses.replace(like, ways=(sampler.spec.ways,), shots=(sampler.spec.shots,))
    return like.samplers(records.distinct("val"))[0]


def result_of(
    outcomes: episodic.Outcomes,
    sampler: EpisodeSampler | MetaDatasetSampler,
    is_benchmark: bool = False,
) -> dict[str, Any]:
    """`ci95` is the field's interval over episodes only where the field has fixed the images."""
    accuracy, over_episodes = intervals.mean_and_interval(outcomes.accuracies)
    used = outcomes.asked > 0
    photos = int(min(sampler.split.counts[used].sum(), outcomes.asked.sum()))
    low, high = intervals.over_classes(
        accuracy, outcomes.right[used] / outcomes.asked[used], photos
    )
    shape: dict[str, int | None] = {"ways": None, "shots": None, "fewest_shots": None}
    if isinstance(sampler, EpisodeSampler):
        fewest, most = sampler.shots_used()
        shape = {"ways": sampler.spec.ways, "shots": most, "fewest_shots": fewest}
    return shape | {
        "accuracy": accuracy,
        "ci95": over_episodes if is_benchmark else max(over_episodes, (high - low) / 2),
        "interval": [low, high],
        "classes": int(used.sum()),
        "photos": photos,
    }


def evaluate(
    model: Model,
    records: Records,
    config: EpisodeConfig,
    how: MethodConfig = MethodConfig(),  # noqa: B008  (It is frozen.)
    cache_dir: str = "",
) -> dict[str, Any]:
    """Returns the `results`, with all that is needed to compare them with someone else's."""
    network = model.network
    records.require_size(network.spec.image_size)
    split = records.distinct(config.split)
    samplers = config.samplers(split)
    refuse_overlap(model, split)
    if how.one_view:
        spec = dataclasses.replace(network.spec, mirror_average=False)
        network = SemanticRegularizationNetwork(spec, network.backbone)
    method: Method = model.network.head
    if how.name:
        method = registry.METHODS[how.name].on(method_context(LazyModel.of(model)))
    embedder = Embedder(keras_runtime(network), cache_dir)
    inputs = embedder.embed_split(split, needs=method.needs)
    methods = [method] * len(samplers)
    if how.name:
        validation = embedder.embed_split(records.distinct("val"), needs=method.needs)
        tuning = [_validation_sampler(sampler, config, records) for sampler in samplers]
        episodes = _TUNING_EPISODES if config.protocol == "fixed" else _TUNING_EPISODES // 10
        methods = [_tuned(method, validation, sampler, episodes) for sampler in tuning]
    codes = {chosen: episodic.encode_all(chosen, inputs) for chosen in set(methods)}
    is_benchmark = records.manifest.dataset != "folder" and not config.ragged
    results = []
    for chosen, sampler in zip(methods, samplers, strict=True):
        outcomes = episodic.run_episodes(chosen, codes[chosen], sampler, config.episodes)
        results.append(result_of(outcomes, sampler, is_benchmark))
    return {
        "results": results,
        "dataset": records.manifest.dataset,
        "split": config.split,
        "episodes": config.episodes,
        "queries": config.queries,
        "seed": config.seed,
        "ragged": config.ragged,
        "query_balance": config.query_balance,
        "protocol": config.protocol,
        "near_copies": len(records[config.split]) - len(split),
        "views": 2 if network.spec.mirror_average else 1,
        "crop": records.manifest.crop,
        "image_size": network.spec.image_size,
        "backbone": network.spec.backbone,
        "head": how.name or network.spec.head,
        "transductive": method.transductive,
        "outside_weights": model.card.outside_weights or None,
    }
