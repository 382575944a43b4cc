"""The main job: from images to a trained, tested and exported classifier.

Run it again whenever the images change; it redoes only what it must. The output folder remembers
its source and recipe. With no source, a new folder gets a demonstration on drawn characters.

Example:
  python -m pipeline.run --source=photos --output_dir=my_model
"""

import json

from pipeline.records import build
from pipeline.records.config import SourceConfig
from pipeline.runners import jobs
from pipeline.stages import chain, statistics, summary
from pipeline.stages.settings import Settings
from pipeline.stages.state import Run
from pipeline.stages.workspace import Workspace
from srn_tf import flags
from srn_tf.training import plan
from srn_tf.training.config import RuntimeConfig, TrainConfig
from tfrecords_tools.common import cli, outputs
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.options import Flag
from tfrecords_tools.records import Records


def _prepare(arguments: cli.Arguments) -> Run:
    """Checks all that can be checked before anything is written."""
    jobs.check_options(arguments.rest)
    workspace = Workspace(arguments.output_dir)
    source, overrides = arguments.given_for(SourceConfig), arguments.given_for(TrainConfig)
    settings = Settings.resolve(workspace.root, source, arguments.recipe, overrides)
    config, runtime = settings.train_config(), arguments.build(RuntimeConfig)
    plan.check_backbone(config.backbone)
    if not arguments.republish:
        build.check_source(settings.source_config(), workspace.root)
    return Run(
        workspace, settings, config, runtime, arguments.rest, arguments.confirm_class_changes
    )


@cli.command(
    __doc__,
    Flag("output_dir", "srn_output", "Folder for everything that the job makes.", required=True),
    SourceConfig,
    flags.RECIPE,
    flags.CONFIRM,
    Flag("republish", 0, "Serve this earlier version again, under a new number.", minimum=0),
    Flag("keep_versions", 0, "Delete all but this many versions; 0 keeps all.", minimum=0),
    cli.JSON,
    TrainConfig,
    RuntimeConfig,
    pass_unknown=True,
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    run = _prepare(arguments)
    workspace = run.workspace
    outputs.make_folder(str(workspace.root))
    with outputs.locked(workspace.root):
        workspace.clear_leftovers()
        run.served = workspace.served()
        if arguments.republish:
            workspace.republish(arguments.republish)
            run.records, run.status = Records(workspace.records), "republished"
            run.photos = statistics.photos_to_enrol(run.records)
        else:
            chain.run_stages(run)
        version = workspace.served()
        assert version is not None
        workspace.follow(version)
        if arguments.keep_versions:
            workspace.prune(arguments.keep_versions)
    outcome = summary.summarise(run, version)
    print(json.dumps(outcome) if arguments.json else summary.text(run, outcome))
    if reason := summary.failure(outcome):
        raise UserError(reason)


if __name__ == "__main__":
    main()
