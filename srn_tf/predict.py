"""Classifies images against classes enrolled from a few images each. Prints CSV.

Example:
  python -m srn_tf.predict --support_dir=photos new.jpg more_photos/
"""

import dataclasses
import json
import logging
import sys
from collections.abc import Iterable, Iterator

from srn_tf import flags, tables
from srn_tf.classifying import arguments as classifier_arguments
from srn_tf.classifying import bank, predictions, support
from srn_tf.classifying.predictions import Prediction
from tfrecords_tools.common import cli, csv_files
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.common.options import Flag

_logger = logging.getLogger("srn_tf.predict")

SAVE_BANK = Flag("save_bank", "", "Also save the enrolled classes to this file, for --bank.")
PRECISION = Flag(
    "precision",
    "float32",
    "Of the backbone. The mixed ones are for hardware that has them, and shift answers slightly.",
    choices=tables.PRECISIONS,
)


def _noting_failures(answers: Iterable[Prediction], failed: list[str]) -> Iterator[Prediction]:
    for answer in answers:
        if answer.error:
            _logger.warning("Skipped %s: %s", answer.path, answer.error)
            failed.append(answer.path)
        yield answer


@cli.command(
    __doc__, *classifier_arguments.FLAGS, flags.TOP_K, SAVE_BANK, PRECISION, cli.JSON, paths=True
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    request = classifier_arguments.Request(arguments)
    if not request.class_names:
        raise UserError("no classes to choose from; pass --support_dir or --bank")
    if not (arguments.rest or arguments.save_bank):
        raise UserError("name at least one image or folder to classify")
    if arguments.save_bank:
        bank.prepare_target(arguments.save_bank)
    images = support.expand(arguments.rest)
    classifier, failed = request.load(arguments.precision), list[str]()
    if arguments.save_bank:
        classifier.save(arguments.save_bank)
    top_k = min(arguments.top_k, len(classifier.classes))
    answers = _noting_failures(classifier.predict_each(images, top_k), failed)
    if arguments.json:
        print(json.dumps({"predictions": [dataclasses.asdict(answer) for answer in answers]}))
    else:
        csv_files.write_csv(sys.stdout, [predictions.header(top_k)])
        csv_files.write_csv(sys.stdout, predictions.rows(answers))
    # A stray file in a folder is only a warning; a file that was asked for by name is an error.
    if failed and (len(failed) == len(images) or set(failed) & set(arguments.rest)):
        raise UserError(f"could not read {some(failed)}")


if __name__ == "__main__":
    main()
