"""Measures accuracy, with 95% intervals: in few-shot episodes, or of a classifier on a holdout.

With --records_dir, on episodes of classes that the model never trained on. With --holdout_dir, on
labelled photos, for the classes of --support_dir or --bank as they would be served.

Example:
  python -m srn_tf.evaluate --model_dir=model --records_dir=records --ways=5 --shots=1,5
  python -m srn_tf.evaluate --support_dir=photos --holdout_dir=later_photos
"""

import dataclasses
import json
from typing import Any

from srn_tf import flags
from srn_tf.classifying import arguments as classifier_arguments
from srn_tf.classifying import support
from srn_tf.evaluation import wording
from srn_tf.evaluation.config import EpisodeConfig, MethodConfig
from srn_tf.models.lazy import LazyModel
from tfrecords_tools.common import cli
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images.labelled import LabelConfig
from tfrecords_tools.records import Records

_EPISODE_FLAGS = {"records_dir", "one_view", "baseline", *EpisodeConfig().flag_values()}
_SHARED_FLAGS = {"model_dir", "method", "cache_dir", "json"}


def _on_holdout(arguments: cli.Arguments) -> dict[str, Any]:
    if stray := _EPISODE_FLAGS & arguments.given.keys():
        raise UserError(f"--{min(stray)} is for episodes, and does not go with --holdout_dir")
    request = classifier_arguments.Request(arguments)
    request.require_classes()
    labels = dataclasses.replace(arguments.build(LabelConfig), image_dir="")
    holdout = support.labelled(arguments.holdout_dir, labels)
    return request.load().evaluate(holdout)


def _on_episodes(arguments: cli.Arguments) -> dict[str, Any]:
    if stray := arguments.given.keys() - _EPISODE_FLAGS - _SHARED_FLAGS:
        raise UserError(f"--{min(stray)} needs --holdout_dir")
    if not (arguments.records_dir and arguments.model_dir):
        raise UserError("--model_dir and --records_dir are required, or else --holdout_dir")
    config = arguments.build(EpisodeConfig)
    how = arguments.build(MethodConfig)
    records = Records(arguments.records_dir)
    lazy = LazyModel.open(arguments.model_dir)
    records.require_size(lazy.card.image_size)
    config.samplers(records.distinct(config.split))
    model = lazy.load()
    from srn_tf.evaluation.benchmark import evaluate

    return evaluate(model, records, config, how, arguments.cache_dir)


@cli.command(
    __doc__,
    dataclasses.replace(cli.RECORDS_DIR, required=False),
    flags.HOLDOUT_DIR,
    *classifier_arguments.FLAGS,
    EpisodeConfig,
    MethodConfig,
    cli.JSON,
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    found = _on_holdout(arguments) if arguments.holdout_dir else _on_episodes(arguments)
    describe = wording.holdout_text if arguments.holdout_dir else wording.episodes_text
    print(json.dumps(found) if arguments.json else describe(found))


if __name__ == "__main__":
    main()
