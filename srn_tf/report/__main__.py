"""Writes one self-contained HTML page on a model: accuracy, mistakes and the paper's analyses.

Example:
  python -m srn_tf.report --model_dir=model --records_dir=records --output=report.html
"""

import dataclasses

from srn_tf import flags
from srn_tf.evaluation.config import REPORT_EPISODES, EpisodeConfig
from srn_tf.models.card import ModelCard
from srn_tf.runtimes import startup
from tfrecords_tools.common import cli, outputs
from tfrecords_tools.common.options import Flag
from tfrecords_tools.records import Records

_EPISODE_FLAGS = {flag.name: flag for flag in EpisodeConfig.flags()}


@cli.command(
    __doc__,
    flags.MODEL_DIR,
    cli.RECORDS_DIR,
    Flag("output", "", "The HTML file to write.", required=True),
    Flag("baseline_dir", "", "A trained ProtoNet⁺ to compare with; else plain prototypes are."),
    _EPISODE_FLAGS["split"],
    dataclasses.replace(_EPISODE_FLAGS["ways"], default=5),
    dataclasses.replace(_EPISODE_FLAGS["episodes"], default=REPORT_EPISODES),
    flags.CACHE_DIR,
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    records = Records(arguments.records_dir)
    folders = [folder for folder in (arguments.model_dir, arguments.baseline_dir) if folder]
    for folder in folders:
        records.require_size(ModelCard.read(folder).image_size)
    split = records.distinct(arguments.split)
    EpisodeConfig(ragged=True).samplers(split)
    outputs.prepare_output(arguments.output, ".html")
    startup.import_tensorflow()
    from srn_tf.models.folder import Model
    from srn_tf.report.page import write_report

    baseline = Model.load(arguments.baseline_dir) if arguments.baseline_dir else None
    model, sizes = Model.load(arguments.model_dir), (arguments.ways, arguments.episodes)
    write_report(arguments.output, model, split, baseline, *sizes, arguments.cache_dir)
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
