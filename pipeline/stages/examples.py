"""ExampleGen: brings the records up to date, and lists the holdout and the unlabelled photos."""

import dataclasses
from typing import Any

from pipeline.records.build import BuildOptions, build_records
from pipeline.stages import statistics
from pipeline.stages.job import Job
from pipeline.stages.statistics import Photos
from srn_tf.training import meaning
from tfrecords_tools.common import files, formats
from tfrecords_tools.images import folders, locating
from tfrecords_tools.images.labelled import LabelledImages, read_labelled
from tfrecords_tools.records import Records


@dataclasses.dataclass(frozen=True)
class Examples:
    """All the images of a run.

    Attributes:
        photos: the digests of those to enrol.
        run_meaning: all that training depends on.
        training_key: a hash of that.
        inputs_key: a hash of everything that a version depends on.
    """

    records: Records
    photos: Photos
    holdout: LabelledImages | None
    unlabelled: list[str]
    run_meaning: dict[str, Any]
    training_key: str
    inputs_key: str
    notes: list[str]


def _excluded(job: Job) -> dict[str, str]:
    serving = job.settings.serving_config()
    others = {
        serving.holdout_dir: "the holdout",
        serving.unlabelled_dir: "the unlabelled photos",
        files.absolute(job.workspace.root): "the output folder",
    }
    return {path: what for path, what in others.items() if path}


def named_holdout(job: Job) -> LabelledImages | None:
    """That of `--holdout_dir`."""
    folder = job.settings.serving_config().holdout_dir
    labels = dataclasses.replace(job.settings.source_config(), image_dir="")
    return read_labelled(folder, labels) if folder else None


def generate_examples(job: Job) -> Examples:
    """A test folder that shares its classes with the others is never enrolled unasked."""
    source = job.settings.source_config()
    serving = job.settings.serving_config()
    excluded = _excluded(job)
    options = BuildOptions(excluded, keep_unlisted=True, holds_out_test=not serving.enroll_test)
    records = build_records(source, job.workspace.records, job.beam, options)
    holdout = named_holdout(job)
    notes = [f"Left out of the holdout: {item}." for item in (holdout.left_out if holdout else ())]
    if source.dataset == "folder" and options.holds_out_test:
        _, test = read_labelled(source.source, source, excluded).without_holdout()
        if test:
            count = len(test.entries)
            notes.append(f"The {count:,} test photos are not enrolled; --enroll_test enrols them.")
        holdout = holdout or test
    pool = serving.unlabelled_dir
    unlabelled = folders.image_paths(pool, excluded) if pool else []
    run_meaning = meaning.run_meaning(job.config, records)
    training_key = meaning.run_key(job.config, run_meaning)
    inputs = [
        training_key,
        [split.fingerprint for split in records.splits()],
        holdout.entries if holdout else [],
        [locating.describe("", path) for path in unlabelled],
        [serving.keep_known, serving.min_probability],
    ]
    photos = statistics.photos_to_enrol(records)
    notes += statistics.anomalies(photos)
    inputs_key = formats.fingerprint(inputs)
    return Examples(
        records, photos, holdout, unlabelled, run_meaning, training_key, inputs_key, notes
    )
