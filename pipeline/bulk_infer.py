"""Labels a large folder with an exported model, as a Beam job. Writes CSV, as `predict` does.

Beam's own options are passed on after --runner.

Example:
  python -m pipeline.bulk_infer --export_dir=my_model/serving --source=inbox --output=labels.csv
"""

from pipeline.inference import job
from tfrecords_tools.common import cli
from tfrecords_tools.common.options import Flag


@cli.command(
    __doc__,
    Flag("export_dir", "", "One exported version, or their folder for the newest.", required=True),
    Flag("source", "", "Folder of images, searched at every depth.", required=True),
    Flag("output", "", "The CSV file to write.", required=True),
    pass_unknown=True,
)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    output = arguments.output
    done, skipped = job.label_folder(arguments.export_dir, arguments.source, output, arguments.rest)
    print(
        f"Labelled {done} images in {output}; {skipped} unreadable, in {job.skipped_path(output)}"
    )


if __name__ == "__main__":
    main()
