"""What a user would otherwise do with DINOv2 and a few photos, each tuned within `train_*`."""

import functools
import itertools
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks import workers
from benchmarks.domains import Domain, Draw
from srn_tf.methods.arrays import unit

_TUNING_DRAWS = 2
_CLASS_TOKEN, _EMBEDDING = 384, 768
_EASYFSL_INDUCTIVE = ("PrototypicalNetworks", "SimpleShot", "Finetune")

Rival = Callable[[Domain, Draw, int], float]
Classify = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""(support, labels, queries) -> answers."""


def _cosine(support: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    means = np.stack([support[labels == label].mean(axis=0) for label in np.unique(labels)])
    return np.asarray((queries @ unit(means).T).argmax(axis=1))


def _logistic(c: float, support: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return np.asarray(LogisticRegression(C=c, max_iter=200).fit(support, labels).predict(queries))


@functools.cache
def _peer() -> workers.Worker:
    return workers.Worker(workers.peer_python(), "benchmarks.peers")


def _easyfsl(name: str, support: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, support=support[None], labels=labels, queries=queries[None])
        return np.array(_peer().ask("answers", method=name, episodes=file.name))[0]


def _rival(classify: Classify, width: int, centres: bool) -> Rival:
    def measure(_domain: Domain, draw: Draw, shots: int) -> float:
        support = np.stack(
            [p.features[:width] for photos in draw.support([shots]) for _, p in photos]
        )
        queries, truth = draw.stacked_queries()
        centre = support.mean(axis=0) * centres
        labels = np.repeat(np.arange(len(draw.names)), shots)
        answers = classify(unit(support - centre), labels, unit(queries[:, :width] - centre))
        return float(np.mean(answers == truth))

    return measure


def tuned(tuning: Mapping[str, Domain], shots: Sequence[int]) -> dict[str, Rival]:
    """Each takes the class token or our embedding, centred or not, whichever does best."""
    families: dict[str, list[Classify]] = {
        "Cosine prototypes": [_cosine],
        "Logistic regression": [functools.partial(_logistic, c) for c in (10, 100, 1000)],
        "easyfsl's best inductive method": [
            functools.partial(_easyfsl, n) for n in _EASYFSL_INDUCTIVE
        ],
    }
    trials = [
        (d, draw, k) for d in tuning.values() for draw in d.draws(_TUNING_DRAWS) for k in shots
    ]

    def accuracy(setting: tuple[Classify, int, bool]) -> float:
        return float(np.mean([_rival(*setting)(*trial) for trial in trials]))

    chosen = {}
    for name, family in families.items():
        settings = itertools.product(family, (_CLASS_TOKEN, _EMBEDDING), (False, True))
        classify, width, centres = max(settings, key=accuracy)
        setting = getattr(classify, "args", ())
        print(f"{name}: {setting}, width {width}, centred: {centres}", file=sys.stderr)
        chosen[name] = _rival(classify, width, centres)
    return chosen
