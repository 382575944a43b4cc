"""Pretrains a backbone, then trains on episodes. The same command resumes a stopped run.

Example:
  python -m srn_tf.train --recipe=cifar_fs_conv4 --records_dir=records --model_dir=model
"""

from srn_tf import configs, flags
from srn_tf.models.card import ModelCard
from srn_tf.runtimes import startup
from srn_tf.training.config import RuntimeConfig, TrainFlags
from srn_tf.training.plan import Plan
from tfrecords_tools.common import cli
from tfrecords_tools.records import Records


@cli.command(
    __doc__,
    cli.RECORDS_DIR,
    flags.MODEL_DIR,
    flags.RECIPE,
    TrainFlags,
    RuntimeConfig,
    flags.CACHE_DIR,
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    config = configs.load_recipe(arguments.recipe, arguments.given_for(TrainFlags))
    plan = Plan(config, Records(arguments.records_dir), arguments.model_dir)
    if not plan.finished:
        startup.import_tensorflow()
        from srn_tf.training.run import train

        card = train(plan, arguments.build(RuntimeConfig), arguments.cache_dir).card
    else:
        card = ModelCard.read(plan.model_dir)
    verb = "Already trained:" if plan.finished else "Trained"
    print(
        f"{verb} {plan.model_dir} in {card.training_seconds:.0f} s; "
        f"validation accuracy {card.validation_accuracy:.1%}"
    )


if __name__ == "__main__":
    main()
