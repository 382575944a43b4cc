"""The stages that need TensorFlow."""

import dataclasses
import shutil

from pipeline.stages import blessing, enrolment, workspace
from pipeline.stages.state import Run
from pipeline.stages.workspace import Version
from srn_tf import tables
from srn_tf.evaluation import evaluation
from srn_tf.evaluation.config import REPORT_EPISODES, EpisodeConfig
from srn_tf.models import card, presets
from srn_tf.models.folder import Model
from srn_tf.report import page
from srn_tf.serving import versions
from srn_tf.serving.saved_model import exporting
from srn_tf.training.loop import DivergedError
from srn_tf.training.run import train
from tfrecords_tools.episodes import usable_classes


def train_model(run: Run) -> None:
    """Trainer. A run that diverges counts as refused, if there are other weights to serve."""
    try:
        run.candidate = train(run.plan, run.runtime, run.cache_dir) if run.plan else None
    except DivergedError as error:
        if not run.served and run.config.backbone in tables.BACKBONES:
            raise
        run.verdict = "refused"
        run.notes.append(f"New weights refused: {error}.")


def evaluate_weights(run: Run) -> None:
    """Evaluator, for the weights: settles which ones will serve."""
    served = Model.load(run.workspace.weights(run.served.weights)) if run.served else None
    if run.candidate:
        val, ways = run.records["val"], run.config.val_ways
        objection = blessing.objection(run.candidate, served, val, ways, run.cache_dir)
        if not objection:
            run.model, run.verdict = run.candidate, "blessed"
            run.notes.append("New weights blessed.")
            return
        run.verdict = "refused"
        fallback = "the last good weights" if served else "plain prototypes"
        run.notes.append(f"New weights refused: {objection}. Enrolled on {fallback} instead.")
    if served:
        run.model = served
    elif run.candidate and run.config.backbone in tables.BACKBONES:
        run.model = run.candidate.with_head(head="proto")
    else:
        run.model = presets.starting_model(run.config.backbone, run.records.manifest.image_size)


def evaluate_classifier(run: Run) -> None:
    """Evaluator, for the classifier: enrols today's classes, and tests it as it will be served."""
    run.classifier = enrolment.enrol(run.model, run.records, run.cache_dir)
    results, test = [], run.records["test"]
    if len(usable_classes(test)) >= 2 and not evaluation.trained_on(run.model, test).any():
        run.test = test
        config = EpisodeConfig(episodes=REPORT_EPISODES, ragged=True)
        found = evaluation.evaluate(run.model, run.records, config, cache_dir=run.cache_dir)
        results = found["results"]
    recall, confused = enrolment.self_test(run.classifier)
    run.version = Version(
        run.workspace.next_number(),
        run.inputs_key,
        run.training_key,
        run.model.card.fingerprint,
        run.classifier.classes,
        recall,
        confused,
        results,
    )
    run.notes += enrolment.changes(run.version, run.served)


def _keep_weights(run: Run) -> None:
    folder = run.workspace.weights(run.version.weights)
    if card.is_model_folder(folder):
        return
    run.model.save(folder)
    if run.plan and run.verdict == "blessed":
        only_logs = shutil.ignore_patterns(*(path.name for path in folder.iterdir()), ".*")
        shutil.copytree(run.plan.model_dir, folder, ignore=only_logs, dirs_exist_ok=True)


def _write_history(run: Run) -> None:
    version, folder = run.version, run.workspace.history(run.version.number)
    before = run.served.recall if run.served else {}
    rows = [(n, count, version.recall.get(n), before.get(n)) for n, count in version.photos.items()]
    service = {"notes": run.notes, "classes": sorted(rows, key=lambda row: row[2] or 0)}
    folder.mkdir(parents=True, exist_ok=True)
    report = folder / workspace.REPORT
    page.write_report(report, run.model, run.test, cache_dir=run.cache_dir, service=service)
    run.classifier.save(folder / workspace.BANK)
    run.workspace.record(version)


def push(run: Run) -> None:
    """InfraValidator and Pusher: only an export that loads and answers rightly is published."""
    served, same_photos = run.served, run.classifier.bank.digests() == run.served_photos
    same_weights = served and served.weights == run.version.weights
    if served and same_weights and same_photos and run.workspace.is_newest(served):
        run.workspace.record(dataclasses.replace(run.version, number=served.number))
        run.status = "unchanged"
        return
    with versions.staging(run.workspace.serving) as staged:
        exporting.write(run.classifier, staged)
        exporting.validate(run.classifier, staged)
        _keep_weights(run)
        _write_history(run)
        versions.publish(staged, run.version.number)
    if run.records.manifest.dataset != "folder":
        enrolment.write_examples(run.records["test"], run.workspace.root / "examples")
    run.status = "pushed"
