"""Classifies images against classes enrolled from a few images each. Prints CSV.

Example:
  python -m srn_tf.predict --support_dir=photos new.jpg more_photos/
"""

import dataclasses
import json
import logging
import sys
from collections.abc import Iterable, Iterator

from srn_tf import flags
from srn_tf.classifying import arguments as classifier_arguments
from srn_tf.classifying import bank, predictions, sorting, support
from srn_tf.classifying.predictions import Prediction
from tfrecords_tools.common import cli, csv_files, outputs
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.common.options import Flag

_logger = logging.getLogger("srn_tf.predict")


def _handled(
    answers: Iterable[Prediction], failed: list[str], sort_into: str
) -> Iterator[Prediction]:
    for answer in answers:
        if answer.error:
            _logger.warning("Skipped %s: %s", answer.path, answer.error)
            failed.append(answer.path)
        elif sort_into:
            sorting.sort_photo(answer, sort_into)
        yield answer


@cli.command(
    __doc__,
    *classifier_arguments.FLAGS,
    classifier_arguments.METHOD,
    flags.TOP_K,
    Flag("save_bank", "", "Also save the enrolled classes to this file, for --bank."),
    Flag("explain", False, "Also name the nearest enrolled photos of the answered class."),
    Flag(
        "sort_into",
        "",
        f"Also copy each image into a folder per class here, or else {sorting.UNKNOWN_FOLDER}.",
    ),
    cli.JSON,
    paths=True,
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    request = classifier_arguments.Request(arguments)
    request.require_classes()
    if not (arguments.rest or arguments.save_bank):
        raise UserError("name at least one image or folder to classify")
    images = support.expand(arguments.rest)
    if arguments.save_bank:
        bank.prepare_target(arguments.save_bank)
    if arguments.sort_into:
        outputs.make_folder(arguments.sort_into)
    classifier = request.load()
    if arguments.save_bank:
        classifier.save(arguments.save_bank)
    top_k = min(arguments.top_k, len(classifier.classes))
    failed: list[str] = []
    predicted = classifier.predict_each(images, top_k, arguments.explain)
    answers = _handled(predicted, failed, arguments.sort_into)
    if arguments.json:
        print(json.dumps({"predictions": [dataclasses.asdict(answer) for answer in answers]}))
    else:
        csv_files.write_csv(sys.stdout, [predictions.header(top_k, arguments.explain)])
        csv_files.write_csv(sys.stdout, predictions.rows(answers, arguments.explain))
    # A stray file in a folder is only a warning; a file that was asked for by name is an error.
    if failed and (len(failed) == len(images) or set(failed) & set(arguments.rest)):
        raise UserError(f"could not read {some(failed)}")


if __name__ == "__main__":
    main()
