"""CSV output that a spreadsheet shows as text."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import IO

from tfrecords_tools.common import files, outputs

_FORMULA = re.compile(r"(?![+-]?[\d.]+$)(?:\s*[=+\-@]|[\t\r])")


def write_csv(file: IO[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes rows, with an apostrophe before any text that a spreadsheet would run."""
    plain = csv.writer(file, lineterminator="\n")
    quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        cells = [str(cell).encode(errors="backslashreplace").decode() for cell in row]
        writer = quoted if "\r" in "".join(cells) else plain  # `plain` would leave that bare.
        writer.writerow(f"'{cell}" if _FORMULA.match(cell) else cell for cell in cells)


def replace_csv(path: files.PathLike, rows: Iterable[Sequence[object]]) -> None:
    """Replaces `path` with a UTF-8 CSV file."""
    with outputs.replacing(path, "w", encoding="utf-8", newline="") as file:
        write_csv(file, rows)
