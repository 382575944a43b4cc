"""Writing that loses nothing: checked targets, whole files or none, and a lock."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from typing import IO, Any

from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError


def _require_writable(path: str) -> None:
    if files.is_local(path) and os.path.exists(path) and not os.access(path, os.W_OK):
        raise UserError(f"{path} is read-only")


def make_folder(path: str) -> None:
    """Creates a folder to write in, and its parents, unless it exists."""
    if files.filesystem(path).isfile(path):
        raise UserError(f"{path} is a file; a folder is needed there")
    _require_writable(path)
    files.filesystem(path).makedirs(path, exist_ok=True)


def prepare_output(path: files.PathLike, suffix: str = "") -> None:
    """Makes the folder of a file that the user named, and refuses a name that cannot work.

    An existing file is replaced only if it ends in `suffix`: `--output photo.jpg` is an easy slip.
    """
    target = os.fspath(path)
    if files.filesystem(target).isdir(target):
        raise UserError(f"{target} is a folder; a file name is needed there")
    _require_writable(target)
    if files.exists(target) and not target.lower().endswith(suffix):
        raise UserError(f"will not overwrite {target}, which is not a {suffix} file")
    make_folder(files.split(target)[0] or ".")


def move(source: str, target: str) -> None:
    """Moves a file over `target`; on a local disk, in one step."""
    if files.is_local(target):
        os.replace(source, target)
    else:
        files.filesystem(target).mv(source, target)


def remove_tree(path: files.PathLike) -> None:
    """Deletes a folder of ours, if it exists."""
    if files.exists(folder := os.fspath(path)):
        files.filesystem(folder).rm(folder, recursive=True)


@contextlib.contextmanager
def replacing(
    path: files.PathLike, mode: str = "wb", durable: bool = True, **text_options: Any
) -> Iterator[IO[Any]]:
    """Opens a file that takes the place of `path` only once it is whole."""
    target = os.fspath(path)
    system = files.filesystem(target)
    partial = f"{target}.{uuid.uuid4().hex[:12]}.partial"  # Two writers never share one.
    try:
        with system.open(partial, mode, **text_options) as file:
            yield file
            if durable and files.is_local(target):
                file.flush()
                os.fsync(file.fileno())
        move(partial, target)
    finally:
        if system.exists(partial):
            system.rm_file(partial)


@contextlib.contextmanager
def locked(folder: files.PathLike) -> Iterator[None]:
    """Keeps other processes out of a local folder. The lock dies with its process."""
    import filelock

    with contextlib.ExitStack() as stack:
        if files.is_local(os.fspath(folder)):
            try:
                stack.enter_context(filelock.FileLock(os.path.join(folder, ".lock"), timeout=0))
            except filelock.Timeout:
                raise UserError(f"another run holds the lock on {folder}; wait for it") from None
        yield
