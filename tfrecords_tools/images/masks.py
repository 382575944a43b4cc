"""Takes segmentation masks, which are images but not photos, out of a folder tree."""

import posixpath
import re

from tfrecords_tools.images.folders import FoundFile, Parts, Tree

IMAGE_FOLDERS = frozenset("images image imgs img jpegimages rgb".split())
"""Names, in lower case, of folders that only wrap images."""

_MASK = r"(?:masks?|seg|segs|segmentations?|annotations?|labels?|gt|ground.?truths?|trimaps?)"
_MASK_FOLDER = re.compile(rf"(?:.*[\W_])?{_MASK}(?:class|object|[\W_].*)?", re.IGNORECASE)
_MASK_FILE = re.compile(rf"(.+)[\W_]{_MASK}(?:_?\d+)?|{_MASK}[\W_](.+)", re.IGNORECASE)


def _stem(file: FoundFile) -> str:
    return posixpath.splitext(file.name)[0]


def _without_mask_files(files: list[FoundFile]) -> list[FoundFile]:
    """`1_mask.png` is a mask only beside a `1`."""
    stems = set(map(_stem, files))

    def is_mask(file: FoundFile) -> bool:
        named = _MASK_FILE.fullmatch(_stem(file))
        return named is not None and (named[1] or named[2]) in stems

    return [file for file in files if not is_mask(file)]


def _mask_folder(parts: Parts, tree: Tree, beside_images: set[Parts]) -> Parts | None:
    """The folder of masks that `parts` is in. Its name is not enough: a class may be `mask`."""
    for depth, name in enumerate(parts):
        parent = parts[:depth]
        if _MASK_FOLDER.fullmatch(name):
            photos = set(map(_stem, tree.get(parent, ())))
            pairs_up = any(_stem(file) in photos for file in tree[parts])
            if parent in beside_images or pairs_up or name.lower() == "ground_truth":
                return parts[: depth + 1]
    return None


def without_masks(tree: Tree) -> tuple[Tree, list[str]]:
    """Returns the rest of the tree, and what was left out."""
    beside_images = {
        parts[:depth]
        for parts in tree
        for depth, name in enumerate(parts)
        if name.lower() in IMAGE_FOLDERS
    }
    photos: Tree = {}
    left_out: dict[str, None] = {}
    for parts, files in tree.items():
        if folder := _mask_folder(parts, tree, beside_images):
            left_out[f"{'/'.join(folder)}: masks"] = None
            continue
        photos[parts] = _without_mask_files(files)
        if count := len(files) - len(photos[parts]):
            left_out[f"{'/'.join(parts) or '.'}: {count} masks"] = None
    return photos, list(left_out)
