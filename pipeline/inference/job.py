"""Labels a folder with an export: lists the files, runs the Beam job, and joins its parts."""

import json
import posixpath
import uuid
from collections.abc import Iterator, Sequence

from pipeline.runners import jobs
from srn_tf.classifying import predictions
from srn_tf.classifying.predictions import Prediction
from srn_tf.serving import versions
from srn_tf.serving.versions import ExportInfo
from tfrecords_tools.common import csv_files, files, outputs
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images import folders

_PIXELS_PER_TASK, _MOST_PER_TASK = 12_000_000, 256


def skipped_path(output: str) -> str:
    """Where the unreadable files are listed."""
    return f"{posixpath.splitext(output)[0]}.skipped.csv"


def _results(tasks: Sequence[str], skipped: list[list[str]]) -> Iterator[Prediction]:
    for task in tasks:
        for fields in json.loads(files.read(f"{task}.done")):
            prediction = Prediction(*fields)
            if prediction.error:
                skipped.append([prediction.path, prediction.error])
            yield prediction


def label_folder(export_dir: str, source: str, output: str, beam: Sequence[str]) -> tuple[int, int]:
    """Writes the CSV file `output`. Returns how many images were (labelled, unreadable)."""
    jobs.check_options(beam)
    version_dir = versions.find(files.absolute(export_dir))
    info = ExportInfo.read(version_dir)
    if not info.classes:
        raise UserError(f"{version_dir} has no enrolled classes; export with --support_dir")
    paths, output = folders.image_paths(files.absolute(source)), files.absolute(output)
    outputs.prepare_output(output, ".csv")
    scratch = f"{files.split(output)[0]}/.labelling-{uuid.uuid4().hex}"
    outputs.make_folder(scratch)
    try:
        step, tasks = min(_MOST_PER_TASK, _PIXELS_PER_TASK // info.image_size**2), []
        for first in range(0, len(paths), step):
            tasks.append(f"{scratch}/{first}")
            files.filesystem(scratch).pipe_file(
                tasks[-1], json.dumps(paths[first : first + step]).encode()
            )
        from pipeline.inference import steps

        jobs.run_pipeline(tasks, steps.label_chunks(version_dir, info.image_size), beam)
        skipped: list[list[str]] = []
        rows = predictions.rows(_results(tasks, skipped))
        with outputs.replacing(output, "w", encoding="utf-8", newline="") as file:
            csv_files.write_csv(file, [predictions.header()])
            csv_files.write_csv(file, (row[:4] for row in rows))
            if len(skipped) == len(paths):
                raise UserError(f"no file is readable, such as {': '.join(skipped[0])}")
        csv_files.replace_csv(skipped_path(output), [["path", "reason"], *skipped])
    finally:
        outputs.remove_tree(scratch)
    return len(paths) - len(skipped), len(skipped)
