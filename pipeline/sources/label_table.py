"""A table of image paths and labels, as a spreadsheet saves it."""

import csv
import io
import posixpath
import re

from pipeline.sources.source import ImageRef, Source
from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images import folders

_PATH_HEADINGS = set("path filepath file filename image imagepath imagename photo".split())
_LABEL_HEADINGS = set("label labels class classname category".split())

Row = tuple[int, list[str]]


def _is_image(cell: str) -> bool:
    return folders.suffix(cell) in folders.IMAGE_SUFFIXES


def _columns(rows: list[Row]) -> tuple[int, int, int] | None:
    """(first data row, path column, label column), from the header or from two bare columns."""
    for number, (_, cells) in enumerate(rows):
        headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        paths = [i for i, heading in enumerate(headings) if heading in _PATH_HEADINGS]
        labels = [i for i, heading in enumerate(headings) if heading in _LABEL_HEADINGS]
        if len(paths) == len(labels) == 1:
            return number + 1, paths[0], labels[0]
        if any(map(_is_image, cells)):
            filled = sorted((not _is_image(cell), i) for i, cell in enumerate(cells) if cell)
            return (number, filled[0][1], filled[1][1]) if len(filled) == 2 else None
    return None


def read_table(path: str) -> dict[str, str]:
    """Returns image path -> label. The separator is the first that yields those two columns."""
    text = files.read_text(path)
    for separator in "\t;,|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}") from error
        if columns := _columns(rows):
            return _labels(path, rows, *columns)
    raise UserError(f"{path} needs a header with one `path` and one `label` column")


def _labels(path: str, rows: list[Row], first: int, path_at: int, label_at: int) -> dict[str, str]:
    labels: dict[str, str] = {}
    header = rows[first - 1][1] if first else None
    for line, cells in rows[first:]:
        padded = cells + [""] * (max(path_at, label_at) + 1)
        image, label = padded[path_at].replace("\\", "/"), folders.clean_name(padded[label_at])
        label = " ".join(label.split())  # A doubled or no-break space makes no other class.
        if not (image or label) or cells == header:
            continue
        if not (image and label):
            raise UserError(f"{path}, line {line}: the {'label' if image else 'path'} is missing")
        if labels.setdefault(image, label) != label:
            raise UserError(f"{path}, line {line}: {image} is both {labels[image]} and {label}")
    if not labels:
        raise UserError(f"{path} lists no images")
    return labels


def file_reference(root: str, path: str) -> ImageRef:
    """Refers to a listed file. A missing one is skipped, with its reason, when it is decoded."""
    full = path if "://" in path else posixpath.join(root, path)
    try:
        found = folders.found_file(files.filesystem(full).info(full))
    except OSError:
        return ImageRef(path, 0, 0)
    return ImageRef(path, found.size, found.stamp)


def add_rows(source: Source, table: str, folder: str = "", split: str | None = None) -> None:
    """Adds the images that `table` lists; relative paths start at `folder` in the source."""
    for path, label in sorted(read_table(table).items()):
        source.add(label, file_reference(source.root, posixpath.join(folder, path)), split)
