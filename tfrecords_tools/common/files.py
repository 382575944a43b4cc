"""File access through fsspec, so that a path may be local or in an object store."""

import functools
import os
import posixpath
from typing import IO, Any

import fsspec

from tfrecords_tools.common.errors import UserError

PathLike = str | os.PathLike[str]


@functools.cache
def _filesystem(protocol: str) -> Any:
    try:
        # Workers write what this process must then see, so no listing may be remembered.
        return fsspec.filesystem(protocol, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UserError(f"cannot use {protocol}:// paths: {error}") from error


def _protocol(path: str) -> str:
    return fsspec.core.split_protocol(path)[0] or "file"


def filesystem(path: str) -> Any:
    """The fsspec file system that holds `path`."""
    return _filesystem(_protocol(path))


def is_local(path: str) -> bool:
    """Whether `path` is on this machine's own file system."""
    return _protocol(path) == "file"


def absolute(path: PathLike) -> str:
    """A form of `path` that means the same on every worker, with no closing slash."""
    text = os.fspath(path)
    if is_local(text):
        return os.path.realpath(os.path.expanduser(text.removeprefix("file://")))
    return text.rstrip("/")


def complete(path: str) -> str:
    """`path` as it can be found from any working folder. Links stay as the user named them."""
    return os.path.abspath(path) if is_local(path) else path


def is_absolute(path: str) -> bool:
    """Whether `path` starts at a root, or on Windows at a drive."""
    return path.startswith("/") or os.path.isabs(path)


def split(path: str) -> tuple[str, str]:
    """A file's folder and its name, by the rules of the file system that holds it."""
    return os.path.split(path) if is_local(path) else posixpath.split(path)


def open_to_read(path: str) -> IO[bytes]:
    """Opens a file as bytes."""
    file: IO[bytes] = open(path, "rb") if is_local(path) else filesystem(path).open(path)  # noqa: SIM115
    return file


def exists(path: str) -> bool:
    """Whether there is a file or folder at `path`."""
    return bool(filesystem(path).exists(path))


def read(path: str, start: int | None = None, end: int | None = None) -> bytes:
    """The bytes of a file, or of a range of it."""
    data: bytes = filesystem(path).cat_file(path, start=start, end=end)
    return data


def read_text(path: str) -> str:
    """The text of a UTF-8 file, with or without a byte-order mark."""
    try:
        return read(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it again as UTF-8") from error
