"""Finds the files that a table lists, whose paths may lack an extension or come from elsewhere."""

import collections
import posixpath
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.images import folders
from tfrecords_tools.images.folders import Parts


class ImageFile(NamedTuple):
    """A path, which may be relative to some root, with the size and stamp of `FoundFile`."""

    path: str
    size: int = 0
    stamp: int = 0


def full_path(root: str, path: str) -> str:
    """`path`, from `root` unless it is absolute."""
    return path if "://" in path or files.is_absolute(path) else posixpath.join(root, path)


def describe(root: str, path: str) -> ImageFile:
    """A missing file has no stamp. It is skipped, with its reason, when it is decoded."""
    full = full_path(root, path)
    try:
        info = files.filesystem(full).info(full)
    except (OSError, ValueError):
        return ImageFile(path)
    found = folders.found_file(info)
    return ImageFile(path, found.size, found.stamp) if info["type"] == "file" else ImageFile(path)


def _parts(path: str) -> Parts:
    plain = unicodedata.normalize("NFC", path).casefold()
    return tuple(part for part in plain.split("/") if part not in ("", ".", ".."))


def _search(
    root: str, folder: str, listed: Collection[str], anywhere: bool
) -> dict[str, ImageFile]:
    """Matches in any letter case and by any extension; if `anywhere`, by the path's end alone."""
    by_name = collections.defaultdict(list)
    for parts, found in folders.scan(full_path(root, folder)).tree.items():
        for file in filter(lambda f: folders.is_image_name(f.name), found):
            image = ImageFile(posixpath.join(folder, *parts, file.name), file.size, file.stamp)
            for name in (file.name, posixpath.splitext(file.name)[0]):
                by_name[_parts(name)].append((_parts("/".join(parts)), image))
    matches = {}
    for path in listed:
        *above, name = _parts(path) or ("",)
        candidates = by_name[(name,)]
        fitting = [image for parents, image in candidates if list(parents) == above]
        if anywhere and not fitting:
            fitting = [
                image
                for parents, image in candidates
                if all(a == b for a, b in zip(reversed(above), reversed(parents), strict=False))
            ]
        if len(fitting) > 1:
            raise UserError(
                f"{path} could be any of {some(image.path for image in fitting)}; pass "
                "--image_dir, or list whole paths"
            )
        if fitting:
            matches[path] = fitting[0]
    return matches


def locate(root: str, folder: str, listed: Collection[str]) -> dict[str, ImageFile]:
    """Listed path -> its file. Relative paths start at `folder`, which starts at `root`.

    Other folders are searched only if no path leads to a file, or a missing photo could be taken
    for its namesake.
    """
    found = {path: describe(root, full_path(folder, path)) for path in listed}
    missing = [path for path, image in found.items() if not image.stamp]
    if missing:
        found |= _search(root, folder, missing, anywhere=len(missing) == len(found))
    return found
