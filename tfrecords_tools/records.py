"""Indexed reading: any image of any class is one read away."""

import collections
import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrecords_tools import shards, wire
from tfrecords_tools.common import files, formats
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images import near_copies
from tfrecords_tools.manifest import Manifest

MEMORY_LIMIT = 512 * 2**20
"""`Split.preload` keeps a split of up to this many bytes in memory."""
_RECORDS_PER_READ = 256
"""Object stores fetch this many at once."""


class Split:
    """The images of one split, numbered class by class. It keeps no file open.

    Attributes:
        classes: the class names.
        counts: [classes] images in each class.
        starts: [classes] number of each class's first image.
        labels: [images] each image's position in `classes`.
        digests: [images] each image's content hash.
    """

    def __init__(self, folder: str, manifest: Manifest, name: str) -> None:
        self.name = name
        self.image_size = manifest.image_size
        self._stems = [f"{folder}/{shard}" for shard in manifest.shards.get(name, {})]
        self._files = [shards.shard_files(stem)[0] for stem in self._stems]
        self._pixels: np.ndarray | None = None
        counts: collections.Counter[str] = collections.Counter()
        rows = [np.empty((0, 4), np.int64)]
        for number, checksum in enumerate(manifest.shards.get(name, {}).values()):
            index, path = shards.ShardIndex.read(self._stems[number], checksum), self._files[number]
            if not files.exists(path) or files.filesystem(path).size(path) != index.offsets[-1]:
                raise shards.damaged(path, f"{index.offsets[-1]} bytes were written")
            counts.update(index.classes)
            shard = [number] * len(index.digests)
            columns = [shard, index.offsets[:-1], index.offsets[1:], index.digests]
            rows.append(np.array(columns, np.int64).T)
        table = np.concatenate(rows)
        self._places, self.digests = table[:, :3], table[:, 3]
        self.classes = list(counts)
        self.class_ids = [f"{manifest.namespace}/{class_name}" for class_name in counts]
        self.counts = np.array(list(counts.values()), np.int64)
        self.starts = np.cumsum(self.counts) - self.counts
        self.labels = np.repeat(np.arange(len(counts)), self.counts)

    def __len__(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def paths(self) -> list[str]:
        """Where each image came from, relative to the source."""
        return [path for stem in self._stems for path in shards.ShardIndex.read(stem).paths]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the classes and their pixels, wherever and however they are stored."""
        return formats.fingerprint([self.classes, self.counts.tolist(), self.digests.tolist()])

    def first_images(self, limit: int, classes: np.ndarray | int | None = None) -> np.ndarray:
        """The numbers of the first `limit` images of each class, or of each of `classes`."""
        wanted = np.arange(len(self)) - self.starts[self.labels] < limit
        return np.flatnonzero(wanted if classes is None else wanted & np.isin(self.labels, classes))

    def without_near_copies(self) -> "Split":
        """The split with only the first of each class's near-copies."""
        kept = np.zeros(len(self), bool)
        for start, count in zip(self.starts, self.counts, strict=True):
            numbers = np.arange(start, start + count)
            chunks = np.array_split(numbers, -(-count // _RECORDS_PER_READ))
            thumbnails = [near_copies.thumbnail(p) for chunk in chunks for p in self.read(chunk)]
            kept[numbers[near_copies.first_of_each(np.array(thumbnails))]] = True
        if kept.all():
            return self
        subset = copy.copy(self)
        vars(subset).pop("fingerprint", None)
        subset.paths = list(itertools.compress(self.paths, kept))
        subset._pixels = None
        subset._places = self._places[kept]
        subset.digests = self.digests[kept]
        subset.labels = self.labels[kept]
        subset.counts = np.bincount(subset.labels)
        subset.starts = np.cumsum(subset.counts) - subset.counts
        return subset

    def preload(self) -> None:
        """Keeps a small split in memory, for a caller that will read it many times."""
        if self._pixels is None and len(self) * self.image_size**2 * 3 <= MEMORY_LIMIT:
            self._pixels = self.read(np.arange(len(self)))

    def read(self, numbers: np.ndarray) -> np.ndarray:
        """Returns uint8 [*numbers.shape, size, size, 3], checking each record's checksum."""
        if self._pixels is not None:
            return self._pixels[numbers]
        size = self.image_size
        pixels = np.empty((numbers.size, size, size, 3), np.uint8)
        for row, (path, record) in enumerate(self._records(numbers.ravel())):
            try:
                if isinstance(record, Exception):
                    raise record
                pixels[row] = wire.example_pixels(wire.unframe(record), size)
            except (OSError, ValueError) as error:
                raise shards.damaged(path, error) from error
        return pixels.reshape(*numbers.shape, size, size, 3)

    def _records(self, numbers: np.ndarray) -> Iterator[tuple[str, bytes | Exception]]:
        for first in range(0, len(numbers), _RECORDS_PER_READ):
            shard, starts, ends = self._places[
                numbers[first : first + _RECORDS_PER_READ]
            ].T.tolist()
            paths = [self._files[number] for number in shard]
            records = files.filesystem(paths[0]).cat_ranges(paths, starts, ends)
            yield from zip(paths, records, strict=True)


class Records:
    """A data set written by `pipeline.build_records`. `records["train"]` is a `Split`."""

    def __init__(self, folder: files.PathLike) -> None:
        self.folder = files.absolute(folder)
        self.manifest = Manifest.read(self.folder)
        self._splits: dict[str, Split] = {}
        self._distinct: dict[str, Split] = {}

    def __getitem__(self, name: str) -> Split:
        if name not in self._splits:
            self._splits[name] = Split(self.folder, self.manifest, name)
        return self._splits[name]

    def distinct(self, name: str) -> Split:
        """A split for episodes. Of a user's near-copies it has one, or queries would be support.

        A named benchmark stays as the field has it.
        """
        if self.manifest.dataset != "folder":
            return self[name]
        if name not in self._distinct:
            self._distinct[name] = self[name].without_near_copies()
        return self._distinct[name]

    def splits(self) -> list[Split]:
        """Every split, in the manifest's order."""
        return [self[name] for name in self.manifest.shards]

    def require_size(self, size: int) -> None:
        """Refuses records whose images are not the size that a model takes."""
        if size != self.manifest.image_size:
            raise UserError(
                f"{self.folder} holds {self.manifest.image_size} px images, but the model takes "
                f"{size} px; build the records with --image_size={size}"
            )

    def verify(self) -> None:
        """Reads every shard whole, and raises one error that names all damaged files."""
        problems = []
        for split in self.manifest.shards.values():
            for shard, checksum in split.items():
                try:
                    shards.verify_shard(
                        f"{self.folder}/{shard}", self.manifest.image_size, checksum
                    )
                except UserError as error:
                    problems.append(str(error))
        if problems:
            raise UserError("; ".join(problems))

    def summary(self) -> dict[str, Any]:
        """The counts of classes and images in each split, and of skipped files."""
        counts = {s.name: {"classes": len(s.classes), "images": len(s)} for s in self.splits()}
        return {
            "dataset": self.manifest.dataset,
            "image_size": self.manifest.image_size,
            "splits": counts,
            "skipped": self.manifest.skipped,
        }

    def describe(self) -> str:
        """`summary` as one line."""
        splits = [f"{s.name} {len(s.classes):,} classes ({len(s):,} images)" for s in self.splits()]
        skipped = f"{self.manifest.skipped} files skipped"
        skipped += " (see skipped.csv)" if self.manifest.skipped else ""
        return f"{', '.join(splits)}; {self.manifest.image_size} px; {skipped}"
