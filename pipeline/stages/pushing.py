"""InfraValidator and Pusher: only an export that loads and answers rightly is published."""

import dataclasses
import pathlib
import shutil
from collections.abc import Sequence

from pipeline.stages import enrolment, workspace
from pipeline.stages.assessment import Assessment
from pipeline.stages.enrolment import Enrolled
from pipeline.stages.examples import Examples
from pipeline.stages.job import Job
from pipeline.stages.weights import Weights
from pipeline.stages.workspace import Version, Workspace
from srn_tf.classifying.classifier import Classifier
from srn_tf.models.folder import Model
from srn_tf.models.lazy import LazyModel
from srn_tf.report import page
from srn_tf.report.service import ServedClassifier
from srn_tf.serving import versions
from srn_tf.serving.saved_model import exporting
from tfrecords_tools.common import outputs
from tfrecords_tools.common.errors import UserError


def export_checked(classifier: Classifier, staged: pathlib.Path) -> None:
    """Writes an export, and holds its answer against the classifier's."""
    exporting.write(classifier, staged)
    exporting.validate(classifier, staged)


def _keep_weights(folders: Workspace, weights: Weights) -> None:
    model = weights.model
    folder = folders.weights(model.card.fingerprint)
    try:
        Model.load(folder)
    except (UserError, OSError):
        outputs.remove_tree(folder)
        model.save(folder)
        if weights.trained_in:
            only_logs = shutil.ignore_patterns(*(path.name for path in folder.iterdir()), ".*")
            shutil.copytree(weights.trained_in, folder, ignore=only_logs, dirs_exist_ok=True)
    _ = LazyModel(model.card, str(folder), model).summary  # `predict` then needs no TensorFlow.


def write_history(
    job: Job,
    enrolled: Enrolled,
    assessment: Assessment,
    served: Version | None,
    notes: Sequence[str],
) -> None:
    """Writes a version's report, bank and description."""
    version = assessment.version
    folder = job.workspace.history(version.number)
    folder.mkdir(parents=True, exist_ok=True)
    service = ServedClassifier(
        version.photos,
        assessment.figures,
        version.holdout is not None,
        version.recall,
        served.recall if served else {},
        assessment.suspects,
        notes,
        enrolled.images,
    )
    model = enrolled.classifier.model.load()
    report = folder / workspace.REPORT
    page.write_report(report, model, assessment.test, cache_dir=job.cache_dir, service=service)
    enrolled.classifier.save(job.workspace.bank(version.number))
    job.workspace.record(version)


def push(
    job: Job,
    examples: Examples,
    weights: Weights,
    enrolled: Enrolled,
    assessment: Assessment,
    served: Version | None,
    notes: Sequence[str],
) -> bool:
    """Publishes the classifier, unless it is the one in service. Returns whether it did."""
    folders = job.workspace
    if served and folders.serves(served, assessment.version.weights, enrolled.classifier.bank):
        same = dataclasses.replace(assessment.version, number=served.number)
        write_history(job, enrolled, dataclasses.replace(assessment, version=same), served, notes)
        return False
    with versions.staging(folders.serving) as staged:
        export_checked(enrolled.classifier, staged)
        _keep_weights(folders, weights)
        write_history(job, enrolled, assessment, served, notes)
        versions.publish(staged, assessment.version.number)
    if examples.records.manifest.dataset != "folder":
        enrolment.write_examples(examples.records["test"], folders.root / "examples")
    return True
