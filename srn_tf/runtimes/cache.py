"""Features on disk, by image digest."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator

import numpy as np

from srn_tf.runtimes.runtime import Runtime
from tfrecords_tools.common import formats, outputs
from tfrecords_tools.common.errors import UserError


class EmbeddingCache:
    """One file for each backbone and precision."""

    def __init__(self, folder: str, runtime: Runtime) -> None:
        outputs.make_folder(folder)
        key = formats.fingerprint([runtime.fingerprint, runtime.precision, runtime.blocks])
        self._path = os.path.join(folder, f"{key}.sqlite")

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as base, base:
                base.execute("CREATE TABLE IF NOT EXISTS images (digest INTEGER PRIMARY KEY, data)")
                yield base
        except sqlite3.Error as error:
            raise UserError(f"cannot use the cache {self._path} ({error}); delete it") from error

    def get(self, digests: list[int]) -> dict[int, np.ndarray]:
        """The features of those of `digests` that it has."""
        with self._connection() as base:
            query = "SELECT * FROM images WHERE digest IN (SELECT value FROM json_each(?))"
            rows = base.execute(query, [json.dumps(digests)])
            return {digest: np.frombuffer(data, np.float32) for digest, data in rows}

    def put(self, features: dict[int, np.ndarray]) -> None:
        """Adds features, by digest."""
        with self._connection() as base:
            rows = ((digest, vector.tobytes()) for digest, vector in features.items())
            base.executemany("INSERT OR REPLACE INTO images VALUES (?, ?)", rows)
