"""The main job: from images to a trained, tested and exported classifier.

Run it again whenever the images change; it redoes only what it must. The output folder remembers
its source and flags. With no source, a new folder gets a demonstration on drawn characters.

Example:
  python -m pipeline.run --source=photos --output_dir=my_model
"""

import dataclasses
import json

from pipeline.records import build
from pipeline.records.config import SourceConfig
from pipeline.runners import jobs
from pipeline.stages import chain, examples, republishing, summary
from pipeline.stages.job import Job, Outcome, Status, Verdict
from pipeline.stages.settings import ServingConfig, Settings
from pipeline.stages.workspace import Workspace
from srn_tf import flags
from srn_tf.training import plan
from srn_tf.training.config import RuntimeConfig, TrainFlags
from tfrecords_tools.common import cli, outputs
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.options import Flag
from tfrecords_tools.images import folders
from tfrecords_tools.records import Records


def _prepare(arguments: cli.Arguments) -> Job:
    """Checks all that can be checked before anything is written."""
    jobs.check_options(arguments.rest)
    workspace = Workspace(arguments.output_dir)
    given = Settings(
        arguments.given_for(SourceConfig),
        arguments.recipe,
        arguments.given_for(TrainFlags),
        arguments.given_for(ServingConfig),
    )
    settings = given.resolve(workspace.root, has_served=workspace.next_number() > 1)
    runtime = arguments.build(RuntimeConfig)
    confirmed = arguments.confirm_class_changes
    job = Job(workspace, settings, settings.train_config(), runtime, arguments.rest, confirmed)
    plan.check_starting_points(job.config)
    if not arguments.republish:
        build.check_source(settings.source_config(), workspace.root)
        examples.named_holdout(job)
        if pool := settings.serving_config().unlabelled_dir:
            folders.require_folder(pool)
    return job


def _update(job: Job) -> Outcome:
    """Flags are remembered once they have worked; those of a first run, at once."""
    workspace = job.workspace
    if workspace.served() is None:
        job.settings.save(workspace.root)
    repairs = republishing.repair(workspace)
    outcome = chain.run_stages(job, examples.generate_examples(job))
    if outcome.status is not Status.HELD and outcome.verdict is not Verdict.REFUSED:
        job.settings.save(workspace.root)
    repaired = repairs and outcome.status is Status.UNCHANGED
    status = Status.REPUBLISHED if repaired else outcome.status
    return dataclasses.replace(outcome, status=status, notes=[*repairs, *outcome.notes])


@cli.command(
    __doc__,
    Flag("output_dir", "srn_output", "Folder for everything that the job makes.", required=True),
    SourceConfig,
    ServingConfig,
    flags.RECIPE,
    flags.CONFIRM,
    Flag("republish", 0, "Serve this earlier version again, under a new number.", minimum=0),
    Flag("keep_versions", 0, "Delete all but this many versions; 0 keeps all.", minimum=0),
    cli.JSON,
    TrainFlags,
    RuntimeConfig,
    pass_unknown=True,
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    job = _prepare(arguments)
    workspace = job.workspace
    outputs.make_folder(str(workspace.root))
    with outputs.locked(workspace.root):
        workspace.clear_leftovers()
        if arguments.republish:
            republishing.republish(workspace, arguments.republish)
            outcome = Outcome(Status.REPUBLISHED)
        else:
            outcome = _update(job)
        version = workspace.served()
        assert version is not None
        workspace.follow(version)
        if arguments.keep_versions:
            workspace.prune(arguments.keep_versions)
    records = Records(workspace.records)
    found = summary.summarise(workspace, outcome, version, records)
    print(json.dumps(found) if arguments.json else summary.text(workspace, records, found))
    if reason := summary.failure(found):
        raise UserError(reason)


if __name__ == "__main__":
    main()
