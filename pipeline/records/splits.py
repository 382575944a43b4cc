"""Divides classes between train, val and test."""

import collections
import logging
from collections.abc import Collection, Mapping

from pipeline.sources import archives
from pipeline.sources.source import Source
from tfrecords_tools.common import files, formats
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.images import folders

_logger = logging.getLogger(__name__)

SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}


def deal(
    keys: Collection[str],
    earlier: Mapping[str, str],
    seed: int,
    shares: Mapping[str, float] = SHARES,
) -> dict[str, str]:
    """Extends `earlier`: each new key, in seeded order, joins the split furthest below its share.

    A hash alone would also keep classes in place, but would leave small sets out of proportion.
    """
    assigned = dict(earlier)
    counts = collections.Counter(assigned[key] for key in keys if key in assigned)
    for key in sorted(set(keys) - set(assigned), key=lambda key: formats.fingerprint([seed, key])):
        assigned[key] = min(shares, key=lambda split: (counts[split] + 0.5) / shares[split])
        counts[assigned[key]] += 1
    return assigned


def read_split_dir(folder: str) -> dict[str, str]:
    """Returns listed name -> split."""
    found = archives.split_files(folder, "{split}.txt")
    if not found:
        raise UserError(f"{folder} has no train.txt, val.txt and test.txt")
    listed: dict[str, str] = {}
    for split, path in found.items():
        for line in files.read_text(path).splitlines():
            name = folders.clean_name(line.strip()).replace("\\", "/").rstrip("/")
            if name and listed.setdefault(name, split) != split:
                raise UserError(f"{folder}: {name} is in both {listed[name]} and {split}")
    return listed


def match_listed(source: Source, listed: Mapping[str, str]) -> dict[str, str]:
    """Returns class -> split. A line may give a name or more of its path, in any letter case."""
    exact, loose = collections.defaultdict(list), collections.defaultdict(list)
    for name in source.classes:
        parts = source.keys.get(name, name).split("/")
        exact[name].append(name)
        for ending in {"/".join(parts[i:]).casefold() for i in range(len(parts))}:
            loose[ending].append(name)
    splits: dict[str, str] = {}
    unknown = []
    for line, split in listed.items():
        names = exact.get(line) or loose.get(line.casefold(), [])
        if len(names) > 1:
            raise UserError(f"--split_dir lists {line}, which could be any of {some(names)}")
        if not names:
            unknown.append(line)
        elif splits.setdefault(names[0], split) != split:
            raise UserError(f"--split_dir puts {names[0]} in both {splits[names[0]]} and {split}")
    if not splits:
        raise UserError(f"--split_dir names none of the source's classes: {some(source.classes)}")
    if unknown:
        _logger.warning("Listed in --split_dir, but not in the source: %s", some(unknown))
    return splits


def split_classes(
    source: Source, earlier: Mapping[str, str], seed: int
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns (class -> split, what to remember as `earlier` for the next build).

    A source's own split is kept. If it has no validation classes, they are taken from train.
    """
    fixed = set(source.splits.values())
    if "val" in fixed or (fixed and "train" not in fixed):
        return source.splits, dict(earlier)
    shares = {split: share for split, share in SHARES.items() if split != "test" or not fixed}
    keys = {n: source.keys.get(n, n) for n in source.classes if source.splits.get(n) != "test"}
    usable = {key: split for key, split in earlier.items() if split in shares}
    assigned = deal(set(keys.values()), usable, seed, shares)
    return source.splits | {name: assigned[key] for name, key in keys.items()}, assigned
