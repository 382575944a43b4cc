"""Finds the images, and the tables, in a folder tree."""

import dataclasses
import logging
import os
import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from tfrecords_tools.common import files, formats
from tfrecords_tools.common.errors import UserError, some

_logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = frozenset(
    "jpg jpeg jpe jfif mpo png webp gif bmp tif tiff avif heic heif hif jp2 ppm pgm pbm".split()
)
TABLE_SUFFIXES = frozenset(["csv", "tsv"])
ARCHIVE_SUFFIXES = frozenset("zip tar gz tgz bz2 xz 7z rar".split())
_DOCUMENT_SUFFIXES = frozenset(
    "txt md json jsonl xml yaml yml html ini db xmp aae log lnk url py sh mat npz".split()
)
_DOCUMENT_NAMES = frozenset(["icon\r", "readme", "license"])
_SYSTEM_NAME = re.compile(
    r"\.[a-z_@.].*|\.(DS_Store|Apple.*|Trash.*|Spotlight.*|Temporary.*|Document.*|VolumeIcon.*)"
    r"|(?i:__macosx|@eadir|\$recycle\.bin|#recycle|lost\+found|assets\.extra|.*_\$folder\$)",
    re.DOTALL,
)
"""What programs leave behind. People name classes `.308` or `.NET`; programs write `.git`."""

Parts = tuple[str, ...]


class FoundFile(NamedTuple):
    """A file's name in its folder, its size, and a number that changes when the file does."""

    name: str
    size: int
    stamp: int


Tree = dict[Parts, list[FoundFile]]
"""Folder, as the names that lead to it from the root -> its files."""


@dataclasses.dataclass(frozen=True)
class Scan:
    """What lies under a folder.

    Attributes:
        tree: every file that counts as an image until the decoder says otherwise.
        tables: the CSV files, each as the names that lead to it.
        left_out: the images that are passed over, with the reason.
    """

    tree: Tree = dataclasses.field(default_factory=dict)
    tables: list[Parts] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)


def suffix(name: str) -> str:
    """A file name's extension in lower case, without the dot."""
    return posixpath.splitext(name)[1][1:].lower()


def is_image_name(name: str) -> bool:
    """Whether a file name has an image's extension."""
    return suffix(name) in IMAGE_SUFFIXES


def is_system_name(name: str) -> bool:
    """Whether a file or folder of this name is passed over, as a program's."""
    return bool(_SYSTEM_NAME.fullmatch(name))


def clean_name(name: str) -> str:
    """One spelling for a class name, whichever way the file system composes its accents."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def found_file(info: Mapping[str, Any]) -> FoundFile:
    """Describes a file from fsspec's details of it."""
    changes = (info.get(key) for key in ("mtime", "created", "ETag", "etag", "generation"))
    stamp = int(formats.fingerprint([info["size"], *map(str, changes)]), 16)
    return FoundFile(posixpath.basename(info["name"].rstrip("/")), info["size"] or 0, stamp)


def _entries(folder: str) -> Iterator[dict[str, Any]]:
    if not files.is_local(folder):
        system = files.filesystem(folder)
        system.invalidate_cache(folder)
        itself = system._strip_protocol(folder).strip("/")
        # A console that makes a folder stores a marker, which is listed as the folder's child.
        yield from (e for e in system.ls(folder, detail=True) if e["name"].strip("/") != itself)
        return
    for entry in os.scandir(folder):  # fsspec's listing drops broken links without a word.
        if entry.is_dir() or entry.is_file():
            status = entry.stat()
            kind = "directory" if entry.is_dir() else "file"
            times = {"mtime": status.st_mtime_ns, "created": status.st_ctime_ns}
            yield {"name": entry.name, "type": kind, "size": status.st_size, **times}
        elif entry.is_symlink():
            yield {"name": entry.name, "type": "file", "size": 0}


def require_folder(path: str) -> None:
    """Refuses a path that is not an existing folder."""
    if not files.filesystem(path).isdir(path):
        problem = "is a file, not a folder" if files.exists(path) else "does not exist"
        if files.exists(path) and suffix(path) in ARCHIVE_SUFFIXES:
            problem = "is an archive; unpack it, and name the folder"
        raise UserError(f"{path} {problem}")


def _is_hidden_image(name: str) -> bool:
    return is_image_name(name) and not name.startswith("._")  # Those hold a Mac's metadata.


def _holds_images(folder: str) -> bool:
    walk = files.filesystem(folder).walk(folder)
    return any(_is_hidden_image(name) for _, _, names in walk for name in names)


def scan(root: str, exclude: Collection[str] = ()) -> Scan:
    """Lists the files under `root` in order, following links but not in circles.

    System litter, documents and sidecars are passed over, and so are the absolute paths in
    `exclude`.
    """
    require_folder(root)
    found = Scan()

    def visit(parts: Parts, above: frozenset[str]) -> None:
        folder = files.absolute("/".join((root, *parts)))
        if folder in above or (parts and folder in exclude):
            return
        listing = ((found_file(info), info["type"] == "directory") for info in _entries(folder))
        for file, is_folder in sorted(listing):
            path = (*parts, file.name)
            if is_system_name(file.name):
                inside = f"{folder}/{file.name}"
                if _holds_images(inside) if is_folder else _is_hidden_image(file.name):
                    found.left_out.append(f"{'/'.join(path)}: hidden, or made by a program")
            elif is_folder:
                visit(path, above | {folder})
            elif suffix(file.name) in TABLE_SUFFIXES:
                found.tables.append(path)
            elif not (
                suffix(file.name) in _DOCUMENT_SUFFIXES or file.name.lower() in _DOCUMENT_NAMES
            ):
                found.tree.setdefault(parts, []).append(file)

    visit((), frozenset())
    return found


def image_paths(path: files.PathLike, exclude: Collection[str] = ()) -> list[str]:
    """The images under a folder, or the one file that `path` names, spelled as `path` is."""
    text = os.fspath(path)
    if files.filesystem(text).isfile(text) and suffix(text) not in ARCHIVE_SUFFIXES:
        return [text]
    found = scan(text, exclude)
    if found.left_out:
        _logger.warning("Left out of %s: %s", text, some(found.left_out))
    if not found.tree:
        raise UserError(f"{text} holds no images")
    return [posixpath.join(text, *at, f.name) for at, listed in found.tree.items() for f in listed]


def require_choice(classes: Collection[str]) -> None:
    """Refuses a single class, which every image would be given with certainty."""
    if len(classes) == 1:
        raise UserError(f"there is only one class, {min(classes)}; at least two are needed")
