"""The one place where images become features, outside a training step and the exports."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from srn_tf.methods.method import Needs
from srn_tf.runtimes.cache import EmbeddingCache
from srn_tf.runtimes.runtime import Runtime
from tfrecords_tools.images import decoding
from tfrecords_tools.records import Split


class Embedded(NamedTuple):
    """An image as the runtime saw it, and what it made of it."""

    pixels: np.ndarray
    features: np.ndarray


class Embedder:
    """Embeds images with a runtime, each at most once if a `cache_dir` is given."""

    def __init__(self, runtime: Runtime, cache_dir: str = "") -> None:
        self.runtime = runtime
        self._cache = EmbeddingCache(cache_dir, runtime) if cache_dir else None

    def _features(self, digests: list[int], read: Callable[[list[int]], np.ndarray]) -> np.ndarray:
        """`read` returns the pixels at some positions in `digests`; cached ones are not read."""
        known = self._cache.get(digests) if self._cache else {}
        missing = {digest: row for row, digest in enumerate(digests) if digest not in known}
        if missing:
            computed = self.runtime.embed(read(list(missing.values())))
            fresh = dict(zip(missing, computed, strict=True))
            known |= fresh
            if self._cache:
                self._cache.put(fresh)
        return np.stack([known[digest] for digest in digests])

    def embed_split(
        self, split: Split, numbers: np.ndarray | None = None, needs: Needs = Needs.VECTORS
    ) -> np.ndarray:
        """What a method `needs` of a whole split, or of the images `numbers` of it."""
        from tqdm import tqdm

        chosen = np.arange(len(split)) if numbers is None else numbers
        if needs is Needs.PIXELS:
            return split.read(chosen)
        all_blocks = sum(block.width for block in self.runtime.blocks)
        width = all_blocks if needs is Needs.BLOCKS else self.runtime.width
        result = np.empty((len(chosen), width), np.float32)
        step = self.runtime.batch_size

        def embed(chunk: np.ndarray) -> np.ndarray:
            return self._features(split.digests[chunk].tolist(), lambda at: split.read(chunk[at]))

        with tqdm(None, f"embed {split.name}", len(chosen), False, delay=2, disable=None) as bar:
            for first in range(0, len(chosen), step):
                chunk = chosen[first : first + step]
                result[first : first + step] = embed(chunk)[:, :width]
                bar.update(len(chunk))
        return result

    def embed_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Maps uint8 [images, size, size, 3] to features."""
        if self._cache is None:
            return self.runtime.embed(pixels)
        return self._features([decoding.digest(image) for image in pixels], pixels.__getitem__)

    def embed_each(self, sources: Iterable[decoding.ImageLike]) -> Iterator[Embedded | str]:
        """Yields each image, embedded, or else the reason why it cannot be read."""
        loaded = decoding.load_each(sources, self.runtime.image_size)
        while chunk := list(itertools.islice(loaded, self.runtime.batch_size)):
            readable = [pixels for pixels in chunk if not isinstance(pixels, str)]
            features = iter(self.embed_pixels(np.stack(readable)) if readable else ())
            for item in chunk:
                yield item if isinstance(item, str) else Embedded(item, next(features))
