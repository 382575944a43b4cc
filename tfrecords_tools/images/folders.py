"""Finds the images in a folder tree, and the classes that its folders stand for."""

import collections
import os
import posixpath
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from tfrecords_tools.common import files, formats
from tfrecords_tools.common.errors import UserError

IMAGE_SUFFIXES = frozenset(
    "jpg jpeg jpe jfif mpo png webp gif bmp tif tiff avif heic heif hif jp2 ppm pgm pbm".split()
)
_STRAY_SUFFIXES = frozenset(
    "txt md csv tsv json xml yaml yml html ini db xmp aae log lnk url py sh mat npz".split()
)
_STRAY_NAMES = frozenset(
    [
        "__macosx",
        "@eadir",
        "$recycle.bin",
        "lost+found",
        "icon\r",
        "readme",
        "license",
        "assets.extra",
    ]
)

Parts = tuple[str, ...]


class FoundFile(NamedTuple):
    """A file's name in its folder, its size, and a number that changes when the file does."""

    name: str
    size: int
    stamp: int


Tree = dict[Parts, list[FoundFile]]
"""Folder, as the names that lead to it from the root -> its files."""


def suffix(name: str) -> str:
    """A file name's extension in lower case, without the dot."""
    return posixpath.splitext(name)[1][1:].lower()


def clean_name(name: str) -> str:
    """One spelling for a class name, whichever way the file system composes its accents."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def found_file(info: Mapping[str, Any]) -> FoundFile:
    """Describes a file from fsspec's details of it."""
    changes = (info.get(key) for key in ("mtime", "created", "ETag", "etag", "generation"))
    stamp = int(formats.fingerprint([info["size"], *map(str, changes)]), 16)
    return FoundFile(posixpath.basename(info["name"].rstrip("/")), info["size"] or 0, stamp)


def _is_stray(name: str, is_folder: bool) -> bool:
    litter = name.startswith(".") or name.lower() in _STRAY_NAMES
    return litter or (not is_folder and suffix(name) in _STRAY_SUFFIXES)


def _entries(folder: str) -> Iterable[dict[str, Any]]:
    system = files.filesystem(folder)
    if not files.is_local(folder):
        system.invalidate_cache(folder)
        yield from system.ls(folder, detail=True)
        return
    for entry in os.scandir(folder):  # fsspec's listing drops broken links without a word.
        if entry.is_dir() or entry.is_file():
            status, kind = entry.stat(), "directory" if entry.is_dir() else "file"
            times = {"mtime": status.st_mtime_ns, "created": status.st_ctime_ns}
            yield {"name": entry.name, "type": kind, "size": status.st_size, **times}
        elif entry.is_symlink():
            yield {"name": entry.name, "type": "file", "size": 0}


def require_folder(path: str) -> None:
    """Refuses a path that is not an existing folder."""
    if not files.filesystem(path).isdir(path):
        problem = "is a file, not a folder" if files.exists(path) else "does not exist"
        raise UserError(f"{path} {problem}")


def scan(root: str, exclude: Collection[str] = ()) -> Tree:
    """Lists the files under `root` in order, following links but not in circles.

    Hidden files, system litter, documents and sidecars are passed over, and so are the absolute
    paths in `exclude`. Any other file counts as an image until the decoder says otherwise.
    """
    require_folder(root)
    tree: Tree = {}

    def visit(parts: Parts, above: frozenset[str]) -> None:
        folder = files.absolute("/".join((root, *parts)))
        if folder in above or folder in exclude:
            return
        for found, is_folder in sorted(
            (found_file(info), info["type"] == "directory") for info in _entries(folder)
        ):
            if _is_stray(found.name, is_folder):
                continue
            if is_folder:
                visit((*parts, found.name), above | {folder})
            else:
                tree.setdefault(parts, []).append(found)

    visit((), frozenset())
    return tree


def image_paths(path: files.PathLike, exclude: Collection[str] = ()) -> list[str]:
    """The images under a folder, or the one file that `path` names, spelled as `path` is."""
    text = os.fspath(path)
    if files.filesystem(text).isfile(text):
        return [text]
    tree = scan(text, exclude)
    if not tree:
        raise UserError(f"{text} holds no images")
    return [posixpath.join(text, *parts, f.name) for parts, found in tree.items() for f in found]


def class_folder(parts: Parts, depth: int = 0) -> Parts:
    """The class that a folder belongs to: itself, less a last `images`, cut to `depth` levels."""
    if parts and parts[-1].lower() == "images":
        parts = parts[:-1]
    return tuple(map(clean_name, parts[: depth or None]))


def unique_names(classes: Collection[Parts]) -> dict[Parts, str]:
    """Names each class by as much of the end of its path as makes it unique."""
    endings = collections.Counter(parts[i:] for parts in classes for i in range(len(parts)))

    def shortest(parts: Parts) -> Parts:
        unique = (parts[i:] for i in reversed(range(len(parts))) if endings[parts[i:]] == 1)
        return next(unique, parts)

    return {parts: "/".join(shortest(parts)) for parts in classes}


def require_choice(classes: Collection[str]) -> None:
    """Refuses a single class, which every image would be given with certainty."""
    if len(classes) == 1:
        raise UserError(f"there is only one class, {min(classes)}; at least two are needed")
