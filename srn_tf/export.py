"""Exports a model, with any enrolled classes, as the next version for TF Serving.

Example:
  python -m srn_tf.export --model_dir=model --support_dir=photos --export_dir=serving
"""

import dataclasses

from srn_tf import flags
from srn_tf.classifying import arguments as classifier_arguments
from srn_tf.serving import versions
from tfrecords_tools.common import cli
from tfrecords_tools.common.options import Flag

EXPORT_DIR = Flag("export_dir", "", "Folder of numbered versions.", required=True)
TOP_K = dataclasses.replace(flags.TOP_K, default=versions.TOP_K)


@cli.command(__doc__, EXPORT_DIR, *classifier_arguments.FLAGS, TOP_K, flags.CONFIRM)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    request = classifier_arguments.Request(arguments)
    if not arguments.confirm_class_changes:
        versions.refuse_lost_classes(arguments.export_dir, request.class_names)
    with versions.staging(arguments.export_dir) as staged:
        classifier = request.load()
        from srn_tf.serving.saved_model import exporting

        exporting.write(classifier, staged, arguments.top_k)
        folder = versions.publish(staged, max(versions.listed(arguments.export_dir), default=0) + 1)
    print(f"Exported {folder} with {len(classifier.classes)} classes enrolled")


if __name__ == "__main__":
    main()
