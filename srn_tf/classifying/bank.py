"""A class bank: the embeddings of each enrolled class's photos, tied to the weights they suit."""

import dataclasses
import os
from typing import Self

import numpy as np

from srn_tf.models.arrays import load_arrays, save_arrays
from tfrecords_tools.common import files, outputs
from tfrecords_tools.common.errors import UserError

FORMAT, FORMAT_VERSION = "srn-tf class bank", 1


def prepare_target(path: files.PathLike) -> None:
    """Like `outputs.prepare_output`; a bank may have any name, so its contents decide."""
    outputs.prepare_output(path)
    if os.path.exists(path) and os.path.getsize(path):
        try:
            load_arrays(path, FORMAT, FORMAT_VERSION)
        except UserError as error:
            raise UserError(f"will not overwrite {path}: {error}") from error


@dataclasses.dataclass
class Bank:
    """Photos are kept one by one, so that a class can grow and be calibrated on later.

    Attributes:
        fingerprint: that of the network that made the embeddings.
        classes: class name -> image digest -> embedding [width], in the order of enrolment.
    """

    fingerprint: str
    classes: dict[str, dict[int, np.ndarray]] = dataclasses.field(default_factory=dict)

    def embeddings(self) -> dict[str, np.ndarray]:
        """Class name -> [photos, width], sorted by name."""
        return {name: np.stack(list(self.classes[name].values())) for name in sorted(self.classes)}

    def digests(self) -> dict[str, set[int]]:
        """Class name -> the digests of its photos."""
        return {name: set(photos) for name, photos in self.classes.items()}

    def save(self, path: files.PathLike) -> None:
        """Writes the file at `path` in one step."""
        prepare_target(path)
        sizes = [[name, len(photos)] for name, photos in self.classes.items()]
        save_arrays(
            path,
            FORMAT,
            FORMAT_VERSION,
            {"fingerprint": self.fingerprint, "classes": sizes},
            digests=np.array([d for photos in self.classes.values() for d in photos], np.int64),
            embeddings=np.array([e for photos in self.classes.values() for e in photos.values()]),
        )

    @classmethod
    def load(cls, path: files.PathLike) -> Self:
        """Reads a saved bank."""
        if not os.path.isfile(path):
            problem = "is a folder" if os.path.isdir(path) else "does not exist"
            raise UserError(f"the class bank {path} {problem}")
        header, arrays = load_arrays(path, FORMAT, FORMAT_VERSION)
        rows = zip(arrays["digests"].tolist(), arrays["embeddings"], strict=True)
        classes = {name: dict(next(rows) for _ in range(size)) for name, size in header["classes"]}
        return cls(header["fingerprint"], classes)
