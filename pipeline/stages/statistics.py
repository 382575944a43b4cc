"""Statistics and validation of the images, and of how they differ from those being served."""

import collections
from collections.abc import Mapping

import numpy as np

from tfrecords_tools.common.errors import some
from tfrecords_tools.episodes import SMALLEST_CLASS
from tfrecords_tools.records import Records, Split

EXAMPLE_SHOTS = 5

Photos = Mapping[str, set[int]]
"""Class name -> the digests of its photos."""


def to_enrol(records: Records) -> list[tuple[Split, np.ndarray]]:
    """The images to serve: all of a user's folder, or five of each test class of a benchmark."""
    if records.manifest.dataset != "folder" and len(records["test"]):
        return [(records["test"], records["test"].first_images(EXAMPLE_SHOTS))]
    return [(split, np.arange(len(split))) for split in records.splits()]


def photos_to_enrol(records: Records) -> Photos:
    """`to_enrol`, by class."""
    photos = collections.defaultdict(set)
    for split, numbers in to_enrol(records):
        for label, digest in zip(split.labels[numbers], split.digests[numbers], strict=True):
            photos[split.classes[label]].add(int(digest))
    return dict(photos)


def _shared(photos: Photos) -> collections.Counter[tuple[str, ...]]:
    """Classes that hold the same photo -> how many such photos."""
    owners = collections.defaultdict(list)
    for name in sorted(photos):
        for digest in photos[name]:
            owners[digest].append(name)
    return collections.Counter(tuple(names) for names in owners.values() if len(names) > 1)


def anomalies(photos: Photos) -> list[str]:
    """What the user should know about the classes. None of it stops a run."""
    notes = []
    if lone := sorted(name for name, digests in photos.items() if len(digests) < SMALLEST_CLASS):
        notes.append(f"Enrolled from one photo, and left out of training episodes: {some(lone)}.")
    if shared := _shared(photos):
        groups = (f"{' and '.join(names)} ({count})" for names, count in shared.most_common())
        notes.append(f"The same image is in more than one class: {some(groups)}.")
    return notes


def reasons_to_hold(photos: Photos, served: Photos) -> list[str]:
    """Changes that are more often an accident, such as a half-synced folder, than intended."""
    reasons = []
    if vanished := sorted(served.keys() - photos.keys()):
        reasons.append(f"{len(vanished)} served classes have vanished: {some(vanished)}")
    kept = {name: len(old & photos[name]) for name, old in served.items() if name in photos}
    if thinned := sorted(name for name in kept if 2 * kept[name] < len(served[name])):
        counted = (f"{name} ({kept[name]} of {len(served[name])} left)" for name in thinned)
        reasons.append(f"classes have lost most of their photos: {some(counted)}")
    before = _shared(served)
    copies = [
        " and ".join(names)
        for names, count in _shared(photos).items()
        if count > max(before[names], 1) and 2 * count >= min(len(photos[name]) for name in names)
    ]
    if copies and served:
        reasons.append(f"classes hold another class's photos: {some(copies)}")
    return reasons
