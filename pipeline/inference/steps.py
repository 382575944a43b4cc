"""The Beam steps that label images. An element is a chunk of files; failures ride along in it."""

import dataclasses
import json
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.ml.inference import base

from srn_tf.classifying.predictions import Prediction
from srn_tf.runtimes import startup
from tfrecords_tools.common import files, outputs
from tfrecords_tools.images import decoding

_PIXELS_PER_CALL = 400_000

Chunk = tuple[str, list[str], list[np.ndarray | str]]
"""(task, paths, each file's pixels or the reason why it has none)."""


def _decode(task: str, size: int) -> Chunk:
    paths = json.loads(files.read(task))
    return task, paths, list(decoding.load_each(paths, size))


class ExportHandler(base.ModelHandler):  # Beam's own needs tensorflow_hub, and takes no signature.
    """Answers a chunk with an export's `classify_pixels`."""

    def __init__(self, version_dir: str) -> None:
        super().__init__()
        self._version_dir = version_dir

    def load_model(self) -> Any:
        """Loads the export, once for each worker process."""
        startup.import_tensorflow(own_process=True)
        import tensorflow as tf

        if files.is_local(self._version_dir):
            return tf.saved_model.load(self._version_dir)
        with tempfile.TemporaryDirectory() as scratch:  # TensorFlow itself cannot read S3.
            local = f"{scratch}/version"
            files.filesystem(self._version_dir).get(self._version_dir, local, recursive=True)
            return tf.saved_model.load(local)

    def batch_elements_kwargs(self) -> dict[str, int]:
        """A chunk is a batch already."""
        return {"min_batch_size": 1, "max_batch_size": 1}

    def get_num_bytes(self, batch: Sequence[Chunk]) -> int:
        """Beam would pickle the pixels to count them."""
        return sum(getattr(item, "nbytes", 0) for _, _, items in batch for item in items)

    def run_inference(
        self, batch: Sequence[Chunk], model: Any, inference_args: Any = None
    ) -> list[tuple[str, list[Prediction]]]:
        """Returns (task, predictions) for each chunk."""
        signature = model.signatures["classify_pixels"]
        return [(task, list(_predictions(signature, *chunk))) for task, *chunk in batch]


def _answers(signature: Any, pixels: list[np.ndarray]) -> Iterator[tuple[Any, bool]]:
    step = max(4, _PIXELS_PER_CALL // len(pixels[0]) ** 2)
    for first in range(0, len(pixels), step):
        outputs = signature(pixels=np.stack(pixels[first : first + step]))
        columns = (
            outputs[key].numpy().tolist() for key in ("class_names", "probabilities", "known")
        )
        for names, probabilities, known in zip(*columns, strict=True):
            yield tuple(zip(map(bytes.decode, names), probabilities, strict=True)), known


def _predictions(signature: Any, paths: Any, items: Any) -> Iterator[Prediction]:
    answers = _answers(signature, [item for item in items if not isinstance(item, str)])
    for path, item in zip(paths, items, strict=True):
        yield (
            Prediction(path, error=item)
            if isinstance(item, str)
            else Prediction(path, *next(answers))
        )


def _write(result: tuple[str, list[Prediction]]) -> None:
    task, predictions = result
    with outputs.replacing(f"{task}.done") as file:
        file.write(json.dumps([dataclasses.astuple(p) for p in predictions]).encode())


def label_chunks(version_dir: str, size: int) -> Any:
    """A transform from task files, each a list of paths, to a `.done` file beside each."""
    infer = base.RunInference(ExportHandler(version_dir), model_identifier=version_dir)
    return beam.Map(_decode, size) | infer | beam.Map(_write)
