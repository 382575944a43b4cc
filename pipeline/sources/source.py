"""What a reader is asked for, and what it returns."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import IO, NamedTuple

import numpy as np

from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images.decoding import Box
from tfrecords_tools.images.labelled import LabelConfig


class ImageRef(NamedTuple):
    """Tells a worker where an image is.

    Attributes:
        path: the file, relative to the source's root; just a label if `inside` is set.
        size: its length in bytes.
        stamp: a number that changes when the image does.
        box: the part to keep.
        quarter_turns: anticlockwise turns to apply.
        inside: (file, offset) of an image that is stored within a larger file.
    """

    path: str
    size: int
    stamp: int
    box: Box | None = None
    quarter_turns: int = 0
    inside: tuple[str, int] | None = None


def embedded(label: str, encoded: bytes, file: str, offset: int) -> ImageRef:
    """Refers to the image `encoded`, which starts at `offset` in `file`."""
    stamp = int.from_bytes(hashlib.sha256(encoded).digest()[:8])
    return ImageRef(label, len(encoded), stamp, inside=(file, offset))


class Spool:
    """A scratch file for images that come out of an archive, so that workers get offsets."""

    def __init__(self, path: str, file: IO[bytes]) -> None:
        self._path, self._file = path, file

    def add(self, label: str, image: bytes | np.ndarray) -> ImageRef:
        """Stores an encoded image, or uint8 [height, width, 3] pixels."""
        if isinstance(image, np.ndarray):
            if image.dtype != np.uint8 or image.shape[2:] != (3,):
                found = f"{image.dtype} {list(image.shape)}"
                raise UserError(f"{label} is {found}; expected uint8 [height, width, 3]")
            image = b"P6 %d %d 255\n%s" % (image.shape[1], image.shape[0], image.tobytes())  # PPM
        reference = embedded(label, image, self._path, self._file.tell())
        self._file.write(image)
        return reference


@dataclasses.dataclass(frozen=True)
class Request:
    """A reader's input.

    Attributes:
        exclude: folders that may lie within the source but are no part of it -> what they are.
        holds_out_test: leave out a test split that has photos of the other splits' classes.
    """

    root: str
    dataset: str
    spool: Spool
    labels: LabelConfig = LabelConfig()
    crop: bool = False
    has_split_dir: bool = False
    exclude: Mapping[str, str] = dataclasses.field(default_factory=dict)
    holds_out_test: bool = False


@dataclasses.dataclass
class Source:
    """A labelled set of images.

    Attributes:
        root: the folder that the images' paths are relative to.
        namespace: qualifies the class names; sets cut from the same images share one.
        classes: class name -> its images.
        splits: class name -> split, where the source or its benchmark fixes one.
        keys: class name -> a name that stays the same when other classes are added, if it differs.
        left_out: what was passed over, and why.
    """

    root: str
    namespace: str
    classes: dict[str, list[ImageRef]] = dataclasses.field(default_factory=dict)
    splits: dict[str, str] = dataclasses.field(default_factory=dict)
    keys: dict[str, str] = dataclasses.field(default_factory=dict)
    left_out: list[str] = dataclasses.field(default_factory=list)

    def add(self, class_name: str, image: ImageRef, split: str | None = None) -> None:
        """Adds an image, and puts its class in `split` if one is given."""
        self.classes.setdefault(class_name, []).append(image)
        if split and self.splits.setdefault(class_name, split) != split:
            raise UserError(
                f"class {class_name} is in both the {self.splits[class_name]} and the {split} "
                f"split of {self.root}; few-shot splits must not share classes"
            )
