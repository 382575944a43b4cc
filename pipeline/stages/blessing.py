"""The gate for weights: new ones are blessed unless they are clearly worse."""

import numpy as np

from srn_tf.evaluation import intervals
from srn_tf.evaluation.overlap import trained_on
from srn_tf.methods import episodic
from srn_tf.methods.cosine import CosinePrototypes
from srn_tf.methods.method import Method
from srn_tf.models.folder import Model
from srn_tf.runtimes.embedder import Embedder
from srn_tf.runtimes.keras_runtime import keras_runtime
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec, usable_classes
from tfrecords_tools.records import Split

_EPISODES = 400
_SHOTS = (1, 5)
_QUERIES = 15
_SEED = 1
"""Another than validation's, whose episodes picked the checkpoint."""


def objection(
    candidate: Model, served: Model | None, split: Split, ways: int, cache_dir: str
) -> str:
    """Why `candidate` must not serve, or nothing.

    It meets plain cosine prototypes and the served weights on the same episodes, of classes that
    neither trained on, and loses only if the whole 95% interval of the difference is below zero.
    """

    def accuracies(model: Model, method: Method, classes: np.ndarray) -> np.ndarray:
        embedder = Embedder(keras_runtime(model.network), cache_dir)
        codes = episodic.encode_all(method, embedder.embed_split(split, needs=method.needs))
        specs = (EpisodeSpec(ways, shots, _QUERIES, ragged=True) for shots in _SHOTS)
        samplers = (EpisodeSampler(split, spec, _SEED, classes) for spec in specs)
        runs = (episodic.run_episodes(method, codes, sampler, _EPISODES) for sampler in samplers)
        return np.concatenate([outcomes.accuracies for outcomes in runs])

    rivals: dict[str, tuple[Model, Method]] = {"plain prototypes": (candidate, CosinePrototypes())}
    if served:
        rivals["the weights in service"] = (served, served.network.head)
    for name, (model, method) in rivals.items():
        unseen = ~trained_on(candidate, split) & ~trained_on(model, split)
        classes = np.intersect1d(np.flatnonzero(unseen), usable_classes(split))
        if len(classes) < 2:
            continue
        ours = accuracies(candidate, candidate.network.head, classes)
        gain, interval = intervals.mean_and_interval(ours - accuracies(model, method, classes))
        if gain + interval < 0:
            basis = f"{split.counts[classes].sum():,} images of {len(classes)} validation classes"
            return f"{-100 * gain:.1f} points worse than {name}, on {basis}"
    return ""
