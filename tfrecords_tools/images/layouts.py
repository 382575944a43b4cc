"""Reads a folder tree as labelled classes, with or without ready-made split folders."""

import collections
import dataclasses

from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images import folders
from tfrecords_tools.images.folders import Parts, Tree

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
"""Lower-case folder or file name -> the split that it means."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the folders of a tree mean.

    Attributes:
        folders: class path -> the folders that hold its images.
        splits: class path -> split. Empty unless split folders divide the classes.
        left_out: folders that hold files but no class, each with the reason.
    """

    folders: dict[Parts, list[Parts]]
    splits: dict[Parts, str]
    left_out: list[str]


def _split_folders(tree: Tree) -> tuple[Parts, dict[str, str]]:
    """Finds train/val/test folders, below any lone wrapping folders: (their parent, the splits).

    A class may be called `train`, so the name alone is not enough: one of them must hold class
    folders, and a lone one must have no other folder beside it.
    """
    parent: Parts = ()
    while True:
        level = len(parent)
        below = [folders.class_folder(p[level:]) for p in tree if p[:level] == parent]
        tops = {parts[level] for parts in tree if len(parts) > level and parts[:level] == parent}
        named = {top: SPLIT_NAMES[top.lower()] for top in tops if top.lower() in SPLIT_NAMES}
        holds_classes = any(len(parts) > 1 and parts[0] in named for parts in below)
        if holds_classes and (len(named) > 1 or len(tops) == 1):
            return parent, named
        if len(tops) != 1:
            return (), {}
        parent = (*parent, *tops)


def _rejoin_moved(holders: dict[Parts, list[Parts]], seen_in: dict[Parts, set[str]]) -> None:
    """Joins a class that the split folders file under different parents, as in Grocery Store."""
    by_leaf = collections.defaultdict(list)
    for key in holders:
        by_leaf[key[-1]].append(key)
    for first, *others in by_leaf.values():
        splits = [split for key in (first, *others) for split in seen_in[key]]
        if len(splits) == len(set(splits)):
            for key in others:
                holders[first] += holders.pop(key)


def read_layout(root: str, tree: Tree, class_depth: int = 0) -> Layout:
    """A class is a folder that holds images. Splits that share a class are pooled."""
    # A file with no extension may be an image; a folder of videos or raw files is no class.
    possible = folders.IMAGE_SUFFIXES | {""}
    others = [p for p in tree if not any(folders.suffix(f.name) in possible for f in tree[p])]
    left_out = {f"{'/'.join(p) or '.'}: no image in a supported format": None for p in others}
    tree = {parts: tree[parts] for parts in sorted(tree.keys() - set(others))}
    parent, named = _split_folders(tree)
    holders: dict[Parts, list[Parts]] = collections.defaultdict(list)
    seen_in: dict[Parts, set[str]] = collections.defaultdict(set)
    for parts in tree:
        inner = parts[len(parent) :]
        if named and inner and inner[0] not in named:
            left_out[f"{'/'.join(parts[: len(parent) + 1])}: beside the split folders"] = None
        elif key := folders.class_folder(inner[1:] if named else inner, class_depth):
            holders[key].append(parts)
            if named:
                seen_in[key].add(named[inner[0]])
        else:
            left_out[f"{'/'.join(parts) or '.'}: {len(tree[parts])} files with no class"] = None
    if not holders:
        found = "has images, but none in a class folder" if tree else "holds no images"
        raise UserError(f"{root} {found}; expected a folder per class, as in cats/1.jpg")
    by_class = all(len(splits) == 1 for splits in seen_in.values())
    if not by_class:
        _rejoin_moved(holders, seen_in)
    splits = {key: min(splits) for key, splits in seen_in.items()} if by_class else {}
    return Layout(dict(holders), splits if len(set(splits.values())) > 1 else {}, list(left_out))
