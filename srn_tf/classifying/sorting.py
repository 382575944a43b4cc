"""Copies photos into a folder for each class. Nothing is ever moved or overwritten."""

import itertools
import os
import pathlib
import re
import urllib.parse

from srn_tf.classifying.predictions import Prediction
from tfrecords_tools.common import files, outputs

UNKNOWN_FOLDER = "_unknown"
_UNSAFE = re.compile(r'[\x00-\x1f<>:"\\|?*%]|^\.+$|[. ]$')
_LONGEST_NAME = 200


def class_folder(root: files.PathLike, name: str) -> pathlib.Path:
    """The folder of a class, which lies under `root` whatever its name holds."""

    def escaped(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode())

    parts = (_UNSAFE.sub(escaped, part) or urllib.parse.quote("/", "") for part in name.split("/"))
    shortened = (part.encode()[:_LONGEST_NAME].decode(errors="ignore") for part in parts)
    return pathlib.Path(root, *shortened)


def copy_into(source: str, folder: pathlib.Path) -> tuple[pathlib.Path, bool]:
    """Returns the copy, and whether it is new. A name that another file has gets a number."""
    content = files.read(source)
    outputs.make_folder(os.fspath(folder))
    stem, suffix = os.path.splitext(os.path.basename(source))
    for attempt in itertools.count(1):
        target = folder / f"{stem}{f' ({attempt})' if attempt > 1 else ''}{suffix}"
        try:
            with target.open("xb") as file:
                file.write(content)
            return target, True
        except FileExistsError:
            if target.is_file() and target.read_bytes() == content:
                return target, False
    raise AssertionError


def sort_photo(prediction: Prediction, root: str) -> None:
    """Copies a photo to its class's folder; or, if it is not `known`, to the one for the rest."""
    name = prediction.class_name if prediction.known else UNKNOWN_FOLDER
    copy_into(prediction.path, class_folder(root, name))
