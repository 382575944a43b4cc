"""Exports a model, with any enrolled classes: for TF Serving, or as one LiteRT file.

Example:
  python -m srn_tf.export --model_dir=model --support_dir=photos --export_dir=serving
"""

import dataclasses
import logging
import os

from srn_tf import flags
from srn_tf.classifying import arguments as classifier_arguments
from srn_tf.classifying.arguments import Request
from srn_tf.runtimes import startup
from srn_tf.serving import versions
from tfrecords_tools.common import cli, outputs
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.options import Flag
from tfrecords_tools.images import folders

_logger = logging.getLogger("srn_tf.export")


def _export_saved_model(request: Request, arguments: cli.Arguments) -> str:
    folders.require_choice(request.class_names)
    if request.precision == "int8":
        raise UserError("a SavedModel computes in float32; enrol in that, or pass --format=litert")
    if request.precision != "float32":
        _logger.warning(
            "The export is float32, so its answers will differ a little from the bank's"
        )
    if not arguments.confirm_class_changes:
        versions.refuse_lost_classes(arguments.export_dir, request.class_names)
    with versions.staging(arguments.export_dir) as staged:
        classifier = request.load()
        startup.import_tensorflow()
        from srn_tf.serving.saved_model import exporting

        exporting.write(classifier, staged, arguments.top_k)
        exporting.validate(classifier, staged)
        number = max(versions.listed(arguments.export_dir), default=0) + 1
        return str(versions.publish(staged, number))


def _export_litert(request: Request, arguments: cli.Arguments) -> str:
    request.require_classes()
    if request.precision.startswith("mixed"):
        raise UserError(f"LiteRT computes in float32 or int8, not in {request.precision}")
    folder = arguments.export_dir
    model, labels = (
        os.path.join(folder, n) for n in (versions.LITERT_MODEL, versions.LITERT_LABELS)
    )
    if os.path.exists(labels) and not os.path.exists(model):
        raise UserError(f"will not overwrite {labels}, which belongs to no export")
    outputs.make_folder(folder)
    classifier = request.load()
    startup.import_tensorflow()
    from srn_tf.serving import litert

    litert.write(classifier, folder)
    return str(model)


@cli.command(
    __doc__,
    Flag("export_dir", "", "Folder of numbered versions, or for the LiteRT file.", required=True),
    Flag("format", "saved_model", "What to write.", choices=("saved_model", "litert")),
    *classifier_arguments.FLAGS,
    classifier_arguments.METHOD,
    dataclasses.replace(flags.TOP_K, default=versions.TOP_K),
    flags.CONFIRM,
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    request = Request(arguments)
    export = _export_litert if arguments.format == "litert" else _export_saved_model
    print(f"Exported {export(request, arguments)} with {len(request.class_names)} classes enrolled")


if __name__ == "__main__":
    main()
