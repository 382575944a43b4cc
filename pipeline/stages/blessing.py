"""The gate for weights: new ones are blessed unless they are clearly worse."""

import numpy as np

from srn_tf.evaluation import accuracy, baselines, evaluation
from srn_tf.models.folder import Model
from srn_tf.runtimes.embedder import Embedder
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec, usable_classes
from tfrecords_tools.records import Split

_EPISODES, _SHOTS = 400, (1, 5)


def objection(
    candidate: Model, served: Model | None, split: Split, ways: int, cache_dir: str
) -> str:
    """Why `candidate` must not serve, or nothing.

    It meets plain cosine prototypes and the served weights on the same episodes, of classes that
    neither trained on, and loses only if the whole 95% interval of the difference is below zero.
    """
    embeddings = Embedder(candidate.network, cache_dir).embed_split(split)
    ours = accuracy.head_method(candidate.network.head, embeddings)
    unseen = ~evaluation.trained_on(candidate, split)
    rivals = {"plain prototypes": (baselines.baseline_method("cosine", embeddings), unseen)}
    if served:
        theirs = Embedder(served.network, cache_dir).embed_split(split)
        method = accuracy.head_method(served.network.head, theirs)
        rivals["the weights in service"] = method, unseen & ~evaluation.trained_on(served, split)
    for name, (rival, fair) in rivals.items():
        classes = np.intersect1d(np.flatnonzero(fair), usable_classes(split))
        if len(classes) < 2:
            continue
        differences = []
        for shots in _SHOTS:
            # Another seed than validation's, whose episodes picked the checkpoint.
            sampler = EpisodeSampler(split, EpisodeSpec(ways, shots, 15, ragged=True), 1, classes)
            runs = [accuracy.run_episodes(m, sampler, _EPISODES).accuracies for m in (ours, rival)]
            differences.append(runs[0] - runs[1])
        gain, interval = accuracy.mean_and_interval(np.concatenate(differences))
        if gain + interval < 0:
            return f"{-100 * gain:.1f} ± {100 * interval:.1f} points worse than {name}"
    return ""
