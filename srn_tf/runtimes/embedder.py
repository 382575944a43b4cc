"""The one place where images become embeddings outside training and the served graph."""

import contextlib
import functools
import itertools
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from srn_tf.models.network import SemanticRegularizationNetwork
from tfrecords_tools.common import outputs
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.prefetching import map_ahead
from tfrecords_tools.images import decoding
from tfrecords_tools.records import Split

_PIXELS_PER_BATCH = 200_000
"""Small batches stay in a processor's cache, which makes them the fastest."""


class _Cache:
    """Embeddings on disk by image digest, in a file for each set of weights and preprocessing."""

    def __init__(self, folder: str, fingerprint: str) -> None:
        outputs.make_folder(folder)
        self._path = os.path.join(folder, f"{fingerprint}.sqlite")

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as base, base:
                base.execute("CREATE TABLE IF NOT EXISTS images (digest INTEGER PRIMARY KEY, data)")
                yield base
        except sqlite3.Error as error:
            raise UserError(f"cannot use the cache {self._path} ({error}); delete it") from error

    def get(self, digests: list[int]) -> dict[int, np.ndarray]:
        with self._connection() as base:
            query = "SELECT * FROM images WHERE digest IN (SELECT value FROM json_each(?))"
            rows = base.execute(query, [json.dumps(digests)])
            return {digest: np.frombuffer(data, np.float32) for digest, data in rows}

    def put(self, embeddings: dict[int, np.ndarray]) -> None:
        with self._connection() as base:
            rows = ((digest, vector.tobytes()) for digest, vector in embeddings.items())
            base.executemany("INSERT OR REPLACE INTO images VALUES (?, ?)", rows)


class Embedder:
    """Embeds images with a network, each at most once if a `cache_dir` is given."""

    def __init__(
        self,
        network: SemanticRegularizationNetwork,
        cache_dir: str = "",
        precision: str = "float32",
    ) -> None:
        self.network = network = network.in_precision(precision)
        self._cache = _Cache(cache_dir, network.embedding_fingerprint()) if cache_dir else None
        self._batch = max(4, _PIXELS_PER_BATCH // network.spec.image_size**2)
        self._batch *= 8 if tf.config.get_visible_devices("GPU") else 1

    def _compute(self, pixels: np.ndarray) -> np.ndarray:
        if len(pixels) == 1 and self.network.backbone.convolves:
            # With AVX2, oneDNN convolves one image over 50 times more slowly than two.
            return self._compute(pixels[[0, 0]])[:1]
        parts = np.array_split(pixels, -(-len(pixels) // self._batch))
        # A second batch in flight uses the cores that the first leaves idle between its kernels.
        return np.concatenate(list(map_ahead(self.network.embed, parts, threads=2, ahead=2)))

    def _chunk(self, digests: np.ndarray, read: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`read` returns the pixels at some positions in `digests`; cached ones are not read."""
        keys = digests.tolist()
        known = self._cache.get(keys) if self._cache else {}
        missing = {digest: row for row, digest in enumerate(keys) if digest not in known}
        if missing:
            computed = self._compute(read(np.array(list(missing.values()))))
            fresh = dict(zip(missing, computed, strict=True))
            known |= fresh
            if self._cache:
                self._cache.put(fresh)
        return np.stack([known[digest] for digest in keys])

    def embed_split(self, split: Split, numbers: np.ndarray | None = None) -> np.ndarray:
        """Returns [images, width] for a whole split, or for the images `numbers` of it."""
        numbers = np.arange(len(split)) if numbers is None else numbers
        result = np.empty((len(numbers), self.network.backbone.width), np.float32)
        step = 8 * self._batch
        with tqdm(None, f"embed {split.name}", len(numbers), False, delay=2, disable=None) as bar:
            for first in range(0, len(numbers), step):
                chunk = numbers[first : first + step]
                result[first : first + step] = self._chunk(
                    split.digests[chunk], functools.partial(_read_rows, split, chunk)
                )
                bar.update(len(chunk))
        return result

    def embed_each(
        self, sources: Iterable[decoding.ImageLike]
    ) -> Iterator[tuple[int, np.ndarray] | str]:
        """Yields each image's (digest, embedding), or the reason why it cannot be read."""
        loaded = decoding.load_each(sources, self.network.spec.image_size)
        while chunk := list(itertools.islice(loaded, 8 * self._batch)):
            readable = [pixels for pixels in chunk if not isinstance(pixels, str)]
            digests = np.array([decoding.digest(pixels) for pixels in readable])
            found = self._chunk(digests, np.stack(readable).__getitem__) if readable else digests
            results = zip(digests.tolist(), found, strict=True)
            yield from (item if isinstance(item, str) else next(results) for item in chunk)


def _read_rows(split: Split, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return split.read(numbers[rows])
