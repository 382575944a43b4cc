"""An export folder as TF Serving reads it: numbered versions that appear whole or not at all."""

import contextlib
import dataclasses
import os
import pathlib
import posixpath
import tempfile
from collections.abc import Collection, Iterator
from typing import Self

import google_crc32c

from srn_tf.runtimes import startup
from tfrecords_tools.common import files, formats, outputs
from tfrecords_tools.common.errors import UserError, some

TOP_K = 5
"""How many classes a version gives for each image, unless told otherwise."""

LITERT_MODEL, LITERT_LABELS = "model.tflite", "labels.txt"
CURRENT_MODEL, CURRENT_BANK = "model", "bank.npz"
"""In an output folder of `pipeline.run`: the parts of the version that is in service."""

STAGING_PREFIX = ".staging-"
_FILE = "assets.extra/srn_tf.json"
_FORMAT, _FORMAT_VERSION = "srn-tf export", 2


def _checksum(path: pathlib.Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = google_crc32c.extend(checksum, block)
    return checksum


@dataclasses.dataclass(frozen=True)
class ExportInfo:
    """What one version serves.

    Attributes:
        checksums: file -> its CRC-32C. Format version 1 has none.
    """

    fingerprint: str
    image_size: int
    classes: list[str]
    checksums: dict[str, int] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, version_dir: str) -> Self:
        """Reads the note that `write` left in a version."""
        if not files.exists(f"{version_dir}/{_FILE}"):
            raise UserError(f"{version_dir} holds no model exported by srn-tf")
        return formats.read_record(cls, f"{version_dir}/{_FILE}", _FORMAT, _FORMAT_VERSION)

    def write(self, version_dir: pathlib.Path) -> None:
        """Adds the note to a version, with the checksums of all that it holds."""
        paths = filter(pathlib.Path.is_file, version_dir.rglob("*"))
        checksums = {path.relative_to(version_dir).as_posix(): _checksum(path) for path in paths}
        complete = dataclasses.replace(self, checksums=checksums)
        formats.write_record(complete, version_dir / _FILE, _FORMAT, _FORMAT_VERSION)


def _loads(version_dir: pathlib.Path) -> bool:
    startup.import_tensorflow()
    import tensorflow as tf

    try:
        tf.saved_model.load(str(version_dir))
    except Exception:  # A damaged SavedModel raises many kinds of error.
        return False
    return True


def is_whole(version_dir: pathlib.Path) -> bool:
    """Whether a version's files are as written; or, if it has no checksums, whether it loads."""
    try:
        checksums = ExportInfo.read(str(version_dir)).checksums
        same = all(_checksum(version_dir / name) == value for name, value in checksums.items())
    except (UserError, OSError):
        return False
    return same if checksums else _loads(version_dir)


def listed(export_dir: files.PathLike) -> dict[int, str]:
    """Number -> folder of each version, in order."""
    folder = os.fspath(export_dir)
    system = files.filesystem(folder)
    names = map(posixpath.basename, system.ls(folder, detail=False) if system.isdir(folder) else [])
    return dict(sorted((int(name), f"{folder}/{name}") for name in names if name.isdecimal()))


def find(export_dir: str) -> str:
    """The version that a server would serve from `export_dir`; itself, if it holds none."""
    return next(reversed(listed(export_dir).values()), export_dir)


def refuse_lost_classes(export_dir: str, classes: Collection[str]) -> None:
    """A server switches to the newest version by itself, so its clients would lose the classes."""
    served = find(export_dir)
    before = ExportInfo.read(served).classes if files.exists(f"{served}/{_FILE}") else []
    if lost := sorted(set(before) - set(classes)):
        raise UserError(
            f"{served} serves enrolled classes that this export would lose: {some(lost)}; "
            "enrol them with --support_dir or --bank, or pass --confirm_class_changes"
        )


@contextlib.contextmanager
def staging(export_dir: files.PathLike) -> Iterator[pathlib.Path]:
    """Yields a path to write a version at, which the server ignores until it is `publish`ed."""
    if not files.is_local(os.fspath(export_dir)):
        raise UserError("the export folder must be local or mounted")
    outputs.make_folder(os.fspath(export_dir))
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=export_dir) as scratch:
        yield pathlib.Path(scratch, "version")  # Unlike `scratch`, this is readable by a server.


def publish(staged: pathlib.Path, number: int) -> pathlib.Path:
    """Puts a staged version in service, in one step."""
    for path in filter(pathlib.Path.is_file, staged.rglob("*")):
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    return staged.rename(staged.parent.with_name(str(number)))
