"""Runs networks that were converted to LiteRT, and keeps the conversions. Imports no TensorFlow."""

import concurrent.futures
import contextlib
import pathlib
import queue
import threading
from collections.abc import Callable
from typing import Any

import google_crc32c
import numpy as np

from srn_tf.runtimes import startup
from srn_tf.runtimes.runtime import cache_folder
from tfrecords_tools.common import outputs
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.prefetching import usable_cores

_MOST_INTERPRETERS = 8
"""Each holds its own copy of the weights, so further cores become threads of these."""


class ConversionError(UserError):
    """A network has an operation that LiteRT lacks."""


def cached(key: str, convert: Callable[[], bytes]) -> bytes:
    """The conversion stored under `key`; made anew if it is missing or fails its checksum."""
    folder = pathlib.Path(cache_folder(), "litert")
    for path in folder.glob(f"{key}-*.tflite"):
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            if path.stem == f"{key}-{google_crc32c.value(content)}":
                return content
    content = convert()
    with contextlib.suppress(OSError):  # A read-only cache costs only time.
        folder.mkdir(parents=True, exist_ok=True)
        with outputs.replacing(folder / f"{key}-{google_crc32c.value(content)}.tflite") as file:
            file.write(content)
    return content


def _load(content: bytes, threads: int) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=content, num_threads=threads)
    interpreter.allocate_tensors()
    return interpreter


def _run(interpreter: Any, values: np.ndarray) -> np.ndarray:
    (given,) = interpreter.get_input_details()
    if tuple(given["shape"]) != values.shape:
        interpreter.resize_tensor_input(given["index"], values.shape)
        interpreter.allocate_tensors()
    interpreter.set_tensor(given["index"], values)
    interpreter.invoke()
    return np.asarray(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))


class Interpreters:
    """A converted function of one array. Several threads may call it at once.

    A call that comes alone gets an interpreter that shares its work among the cores. For many,
    an interpreter on each core is faster; those are loaded when first needed.
    """

    def __init__(self, content: bytes) -> None:
        self._content = content
        self.count = min(usable_cores(), _MOST_INTERPRETERS)
        self._pool = concurrent.futures.ThreadPoolExecutor(self.count)
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue(self.count)
        for _ in range(self.count):
            self._idle.put(None)
        self._all_cores_lock = threading.Lock()
        with startup.silenced_stderr():  # The first one announces its kernels.
            self._on_all_cores = _load(content, self.count)

    def _run_beside_others(self, values: np.ndarray) -> np.ndarray:
        interpreter = self._idle.get()
        try:
            interpreter = interpreter or _load(self._content, usable_cores() // self.count)
            return _run(interpreter, values)
        finally:
            self._idle.put(interpreter)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Runs the function once."""
        if not (self._idle.full() and self._all_cores_lock.acquire(blocking=False)):
            return self._run_beside_others(values)
        try:
            return _run(self._on_all_cores, values)
        finally:
            self._all_cores_lock.release()

    def one_by_one(self, rows: np.ndarray) -> np.ndarray:
        """Runs a function that takes a batch of one on each of `rows`, on all cores."""
        if len(rows) == 1:
            return self(rows)
        return np.concatenate(list(self._pool.map(self._run_beside_others, rows[:, None])))
