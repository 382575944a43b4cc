"""Reads a folder tree as labelled classes, with or without ready-made split folders."""

import collections
import dataclasses
import re
from collections.abc import Collection

from tfrecords_tools.images import folders, masks
from tfrecords_tools.images.folders import Parts, Tree
from tfrecords_tools.images.split_names import splits_among

_UNLABELLED = re.compile(r"un.?label+ed|unsorted|unclassified|no.?labels?", re.IGNORECASE)
_NO_CLASS_IN_A_TEST_SPLIT = re.compile(r"unknowns?|all|none|misc|data|predict\w*", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the folders of a tree mean.

    Attributes:
        tree: the folders that hold photos.
        classes: class path -> the folders that hold its images.
        splits: folder -> the split that it lies in, if any.
        left_out: folders that hold files but no class, each with the reason.
    """

    tree: Tree
    classes: dict[Parts, list[Parts]]
    splits: dict[Parts, str]
    left_out: list[str]


def unique_names(classes: Collection[Parts]) -> dict[Parts, str]:
    """Names each class by as much of the end of its path as makes it unique."""
    endings = collections.Counter(parts[i:] for parts in classes for i in range(len(parts)))

    def shortest(parts: Parts) -> Parts:
        unique = (parts[i:] for i in reversed(range(len(parts))) if endings[parts[i:]] == 1)
        return next(unique, parts)

    return {parts: "/".join(shortest(parts)) for parts in classes}


def _unwrapped(parts: Parts) -> Parts:
    """Less a last `images`."""
    return parts[:-1] if parts and parts[-1].lower() in masks.IMAGE_FOLDERS else parts


def _split_folders(tree: Tree) -> tuple[Parts, dict[str, str]]:
    """Finds train/val/test folders, below any lone wrapping folders: (their parent, the splits).

    A class may be called `train`, so the name alone is not enough. Two of three signs must hold:
    one of them holds class folders, there are several, and there is nothing beside them.
    """
    parent: Parts = ()
    while True:
        level = len(parent)
        below = [_unwrapped(parts[level:]) for parts in tree if parts[:level] == parent]
        tops = {parts[level] for parts in tree if len(parts) > level and parts[:level] == parent}
        named = splits_among(tops)
        holds_classes = any(len(parts) > 1 and parts[0] in named for parts in below)
        several = len(set(named.values())) > 1
        only_splits = len(named) == len(tops)
        if holds_classes + several + only_splits >= 2:
            return parent, named
        if len(tops) != 1:
            return (), {}
        parent = (*parent, *tops)


def _places(tree: Tree) -> dict[Parts, tuple[str | None, Parts | None]]:
    """Folder -> its split, and its class path: empty if it has none, None if beside the splits."""
    parent, named = _split_folders(tree)
    if not named:
        leaves = {parts: _unwrapped(parts) for parts in tree}
        inner = splits_among({leaf[-1] for leaf in leaves.values() if leaf})
        deep = [leaf for leaf in leaves.values() if leaf]
        if len(set(inner.values())) > 1 and all(len(p) > 1 and p[-1] in inner for p in deep):
            return {p: (inner[leaf[-1]] if leaf else None, leaf[:-1]) for p, leaf in leaves.items()}
        return {parts: (None, leaf) for parts, leaf in leaves.items()}
    places: dict[Parts, tuple[str | None, Parts | None]] = {}
    for parts in tree:
        top, *rest = parts[len(parent) :] or ("",)
        split = named.get(top)
        # An archive often repeats its own name: test_set/test_set/. CIFAR has a class `train`.
        repeats = (
            rest and split and (rest[0] == top or splits_among({rest[0]}).get(rest[0]) == split)
        )
        if repeats and (len(rest) > 1 or split != "train"):
            rest = rest[1:]
        places[parts] = (split, _unwrapped(tuple(rest)) if split or not top else None)
    return places


def _rejoin_moved(classes: dict[Parts, list[Parts]], splits: dict[Parts, str]) -> None:
    """Joins a class that the split folders file under different parents, as in Grocery Store."""
    by_leaf = collections.defaultdict(list)
    for key in classes:
        by_leaf[key[-1]].append(key)
    for first, *others in by_leaf.values():
        seen = [s for key in (first, *others) for s in {splits[at] for at in classes[key]}]
        if len(seen) == len(set(seen)):
            for key in others:
                classes[first] += classes.pop(key)


def _unlabelled(classes: dict[Parts, list[Parts]], splits: dict[Parts, str]) -> list[Parts]:
    """The classes that are only a wrapper for photos without labels."""
    seen_in = {key: {splits.get(at) for at in holders} for key, holders in classes.items()}
    others_share = any(len(seen) > 1 for seen in seen_in.values())
    tested = [key for key, seen in seen_in.items() if "test" in seen]
    found = [key for key in classes if _UNLABELLED.fullmatch(key[-1])]
    alone = len(tested) == 1 and seen_in[tested[0]] == {"test"}
    if alone and (others_share or _NO_CLASS_IN_A_TEST_SPLIT.fullmatch(tested[0][-1])):
        found += tested
    return list(dict.fromkeys(found))


def read_layout(tree: Tree, class_depth: int = 0) -> Layout:
    """A class is a folder that holds images."""
    # A file with no extension may be an image; a folder of videos or raw files is no class.
    possible = folders.IMAGE_SUFFIXES | {""}
    others = {p for p in tree if not any(folders.suffix(f.name) in possible for f in tree[p])}
    tree, left_out = masks.without_masks({p: tree[p] for p in sorted(tree.keys() - others)})
    for parts in sorted(others):
        left_out.append(f"{'/'.join(parts) or '.'}: no image in a supported format")
    classes: dict[Parts, list[Parts]] = collections.defaultdict(list)
    splits: dict[Parts, str] = {}
    split_level = len(_split_folders(tree)[0])
    for parts, (split, path) in _places(tree).items():
        if split:
            splits[parts] = split
        if path is None:
            left_out.append(f"{'/'.join(parts[: split_level + 1])}: beside the split folders")
        elif path:
            classes[tuple(map(folders.clean_name, path[: class_depth or None]))].append(parts)
        else:
            left_out.append(f"{'/'.join(parts) or '.'}: {len(tree[parts])} files with no class")
    for key in _unlabelled(classes, splits):
        left_out += [f"{'/'.join(parts)}: photos without labels" for parts in classes.pop(key)]
    if any(len({splits.get(at) for at in holders}) > 1 for holders in classes.values()):
        _rejoin_moved(classes, splits)
    return Layout(tree, dict(classes), splits, list(dict.fromkeys(left_out)))
