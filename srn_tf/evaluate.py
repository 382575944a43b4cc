"""Measures few-shot accuracy, with 95% intervals, on classes that the model never trained on.

Example:
  python -m srn_tf.evaluate --model_dir=model --records_dir=records --ways=5 --shots=1,5
"""

import json

from srn_tf import flags
from srn_tf.evaluation.config import EpisodeConfig, MethodConfig
from srn_tf.evaluation.wording import result_text
from srn_tf.models.card import ModelCard
from srn_tf.runtimes import startup
from tfrecords_tools.common import cli
from tfrecords_tools.records import Records


@cli.command(
    __doc__,
    flags.MODEL_DIR,
    cli.RECORDS_DIR,
    EpisodeConfig,
    MethodConfig,
    flags.CACHE_DIR,
    cli.JSON,
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    config, records = arguments.build(EpisodeConfig), Records(arguments.records_dir)
    records.require_size(ModelCard.read(arguments.model_dir).network["image_size"])
    config.samplers(records[config.split])
    startup.import_tensorflow()
    from srn_tf.evaluation.evaluation import evaluate
    from srn_tf.models.folder import Model

    model, how = Model.load(arguments.model_dir), arguments.build(MethodConfig)
    found = evaluate(model, records, config, how, arguments.cache_dir)
    if arguments.json:
        print(json.dumps(found))
        return
    outside = f", from {found['outside_weights']}" if found["outside_weights"] else ""
    print(
        f"{found['dataset']}, {found['split']} classes, {found['episodes']:,} episodes, "
        f"{found['views']} view(s); {found['backbone']}{outside}, {found['head']} head"
    )
    print("\n".join(map(result_text, found["results"])))


if __name__ == "__main__":
    main()
