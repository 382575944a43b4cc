"""Converts labelled images to episode-ready TFRecords, as a Beam job.

Running it again redoes only what changed. Beam's own options are passed on after --runner.

Example:
  python -m pipeline.build_records --source=photos --output_dir=records
"""

from pipeline.records.build import build_records
from pipeline.records.config import SourceConfig
from tfrecords_tools.common import cli
from tfrecords_tools.common.options import Flag

OUTPUT_DIR = Flag("output_dir", "", "Folder for the records.", required=True)


@cli.command(__doc__, SourceConfig, OUTPUT_DIR, pass_unknown=True)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    records = build_records(arguments.build(SourceConfig), arguments.output_dir, arguments.rest)
    print(f"Wrote {arguments.output_dir}: {records.describe()}")


if __name__ == "__main__":
    main()
