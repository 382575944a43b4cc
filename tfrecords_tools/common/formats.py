"""Stored formats: JSON that declares its kind and version, and hashes of what it describes."""

import dataclasses
import hashlib
import json
import os
from typing import Any, TypeVar

from tfrecords_tools.common import files, outputs
from tfrecords_tools.common.errors import UserError

T = TypeVar("T")


def check_version(stored: Any, kind: str, version: int, where: files.PathLike) -> dict[str, Any]:
    """Returns `stored` if it declares the format `kind`, in `version` or an earlier one."""
    if not isinstance(stored, dict) or stored.get("format") != kind:
        raise UserError(f"{where} is not in the {kind} format")
    if stored.get("format_version") not in range(1, version + 1):
        raise UserError(
            f"{where} has format version {stored.get('format_version')}, and this release reads "
            f"up to version {version}; upgrade srn-tf"
        )
    return stored


def write_record(record: Any, path: files.PathLike, kind: str, version: int) -> None:
    """Replaces `path` with a dataclass as JSON, headed by its format and format version."""
    stored = {"format": kind, "format_version": version} | dataclasses.asdict(record)
    with outputs.replacing(path) as file:
        file.write(json.dumps(stored, indent=1).encode())


def read_record(cls: type[T], path: files.PathLike, kind: str, version: int) -> T:
    """Reads what `write_record` wrote."""
    try:
        stored = check_version(json.loads(files.read(os.fspath(path))), kind, version, path)
        return cls(**{key: v for key, v in stored.items() if not key.startswith("format")})
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from error


def fingerprint(value: Any) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
