"""The default classifier on six kinds of photo, as rows of the tables of docs/results.md."""

import functools
import itertools
import pathlib
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import domains, rivals
from benchmarks.domains import Domain, Draw, Keyed
from srn_tf import Classifier
from srn_tf.classifying import review
from srn_tf.classifying.self_test import SelfTest
from srn_tf.evaluation.shifts import MetaShift
from srn_tf.methods.arrays import unit

Rows = Iterator[list[Any]]
Domains = dict[str, Domain]

DRAWS = 20
SHOTS = (1, 2, 5)
_SLOW_DRAWS = 10
_MISLABEL_DRAWS = 100
_BURST_DRAWS = 1
_INT8_DRAWS = 4
_OPEN_SET_WAYS = 12
_CATALOGUE_CLASSES = 5


def _flat(groups: Sequence[Sequence[Keyed]]) -> list[Keyed]:
    return list(itertools.chain(*groups))


def _by_shots(
    suite: Domains, measure: Callable[[Domain, Draw, int], float], draws: int = DRAWS
) -> np.ndarray:
    """[shots, domains, draws]."""
    return np.array(
        [
            [
                [measure(domain, draw, shots) for draw in domain.draws(draws)]
                for domain in suite.values()
            ]
            for shots in SHOTS
        ]
    )


def _cells(accuracies: np.ndarray) -> list[str]:
    """The mean over the domains for each number of shots, with its interval over the draws."""
    by_draw = 100 * accuracies.mean(axis=1)
    intervals = 1.96 * by_draw.std(axis=1, ddof=1) / np.sqrt(by_draw.shape[1])
    return [
        f"{mean:.1f} ± {i:.1f}" for mean, i in zip(by_draw.mean(axis=1), intervals, strict=True)
    ]


def _plain(domain: Domain, draw: Draw, shots: int) -> float:
    return domain.accuracy(draw, domain.bank(draw.support([shots])))


def _with_pool(domain: Domain, draw: Draw, shots: int) -> float:
    return domain.accuracy(draw, domain.bank(draw.support([shots]), _flat(draw.rest(shots))))


def _gain_beside_strangers(domain: Domain, draw: Draw, shots: int) -> float:
    half = draw[: len(draw.names) // 2]
    bank = domain.bank(half.support([shots]), _flat(draw.rest(shots)))
    return domain.accuracy(half, bank) - _plain(domain, half, shots)


def _gain_from_one_class(domain: Domain, draw: Draw, shots: int) -> float:
    most, *others = draw.rest(shots)
    pool = [*most, *(photos[0] for photos in others[: max(1, len(most) // 9)])]
    return domain.accuracy(draw, domain.bank(draw.support([shots]), pool)) - _plain(
        domain, draw, shots
    )


def accuracy(suite: Domains, tuning: Domains) -> Rows:
    """Beside the rivals, then domain by domain, then with awkward pools."""
    found = {name: _by_shots(suite, rival) for name, rival in rivals.tuned(tuning, SHOTS).items()}
    ours = {
        "srn-tf": _by_shots(suite, _plain),
        "srn-tf, with unlabelled photos": _by_shots(suite, _with_pool),
    }
    yield ["Method | 1 shot | 2 shots | 5 shots"]
    for name, accuracies in (found | ours).items():
        yield [name, *_cells(accuracies)]
    yield [f"At 1 / 2 / 5 shots | {' | '.join(suite)}"]
    for name, accuracies in ours.items():
        yield [
            name,
            *(" / ".join(f"{100 * a:.1f}" for a in column) for column in accuracies.mean(axis=2).T),
        ]
    yield ["Points gained from a pool | 1 shot | 2 shots | 5 shots"]
    yield ["Half of it from other classes", *_cells(_by_shots(suite, _gain_beside_strangers))]
    yield ["Nine tenths of it from one class", *_cells(_by_shots(suite, _gain_from_one_class))]


def int8_cost(exact: Domains, quantised: Domains) -> Rows:
    """On the same draws."""
    before, after = (_by_shots(suite, _plain, _INT8_DRAWS) for suite in (exact, quantised))
    yield ["Points gained | 1 shot | 2 shots | 5 shots"]
    yield ["int8, against float32", *_cells(after - before)]


def _open_set(domain: Domain, draw: Draw, shots: Sequence[int], bursts: bool) -> list[float]:
    """Enrols half the classes: accuracy, mean probability, known kept, unknown admitted, AUROC."""
    inside = draw[: len(draw.names) // 2]
    support = inside.support(shots)
    if bursts:
        frames = (
            [f for _, p in photos for f in (p.path, *domains.burst(p.path))] for photos in support
        )
        support = list(map(domain.enrolled, frames))
    fitted = domain.with_bank(domain.bank(support)).fitted
    features, labels = draw.stacked_queries()
    is_known = labels < len(inside.names)
    logits = fitted.logits(features)
    ranking = fitted.calibration.rank(logits, 1)
    return [
        np.mean(ranking.positions[is_known, 0] == labels[is_known]),
        ranking.probabilities[is_known].mean(),
        ranking.known[is_known].mean(),
        ranking.known[~is_known].mean(),
        roc_auc_score(is_known, logits.max(axis=1)),
    ]


def calibration(suite: Domains) -> Rows:
    """`probability` and `known`."""
    yield ["Shots | Bursts | Accuracy | Mean probability | Known kept | Unknown admitted | AUROC"]
    for bursts, draws in ((False, DRAWS), (True, _BURST_DRAWS)):
        for name, shots in (("1", [1]), ("5", [5]), ("1 and 5", [1, 5])):
            results = [
                _open_set(domain, draw, shots, bursts)
                for domain in suite.values()
                for draw in domain.draws(draws, 2 * _OPEN_SET_WAYS)
            ]
            *shares, auroc = np.mean(results, axis=0)
            yield [
                name,
                "yes" if bursts else "no",
                *(f"{100 * s:.1f}" for s in shares),
                f"{auroc:.3f}",
            ]


def catalogue(grocery: Domain, folder: pathlib.Path) -> Rows:
    """Five classes from one catalogue image each, among fifteen from five shop photos."""
    yield ["Unlabelled photos | Recall, catalogue classes | Recall, the others"]
    for with_pool in (False, True):
        recalls = []
        for draw in grocery.draws(DRAWS):
            from_catalogue = [
                grocery.enrolled([folder / f"{n}.jpg"]) for n in draw.names[:_CATALOGUE_CLASSES]
            ]
            support = [*from_catalogue, *draw.support([5])[_CATALOGUE_CLASSES:]]
            bank = grocery.bank(support, _flat(draw.rest(5)) if with_pool else ())
            recalls.append(grocery.hits(grocery.state(bank), draw))
        halves = np.split(np.mean(recalls, axis=0), [_CATALOGUE_CLASSES])
        yield ["yes" if with_pool else "no", *(f"{100 * half.mean():.1f}" for half in halves)]


def _relative_shift(domain: Domain, shots: int, with_pool: bool) -> float:
    """Of each class's weights on the features, over support sets of the same classes."""
    (draw,) = domain.draws(1)
    random = np.random.default_rng(0)
    weights = []
    for _ in range(_SLOW_DRAWS):
        photos = [[each[i] for i in random.permutation(len(each))] for each in draw.photos]
        again = Draw(draw.names, photos, draw.queries)
        state = domain.state(
            domain.bank(again.support([shots]), _flat(again.rest(shots)) if with_pool else ())
        )
        weights.append(unit(state.class_vectors * state.gains))
    return float(MetaShift.of(np.swapaxes(weights, 0, 1)).relative.mean())


def meta_shift(suite: Domains) -> Rows:
    """How much steadier the pool makes a class."""
    yield ["Relative meta shift | 1 shot | 5 shots"]
    for with_pool in (False, True):
        means = (
            np.mean([_relative_shift(d, shots, with_pool) for d in suite.values()])
            for shots in (1, 5)
        )
        yield [
            "With unlabelled photos" if with_pool else "Without",
            *(f"{mean:.3f}" for mean in means),
        ]


def _planted_first(domain: Domain, draw: Draw) -> bool:
    """Moves one of about 100 photos to another class."""
    support = draw.support([round(100 / len(draw.names))])
    support[1].append(planted := support[0].pop())
    suspects = SelfTest.of(domain.with_bank(domain.bank(support))).suspects()
    return bool(suspects) and suspects[0]["path"] == planted[1].path


def _after_labelling(domain: Domain, draw: Draw, suggested: bool) -> float:
    """Spends two labels a class on an unlabelled folder. A class that gets none is never right."""
    pool = _flat(draw.photos)
    count = 2 * len(draw.names)
    paths = [pool[i][1].path for i in np.random.default_rng(0).permutation(len(pool))[:count]]
    if suggested:
        paths = review.review(domain.with_bank(domain.bank([], pool)), count)["to_label"]
    labelled = {posixpath.basename(posixpath.dirname(path)) for path in paths}
    kept = [label for label, name in enumerate(draw.names) if name in labelled]
    support = [[keyed for keyed in draw.photos[label] if keyed[1].path in paths] for label in kept]
    found = Draw([draw.names[i] for i in kept], support, [draw.queries[i] for i in kept])
    return domain.accuracy(found, domain.bank(support, pool)) * len(kept) / len(draw.names)


def reviewing(suite: Domains) -> Rows:
    """What `review` finds."""
    suggested = functools.partial(_after_labelling, suggested=True)
    at_random = functools.partial(_after_labelling, suggested=False)
    measures: dict[str, tuple[Callable[[Domain, Draw], float], int]] = {
        "A planted mislabel is ranked first": (_planted_first, _MISLABEL_DRAWS),
        "Accuracy from two suggested labels a class": (suggested, _SLOW_DRAWS),
        "The same from random picks": (at_random, _SLOW_DRAWS),
    }
    yield [f"Per cent | Mean | {' | '.join(suite)}"]
    for name, (measure, draws) in measures.items():
        means = [np.mean([measure(d, draw) for draw in d.draws(draws)]) for d in suite.values()]
        yield [name, *(f"{100 * mean:.1f}" for mean in (np.mean(means), *means))]


def open_domains(
    data: pathlib.Path, work: pathlib.Path, tuning: bool, precision: str = "float32"
) -> Domains:
    """With DINOv2-small, whose features are cached under `work`."""
    classifier = Classifier.load(cache_dir=work / "suite_cache", precision=precision)
    return {name: Domain(classifier, data / path, tuning) for name, path in domains.FOLDERS.items()}
