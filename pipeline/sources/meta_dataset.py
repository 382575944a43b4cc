"""One source of Meta-Dataset (Triantafillou et al., 2020), as its converter writes it."""

import collections
import json
from collections.abc import Iterator

from pipeline.sources.source import ImageRef, Request, Source, embedded
from srn_tf.runtimes import startup
from tfrecords_tools import wire
from tfrecords_tools.common import files, formats
from tfrecords_tools.common.errors import UserError

_SPLITS = {"TRAIN": "train", "VALID": "val", "TEST": "test"}


def _images(root: str, name: str) -> Iterator[ImageRef]:
    """Refers to each image where it lies in its record, so that nothing is copied."""
    import tensorflow as tf

    path = f"{root}/{name}"
    try:
        with files.filesystem(path).open(path, "rb") as file:
            for number, payload in enumerate(wire.payloads(file)):
                encoded = tf.train.Example.FromString(payload).features.feature["image"]
                image = encoded.bytes_list.value[0]
                offset = file.tell() - wire.FOOTER_BYTES - len(payload) + payload.index(image)
                yield embedded(f"{name}[{number}]", image, path, offset)
    except (ValueError, IndexError) as error:
        raise UserError(f"{path} is not an intact Meta-Dataset record file: {error}") from error


def read(request: Request) -> Source:
    """Reads `{class_id}.tfrecords` with `dataset_spec.json`. Class ids run train, valid, test."""
    path = f"{request.root}/dataset_spec.json"
    try:
        spec = json.loads(files.read(path))
        sizes = spec["classes_per_split"]
        splits = [ours for theirs, ours in _SPLITS.items() for _ in range(sizes.get(theirs, 0))]
        names = [spec["class_names"][str(number)] for number in range(len(splits))]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} needs `classes_per_split` and `class_names`: {error}") from error
    startup.import_tensorflow()
    source = Source(request.root, f"meta_dataset-{spec.get('name', formats.fingerprint(names))}")
    uses = collections.Counter(names)
    for number, (name, split) in enumerate(zip(names, splits, strict=True)):
        for image in _images(request.root, f"{number}.tfrecords"):
            source.add(name if uses[name] == 1 else f"{name}_{number}", image, split)
    return source
