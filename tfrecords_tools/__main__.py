"""Verifies every record of a data set and summarises it. Exits non-zero on damage.

Example:
  python -m tfrecords_tools --records_dir=records
"""

import json

from tfrecords_tools.common import cli
from tfrecords_tools.records import Records


@cli.command(__doc__, cli.RECORDS_DIR, cli.JSON)
def main(arguments: cli.Arguments) -> None:
    """Runs the command."""
    records = Records(arguments.records_dir)
    records.verify()
    print(json.dumps(records.summary()) if arguments.json else f"Intact: {records.describe()}")


if __name__ == "__main__":
    main()
