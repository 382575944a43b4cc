"""Labelled images, read alike wherever a command or `Classifier` is given some."""

import collections
import dataclasses
import logging
import os
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.common.options import Config, option
from tfrecords_tools.images import folders, layouts, locating, split_names
from tfrecords_tools.images.folders import Parts
from tfrecords_tools.images.label_tables import UNLABELLED, Table
from tfrecords_tools.images.layouts import Layout
from tfrecords_tools.images.locating import ImageFile

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class LabelConfig(Config):
    """How to read the labels, where the source leaves that open."""

    class_depth: int = option(
        0,
        "Merge folders below this depth: with 1, sku/front and sku/back are the class sku. "
        "0 makes every folder of images a class.",
        minimum=0,
    )
    labels: str = option(
        "auto",
        "Where the labels are, in a folder that also holds a table.",
        choices=("auto", "folders", "table"),
    )
    path_column: str = option("", "A label table's column of images, by heading or number.")
    label_column: str = option("", "Its column of labels, by heading or number.")
    image_dir: str = option("", "The folder at which its paths start, if not its own.")


class Entry(NamedTuple):
    """An image, its class, and the split that the source files it under, if any."""

    image: ImageFile
    name: str
    split: str | None = None


@dataclasses.dataclass(frozen=True)
class LabelledImages:
    """What a source holds.

    Attributes:
        root: the folder that relative paths start at.
        keys: class name -> a name that stays the same when other classes are added.
        left_out: what was passed over, each with its reason.
    """

    root: str
    entries: list[Entry]
    keys: dict[str, str] = dataclasses.field(default_factory=dict)
    left_out: list[str] = dataclasses.field(default_factory=list)

    def paths(self) -> dict[str, list[str]]:
        """Class name -> the paths of its images, from the root as it was spelled."""
        paths = collections.defaultdict(list)
        for entry in self.entries:
            paths[entry.name].append(locating.full_path(self.root, entry.image.path))
        return dict(paths)

    def _splits_of_classes(self) -> dict[str, set[str | None]]:
        seen = collections.defaultdict(set)
        for entry in self.entries:
            seen[entry.name].add(entry.split)
        return seen

    def class_splits(self) -> dict[str, str]:
        """Class name -> split, if the source's splits divide the classes; or else nothing."""
        seen = self._splits_of_classes()
        if any(len(splits) > 1 or None in splits for splits in seen.values()):
            return {}
        splits = {name: str(only) for name, (only,) in seen.items()}
        return splits if len(set(splits.values())) > 1 else {}

    def without_holdout(self) -> tuple[Self, Self | None]:
        """Sets a test split apart, if it has photos of the classes of the other splits."""
        if not any("test" in seen and len(seen) > 1 for seen in self._splits_of_classes().values()):
            return self, None
        rest = [entry for entry in self.entries if entry.split != "test"]
        test = [entry for entry in self.entries if entry.split == "test"]
        return dataclasses.replace(self, entries=rest), type(self)(self.root, test)


class _NoImagesError(UserError):
    """A table lists only images that are not there."""


def _table_entries(root: str, table: Parts, config: LabelConfig, sure: bool = False) -> list[Entry]:
    """The rows of the table at `table` under `root`."""
    listed = Table.read(locating.full_path(root, "/".join(table)), config.path_column)
    labels = listed.labels(config.path_column, config.label_column, sure)
    folder = files.absolute(config.image_dir) if config.image_dir else "/".join(table[:-1])
    located = locating.locate(root, folder, labels)
    if not any(image.stamp for image in located.values()):
        raise _NoImagesError(
            f"none of the images in {listed.path} was found, such as {some(labels, 1)}; name their "
            "folder with --image_dir, or their column with --path_column"
        )
    named = split_names.read_split_name(os.path.splitext(table[-1])[0])
    split = named[0] if named else None
    return [Entry(located[path], label, split) for path, label in sorted(labels.items())]


def _from_entries(root: str, entries: Iterable[Entry], left_out: list[str]) -> LabelledImages:
    by_path: dict[str, Entry] = {}
    for entry in entries:
        earlier = by_path.setdefault(entry.image.path, entry)
        if earlier.name != entry.name:
            raise UserError(f"{entry.image.path} is listed as both {earlier.name} and {entry.name}")
    unlabelled = [f"{e.image.path}: no label" for e in by_path.values() if e.name == UNLABELLED]
    labelled = [entry for entry in by_path.values() if entry.name != UNLABELLED]
    return LabelledImages(root, labelled, left_out=[*left_out, *unlabelled])


def _from_folders(root: str, layout: Layout, left_out: list[str]) -> LabelledImages:
    names = layouts.unique_names(layout.classes)
    entries = [
        Entry(ImageFile("/".join((*at, f.name)), f.size, f.stamp), name, layout.splits.get(at))
        for key, name in names.items()
        for at in layout.classes[key]
        for f in layout.tree[at]
    ]
    keys = {name: "/".join(key) for key, name in names.items()}
    return LabelledImages(root, entries, keys, [*left_out, *layout.left_out])


def _inner_entries(
    root: str, tables: list[Parts], config: LabelConfig, needed: bool
) -> list[Entry]:
    """The rows of the label tables in a folder.

    Most tables in a folder are about something else. One that lists images is read, and its faults
    count, if its labels are `needed` or plainly are labels. `predict`'s own output never is.
    """
    entries: list[Entry] = []
    problems = []
    for table in tables:
        recognised = False
        try:
            listed = Table.read(locating.full_path(root, "/".join(table)), config.path_column)
            if listed.rows and not {"probability", "known"} <= set(listed.headings):
                path_at = listed.path_column(config.path_column)
                listed.label_columns(path_at, config.label_column, sure=not needed)
                recognised = folders.is_image_name(listed.rows[0].cell(path_at))
                entries += _table_entries(root, table, config, sure=not needed)
        except UserError as error:
            if recognised and not isinstance(error, _NoImagesError):
                raise
            problems.append(error)
    if needed and problems and not entries:
        raise problems[0]
    return entries


def _prefers_table(by_folders: LabelledImages, entries: list[Entry]) -> bool:
    """Whether a table, beside folders that could be classes too, has the labels."""
    folder_of = {entry.image.path: entry.name for entry in by_folders.entries}
    pairs = {(folder_of[e.image.path], e.name) for e in entries if e.image.path in folder_of}
    one_to_one = len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})
    if one_to_one or 2 * len(entries) < len(folder_of):
        return False
    if any(folder.casefold() == label.casefold() for folder, label in pairs):
        folder, label = min(pair for pair in pairs if pair[0].casefold() != pair[1].casefold())
        raise UserError(
            f"{by_folders.root} has both class folders and a label table, and they disagree: an "
            f"image in {folder} is listed as {label}; pass --labels=folders or --labels=table"
        )
    return True


def _read_folder(root: str, config: LabelConfig, exclude: Collection[str]) -> LabelledImages:
    scan = folders.scan(root, exclude)
    layout = layouts.read_layout(scan.tree, config.class_depth)
    by_folders = _from_folders(root, layout, scan.left_out)
    needed = config.labels == "table" or len(layout.classes) < 2
    entries = (
        [] if config.labels == "folders" else _inner_entries(root, scan.tables, config, needed)
    )
    if entries and (needed or _prefers_table(by_folders, entries)):
        _logger.info("Labels are from the table in %s; --labels=folders would ignore it", root)
        listed = {entry.image.path for entry in entries}
        unlisted = collections.Counter(
            at
            for at, found in layout.tree.items()
            for f in found
            if "/".join((*at, f.name)) not in listed
        )
        left_out = [f"{'/'.join(at) or '.'}: {n} files in no table" for at, n in unlisted.items()]
        placed = (
            e._replace(split=layout.splits.get(tuple(e.image.path.split("/")[:-1]), e.split))
            for e in entries
        )
        return _from_entries(root, placed, [*scan.left_out, *left_out])
    if config.labels == "table":
        raise UserError(f"{root} holds no label table")
    if not layout.classes:
        names = [file.name for found in scan.tree.values() for file in found]
        if archives := [name for name in names if folders.suffix(name) in folders.ARCHIVE_SUFFIXES]:
            raise UserError(f"{root} holds {some(archives)}; unpack it, and name the folder")
        found = "has images, but none in a class folder" if layout.tree else "holds no images"
        raise UserError(f"{root} {found}; expected a folder per class, as in cats/1.jpg")
    return by_folders


def read_labelled(
    source: files.PathLike, config: LabelConfig | None = None, exclude: Collection[str] = ()
) -> LabelledImages:
    """Reads a folder per class, a label table, or a folder that holds label tables."""
    path = os.path.expanduser(source)
    config = config or LabelConfig()
    is_table = folders.suffix(path) in {*folders.TABLE_SUFFIXES, "txt"}
    if is_table and files.filesystem(path).isfile(path):
        root, name = files.split(path)
        return _from_entries(root, _table_entries(root or ".", (name,), config), [])
    return _read_folder(path, config, exclude)
