"""A table of image paths and labels, as a spreadsheet or a labelling tool saves it."""

import collections
import csv
import dataclasses
import io
import re
from typing import NamedTuple

from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.images import folders

_PATH_HEADING = re.compile(r"(image|img|photo|file)?(file)?(path|name|file)s?|images?|img|photo")
_ID_HEADING = re.compile(r"(image|img|photo|file)?id")
_LABEL_HEADING = re.compile(r"(class)?labels?|(class|label|category)(name)?")
_NO_LABEL_HEADING = re.compile(r"|(row|image|annotation)?(id|index|number|no)|unnamed\d*|split|set")
_ONE_HOT = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}
_ROWS_TO_LOOK_AT = 200
UNLABELLED = ""
"""The label of a row of a one-hot table that marks no class."""


class Row(NamedTuple):
    """The line on which a row starts, and its cells."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        """Empty past the row's end."""
        return self.cells[column] if column < len(self.cells) else ""


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _rows(path: str, text: str, separator: str) -> list[Row]:
    """The rows that hold anything. A line break at a cell's end is kept, as a sign of its quote."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = []
    line = 1
    try:
        for cells in reader:
            unpadded = (cell.rstrip("\0") for cell in cells)
            stripped = [cell if re.search("[\r\n]", cell) else cell.strip() for cell in unpadded]
            if any(stripped):
                rows.append(Row(line, stripped))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}; is a quote left open?") from error
    return rows


def _names_image(row: Row) -> bool:
    return any(map(folders.is_image_name, row.cells))


def _is_header(cells: list[str]) -> bool:
    """Whether the row above the data is a header, and not a title."""
    headings = [_plain(cell) for cell in cells if cell]
    return len(cells) > 1 and (len(headings) > 1 or any(map(_PATH_HEADING.fullmatch, headings)))


def _first_data_row(rows: list[Row], path_column: str) -> int | None:
    """The row after the header, or the first that names an image; None if there is neither."""
    for number, row in enumerate(rows[:_ROWS_TO_LOOK_AT]):
        if len(row.cells) > 1 and _names_image(row):
            return number
        headings = [_plain(cell) for cell in row.cells if cell]
        named = (_PATH_HEADING.fullmatch(h) or _ID_HEADING.fullmatch(h) for h in headings)
        if _is_header(row.cells) and (any(named) or _plain(path_column) in headings):
            return number + 1
    return None


@dataclasses.dataclass(frozen=True)
class Table:
    """A table's rows below any titles, and its `header`, which is empty if it has none."""

    path: str
    header: list[str]
    rows: list[Row]

    @classmethod
    def read(cls, path: str, path_column: str = "") -> "Table":
        """The separator is the first under which some row is a header or names an image."""
        text = files.read_text(path)
        parsed = [_rows(path, text, separator) for separator in "\t;,|"]
        starts = [(_first_data_row(rows, path_column), rows) for rows in parsed]
        found = [(start, rows) for start, rows in starts if start is not None]
        if not found:
            widest = max((row.cells for rows in parsed for row in rows[:1]), key=len, default=[])
            raise UserError(
                f"{path} has no column of image paths beside one of labels; its columns are "
                f"{some(widest, 20) or 'none'}. Name them with --path_column and --label_column"
            )
        start, rows = min(found, key=lambda item: item[1][min(item[0], len(item[1]) - 1)].line)
        above = rows[start - 1].cells if start else []
        header = above if _is_header(above) else []
        return cls(path, header, [row for row in rows[start:] if row.cells != header])

    @property
    def headings(self) -> list[str]:
        """In lower case, without punctuation."""
        return [_plain(cell) for cell in self.header]

    def _refusal(self, problem: str, flag: str) -> UserError:
        columns = some((cell or "(unnamed)" for cell in self.header), 20)
        listed = f"its columns are {columns}" if self.header else "it needs a header"
        return UserError(f"{self.path} {problem}; {listed}. Pass --{flag} with a name or a number")

    def _values(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.rows]

    def _named(self, name: str, flag: str) -> int:
        if _plain(name) in self.headings:
            return self.headings.index(_plain(name))
        if name.isdecimal() and 1 <= int(name) <= max(len(row.cells) for row in self.rows):
            return int(name) - 1
        raise self._refusal(f"has no column {name}", flag)

    def _matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [i for i, heading in enumerate(self.headings) if pattern.fullmatch(heading)]

    def _columns(self) -> range:
        return range(len(self.header or self.rows[0].cells))

    def path_column(self, name: str = "") -> int:
        """The column of that `name`; or the one that names images, by its cells or its heading."""
        if name:
            return self._named(name, "path_column")
        images = [i for i in self._columns() if any(map(folders.is_image_name, self._values(i)))]
        headed = self._matching(_PATH_HEADING)
        both = [column for column in images if column in headed]
        found = both or images or headed or self._matching(_ID_HEADING)
        if len(found) != 1:
            raise self._refusal("has no one column of image paths", "path_column")
        return found[0]

    def _one_hot(self, others: list[int]) -> list[int]:
        """`others`, if there are several and they hold only zeros and ones."""
        values = (value.lower() for column in others for value in self._values(column))
        return (
            others if self.header and len(others) > 1 and all(v in _ONE_HOT for v in values) else []
        )

    def label_columns(self, path_at: int, name: str = "", sure: bool = False) -> list[int]:
        """One column of labels, or a one-hot column for each class.

        A lone other column will do too, unless it numbers the rows or `sure` is set.
        """
        if name:
            return [self._named(name, "label_column")]
        unusable = {path_at, *self._matching(_NO_LABEL_HEADING)}
        others = [i for i in self._columns() if i not in unusable and any(self._values(i))]
        headed = self._matching(_LABEL_HEADING)
        if len(headed) == 1:
            return headed
        if one_hot := self._one_hot(others):
            return one_hot
        if len(others) == 1 and not sure:
            values = self._values(others[0])
            if not (all(map(str.isdecimal, values)) and len(set(values)) == len(values)):
                return others
        raise self._refusal("has no one column of labels", "label_column")

    def _check_shape(self, used: list[int]) -> None:
        """Refuses a row whose cells have run into each other, or over the header's end."""
        width = len(self._columns())
        ((usual, _),) = collections.Counter(len(row.cells) for row in self.rows).most_common(1)
        for row in self.rows:
            where = f"{self.path}, line {row.line}"
            for column, cell in enumerate(row.cells):
                later_lines = re.split("[\r\n]", cell)[1:]
                words = (word for line in later_lines for word in re.split("[\t;,|]", line))
                if later_lines and (column in used or any(map(folders.is_image_name, words))):
                    raise UserError(f"{where}: a quote is not closed on that line")
            spills = len(row.cells) > max(width, usual) and row.cell(max(used) + 1)
            if any(row.cells[width:]) or spills:
                raise UserError(
                    f"{where}: {len(row.cells)} cells for {width} columns; put quotes around a "
                    "cell that holds the separator"
                )

    def _label(self, row: Row, columns: list[int]) -> str:
        if len(columns) == 1:
            return row.cell(columns[0])
        marked = [self.header[i] for i in columns if _ONE_HOT[row.cell(i).lower()]]
        if len(marked) > 1:
            raise UserError(
                f"{self.path}, line {row.line}: the image is both {' and '.join(marked)}"
            )
        return UNLABELLED if not marked or _plain(marked[0]) == "unlabeled" else marked[0]

    def labels(
        self, path_column: str = "", label_column: str = "", sure: bool = False
    ) -> dict[str, str]:
        """Image path, as it is listed -> label."""
        if not self.rows:
            raise UserError(f"{self.path} lists no images")
        path_at = self.path_column(path_column)
        columns = self.label_columns(path_at, label_column, sure)
        self._check_shape([path_at, *columns])
        labels: dict[str, str] = {}
        for row in self.rows:
            where = f"{self.path}, line {row.line}"
            image = row.cell(path_at).replace("\\", "/")
            # A doubled or no-break space makes no other class.
            label = " ".join(folders.clean_name(self._label(row, columns)).split())
            if not (image or label):
                continue
            if not image or (not label and len(columns) == 1):
                raise UserError(f"{where}: the {'label' if image else 'path'} is missing")
            if labels.setdefault(image, label) != label:
                raise UserError(f"{where}: {image} is both {labels[image]} and {label}")
        return labels
