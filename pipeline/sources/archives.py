"""The pickles and NumPy archives in which benchmarks are passed around."""

import collections
import math
import pickle
import posixpath
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.sources.source import Request, Source
from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images import folders, split_names
from tfrecords_tools.manifest import SPLITS

_ALLOWED = {
    "numpy": {"ndarray", "dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "collections": {"OrderedDict", "defaultdict"},
    "builtins": {"list", "dict", "set", "bytearray"},
    "_codecs": {"encode"},
}


class _DataUnpickler(pickle.Unpickler):
    """Admits NumPy arrays and plain containers, so that a stranger's file can run no code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not plain data")
        return super().find_class(module, name)


def text(value: Any) -> str:
    """A key or name, which Python 2 may have pickled as bytes."""
    return value.decode("latin1") if isinstance(value, bytes) else str(value)


def load_pickle(path: str) -> Any:
    """Loads a pickle of plain data; a dictionary's keys become text."""
    try:
        with files.filesystem(path).open(path, "rb") as file:
            value = _DataUnpickler(file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise UserError(f"refusing {path}: {error}") from error
    return {text(k): v for k, v in value.items()} if isinstance(value, dict) else value


def entry(path: str, content: Any, *keys: str) -> Any:
    """The value of the first of `keys` that a pickled dictionary has."""
    for key in keys:
        if isinstance(content, dict) and key in content:
            return content[key]
    raise UserError(f"{path} has no `{keys[0]}` entry")


def stream_npz(path: str, key: str) -> Iterator[np.ndarray]:
    """Yields the rows of an archived array one by one: tieredImageNet's is 9 GB."""
    try:
        file = files.filesystem(path).open(path, "rb")
        with file, zipfile.ZipFile(file).open(f"{key}.npy") as member:
            np.lib.format.read_magic(member)
            (count, *shape), fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
            if fortran_order or dtype != np.uint8:
                raise ValueError("expected row-major uint8 images")
            for _ in range(count):
                yield np.frombuffer(member.read(math.prod(shape)), dtype).reshape(shape)
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise UserError(f"cannot read `{key}` from {path}: {error}") from error


def split_files(root: str, *patterns: str) -> dict[str, str]:
    """Finds split -> file for names such as `{split}_labels.pkl`: all three, or none."""
    folders.require_folder(root)
    listed = files.filesystem(root).ls(root, detail=False)
    names = {posixpath.basename(path).lower(): posixpath.basename(path) for path in listed}
    found = {
        split: f"{root}/{names[name]}"
        for spelling, split in split_names.SPLIT_NAMES.items()
        for pattern in patterns
        if (name := pattern.format(split=spelling).lower()) in names
    }
    for split in SPLITS:
        if found and split not in found:
            raise UserError(f"{root} lacks {patterns[0].format(split=split)}")
    return found


def label_names(split: str, labels: Iterable[Any], names: Mapping[int, Any]) -> list[str]:
    """Each label's class name: `train_7` where there is none, `crane_7` where two share one."""
    uses = collections.Counter(names.values())

    def name(label: int) -> str:
        known = text(names.get(label, split))
        return known if label in names and uses[names[label]] == 1 else f"{known}_{label}"

    return [name(int(label)) for label in labels]


def add_images(
    source: Source, request: Request, split: str, path: str, names: Sequence[str], images: Any
) -> None:
    """Adds an archive's images, which are arrays or encoded bytes, under their class names."""
    try:
        for number, (name, image) in enumerate(zip(names, images, strict=True)):
            label = f"{posixpath.basename(path)}[{number}]"
            source.add(name, request.spool.add(label, image), split)
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} does not hold one image for each label") from error


def read_data_and_labels(request: Request, namespace: str, found: Mapping[str, str]) -> Source:
    """Reads pickles of `data`, `labels` and perhaps `catname2label`, one for each split."""
    source = Source(request.root, namespace)
    for split, path in found.items():
        content = load_pickle(path)
        labels, images = entry(path, content, "labels"), entry(path, content, "data")
        names = {label: name for name, label in content.get("catname2label", {}).items()}
        add_images(source, request, split, path, label_names(split, labels, names), images)
    return source
