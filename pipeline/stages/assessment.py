"""Evaluator, for the classifier: tests it as it will be served, beside the one in service."""

import contextlib
import dataclasses
from typing import Any

from pipeline.stages.enrolment import Enrolled
from pipeline.stages.examples import Examples
from pipeline.stages.job import Job
from pipeline.stages.workspace import Version
from srn_tf.classifying import support
from srn_tf.classifying.classifier import Classifier
from srn_tf.evaluation import benchmark, intervals
from srn_tf.evaluation.config import REPORT_EPISODES, EpisodeConfig
from srn_tf.evaluation.overlap import trained_on
from srn_tf.models.folder import Model
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.episodes import usable_classes
from tfrecords_tools.images.labelled import LabelledImages
from tfrecords_tools.records import Split

_CONFUSED_SHARE = 0.25
_NOTABLE_DROP = 0.25
_HEADLINE = ("accuracy", "interval", "photos", "classes", "unknown_photos", "unknown_admitted")

Figures = dict[str, Any]
"""As `Classifier.evaluate` returns them."""


@dataclasses.dataclass(frozen=True)
class Assessment:
    """How good the new classifier is.

    Attributes:
        version: what would be pushed.
        figures: on the holdout, or else from cross-validation; None if there is neither.
        test: the test classes, if there are some that the weights never trained on.
        objection: why it must not replace the one in service, or nothing.
    """

    version: Version
    figures: Figures | None
    suspects: list[dict[str, Any]]
    test: Split | None
    objection: str
    notes: list[str]


def _confused_pairs(figures: Figures, photos: dict[str, int]) -> list[list[str]]:
    pairs = {
        tuple(sorted((pair["class"], pair["predicted"])))
        for pair in figures["confusions"]
        if pair["photos"] >= max(2, _CONFUSED_SHARE * photos[pair["class"]])
    }
    return sorted(map(list, pairs))


def _changes(new: Version, served: Version | None) -> list[str]:
    """How the classifier differs from the one in service."""
    lists = {"Often confused": [" with ".join(pair) for pair in new.confused]}
    if served:
        fell = (
            n for n, now in new.recall.items() if now <= served.recall.get(n, 0) - _NOTABLE_DROP
        )
        lists = {
            "Classes added": sorted(new.photos.keys() - served.photos.keys()),
            "Classes removed": sorted(served.photos.keys() - new.photos.keys()),
            "Recall fell": [f"{n} ({served.recall[n]:.0%} to {new.recall[n]:.0%})" for n in fell],
            "Now confused": [" with ".join(p) for p in new.confused if p not in served.confused],
        }
    return [f"{heading}: {some(items)}." for heading, items in lists.items() if items]


def _compare(holdout: LabelledImages, new: Figures, old: Figures, number: int) -> tuple[str, str]:
    """Returns a note and any objection, from the photos that are fair to both versions."""
    paths = holdout.paths()
    unfair = {leak["path"] for figures in (new, old) for leak in figures["left_out"]}
    unfair |= {path for name in new["unknown_classes"] for path in paths[name]}
    fair = {path for listed in paths.values() for path in listed} - unfair - set(new["unreadable"])
    new_wrong, old_wrong = (
        {m["path"] for m in figures["mistakes"]} & fair for figures in (new, old)
    )
    old_wrong |= {path for name in old["unknown_classes"] for path in paths[name]} & fair
    lost, gained = len(new_wrong - old_wrong), len(old_wrong - new_wrong)
    counts = f"of {len(fair):,} holdout photos, {gained} are newly right and {lost} newly wrong"
    objection = (
        f"it is clearly worse than version {number}" if intervals.clearly_more(lost, gained) else ""
    )
    return f"Beside version {number}: {counts}.", objection


def _served_figures(job: Job, served: Version, holdout: LabelledImages) -> Figures | None:
    """None if the holdout cannot judge that version, or its files are damaged."""
    with contextlib.suppress(UserError, OSError):
        folder, bank = job.workspace.weights(served.weights), job.workspace.bank(served.number)
        return Classifier.load(folder, bank, job.cache_dir).evaluate(support.as_images(holdout))
    return None


def _episode_results(job: Job, examples: Examples, model: Model) -> tuple[Split | None, list[Any]]:
    test = examples.records.distinct("test")
    if len(usable_classes(test)) < 2 or trained_on(model, test).any():
        return None, []
    config = EpisodeConfig(episodes=REPORT_EPISODES, ragged=True)
    found = benchmark.evaluate(model, examples.records, config, cache_dir=job.cache_dir)
    return test, found["results"]


def _label_notes(enrolled: Enrolled, suspects: list[dict[str, Any]]) -> list[str]:
    classes = enrolled.classifier.bank.classes.values()
    lists = {
        "Near-copies, counted as one photo with their twins": [
            photo.path for photos in classes for photo in photos.values() if photo.is_copy
        ],
        "Possibly mislabelled": [f"{s['path']} (like {s['likely_class']})" for s in suspects],
    }
    return [f"{heading}: {some(items, 3)}." for heading, items in lists.items() if items]


def assess(job: Job, examples: Examples, enrolled: Enrolled, served: Version | None) -> Assessment:
    """Scores the classifier on all its classes, and the weights in episodes of unseen classes."""
    classifier = enrolled.classifier
    model = classifier.model.load()
    own = enrolled.self_test.figures()
    is_folder = examples.records.manifest.dataset == "folder"
    suspects = enrolled.self_test.suspects() if is_folder else []
    notes = _label_notes(enrolled, suspects) if is_folder else []
    on_holdout, objection = None, ""
    if holdout := examples.holdout:
        try:
            on_holdout = classifier.evaluate(support.as_images(holdout))
        except UserError as error:
            notes.append(f"No holdout figure: {error}.")
        if on_holdout and (leaks := [leak["path"] for leak in on_holdout["left_out"]]):
            notes.append(f"Left out of the holdout, as copies of enrolled photos: {some(leaks)}.")
        if on_holdout and served and (earlier := _served_figures(job, served, holdout)):
            note, objection = _compare(holdout, on_holdout, earlier, served.number)
            notes.append(note)
    test, results = _episode_results(job, examples, model)
    version = Version(
        job.workspace.next_number(),
        examples.inputs_key,
        examples.training_key,
        model.card.fingerprint,
        classifier.classes,
        own["recall"] if own else {},
        _confused_pairs(own, classifier.classes) if own else [],
        results,
        on_holdout and {key: on_holdout[key] for key in _HEADLINE},
        enrolled.self_test.headline(),
    )
    notes += _changes(version, served)
    return Assessment(version, on_holdout or own, suspects, test, objection, notes)
