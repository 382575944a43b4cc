"""`manifest.json`: written last, it is what makes a folder of shards a data set."""

import dataclasses
from typing import Self

from tfrecords_tools.common import files, formats
from tfrecords_tools.common.errors import UserError

FILE = "manifest.json"
FORMAT, FORMAT_VERSION = "srn-tf records", 1
SPLITS = ("train", "val", "test")
UNLISTED = "other"
"""The split of classes that are enrolled but never trained or evaluated on."""


@dataclasses.dataclass(frozen=True)
class Manifest:
    """Describes a data set.

    Attributes:
        dataset: the `--dataset` that built it.
        namespace: qualifies class names; data sets cut from the same images share one.
        image_size: side of each image in pixels.
        crop: whether images were cropped to their bounding boxes.
        shards: split -> shard name -> checksum of its index, in the order of the classes.
        skipped: number of files in `skipped.csv`.
        left_out: parts of the source that are not in the records, each with its reason.
        assigned: class folder -> split, for every class that was ever split automatically.
    """

    dataset: str
    namespace: str
    image_size: int
    crop: bool
    shards: dict[str, dict[str, str]]
    skipped: int
    left_out: list[str]
    assigned: dict[str, str]

    @classmethod
    def read(cls, folder: str) -> Self:
        """Reads the manifest of the records in `folder`."""
        path = f"{folder}/{FILE}"
        if not files.exists(path):
            reason = f"it has no {FILE}" if files.exists(folder) else "it does not exist"
            raise UserError(
                f"{folder} is not a records folder: {reason}; run pipeline.build_records first"
            )
        return formats.read_record(cls, path, FORMAT, FORMAT_VERSION)

    def write(self, folder: str) -> None:
        """Replaces the manifest in `folder` in one step."""
        formats.write_record(self, f"{folder}/{FILE}", FORMAT, FORMAT_VERSION)
