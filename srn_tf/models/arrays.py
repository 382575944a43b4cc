"""Named arrays and a JSON header in one checksummed file, which runs no code when it is read."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecords_tools.common import files, formats, outputs
from tfrecords_tools.common.errors import UserError


def save_arrays(
    path: files.PathLike, kind: str, version: int, header: Mapping[str, Any], **arrays: Any
) -> None:
    """Replaces `path`, in one step, with a NumPy `.npz` archive in the format `kind`."""
    text = json.dumps({"format": kind, "format_version": version, **header})
    with outputs.replacing(path) as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def load_arrays(
    path: files.PathLike, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns (header, arrays)."""
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            header = json.loads(arrays.pop("header").tobytes())
        except Exception as error:  # A damaged archive raises many kinds of error.
            raise UserError(f"{path} is damaged, or not in the {kind} format") from error
    return formats.check_version(header, kind, version, path), arrays
