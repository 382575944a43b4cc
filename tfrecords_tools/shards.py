"""One shard: a TFRecord file of images grouped by class, and the index that stands beside it."""

import dataclasses
import json
import re
from collections.abc import Iterable
from typing import Self

import numpy as np

from tfrecords_tools import wire
from tfrecords_tools.common import files, formats, outputs
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images import decoding

FILE_NAME = re.compile(r"[a-z]+-[0-9a-f]{16}\.(tfrecord|index\.json)")
"""Matches the files of a shard, the only ones that a build ever deletes."""


def shard_files(stem: str) -> tuple[str, str]:
    """The record file and the index file of the shard at `stem`."""
    return f"{stem}.tfrecord", f"{stem}.index.json"


def damaged(path: str, reason: object) -> UserError:
    """The error for a shard's file that cannot be trusted."""
    return UserError(f"{path} is damaged or missing ({reason}); build the records again")


@dataclasses.dataclass
class ShardIndex:
    """What a shard holds.

    Attributes:
        classes: class name -> number of images, in the order of the records.
        offsets: the byte at which each record starts, then the size of the file.
        digests: each image's `decoding.digest`.
        paths: where each image came from, relative to the source.
        skipped: [path, reason] of each file that could not be read.
    """

    classes: dict[str, int] = dataclasses.field(default_factory=dict)
    offsets: list[int] = dataclasses.field(default_factory=lambda: [0])
    digests: list[int] = dataclasses.field(default_factory=list)
    paths: list[str] = dataclasses.field(default_factory=list)
    skipped: list[list[str]] = dataclasses.field(default_factory=list)

    @classmethod
    def read(cls, stem: str, checksum: str | None = None) -> Self:
        """Reads a shard's index, and checks it against the manifest's `checksum` if given."""
        path = shard_files(stem)[1]
        try:
            index = cls(**json.loads(files.read(path)))
        except (OSError, ValueError, TypeError) as error:
            raise damaged(path, getattr(error, "strerror", error)) from error
        if checksum not in (None, index.checksum()):
            raise damaged(path, "it differs from the manifest")
        return index

    def checksum(self) -> str:
        """A hash of everything that readers rely on."""
        return formats.fingerprint([list(self.classes.items()), self.offsets, self.digests])


def write_shard(stem: str, entries: Iterable[tuple[str, str, np.ndarray | str]]) -> None:
    """Writes (class name, path, pixels or the reason for none) entries, then their index."""
    index = ShardIndex()
    records_path, index_path = shard_files(stem)
    # A runner may run a task twice at once. The checksums would show a power cut.
    with outputs.replacing(records_path, durable=False) as file:
        for class_name, path, pixels in entries:
            if isinstance(pixels, str):
                index.skipped.append([path, pixels])
                continue
            record = wire.frame(wire.encode_example(pixels, class_name))
            file.write(record)
            index.classes[class_name] = index.classes.get(class_name, 0) + 1
            index.offsets.append(index.offsets[-1] + len(record))
            index.digests.append(decoding.digest(pixels))
            index.paths.append(path)
    with outputs.replacing(index_path) as file:
        file.write(json.dumps(vars(index)).encode())


def verify_shard(stem: str, size: int, checksum: str | None = None) -> ShardIndex:
    """Reads a whole shard, holds it against its index, and returns the index."""
    index, path = ShardIndex.read(stem, checksum), shard_files(stem)[0]
    try:
        with files.filesystem(path).open(path, "rb") as file:
            found = [decoding.digest(wire.example_pixels(p, size)) for p in wire.payloads(file)]
    except (OSError, ValueError) as error:
        raise damaged(path, getattr(error, "strerror", error)) from error
    if found != index.digests:
        raise damaged(path, "its images differ from its index")
    return index
