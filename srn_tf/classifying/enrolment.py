"""Turns images into the photos of a bank: embedded, marked if near-copies, with any views."""

import collections
import contextlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from srn_tf.classifying import views
from srn_tf.classifying.photo import Photo, Photos
from srn_tf.runtimes.embedder import Embedder
from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images import decoding, near_copies
from tfrecords_tools.images.decoding import ImageLike

_logger = logging.getLogger(__name__)

_BURST_WINDOW = 256
"""Unlabelled photos are compared only within runs of this many; a burst's files lie together."""


def _marked(photos: Photos, order: Iterable[int]) -> dict[int, Photo]:
    """The photos of `order`, each marked if it is a near-copy of an earlier one."""
    thumbnails = {digest: photos[digest].thumbnail for digest in order}
    comparable = {digest: image for digest, image in thumbnails.items() if image is not None}
    if len(comparable) < 2:
        return {digest: photos[digest]._replace(is_copy=False) for digest in comparable}
    firsts = near_copies.first_of_each(np.stack(list(comparable.values())))
    return {
        digest: photos[digest]._replace(is_copy=bool(first != position))
        for position, (digest, first) in enumerate(zip(comparable, firsts, strict=True))
    }


def with_copies_marked(photos: Photos) -> dict[int, Photo]:
    """A class's photos, with `is_copy` up to date."""
    return {**photos, **_marked(photos, sorted(photos))}


def with_bursts_marked(photos: Photos) -> dict[int, Photo]:
    """Like `with_copies_marked`, for a pool that may be too large to compare all with all."""
    order = sorted(photos, key=lambda digest: (photos[digest].path, digest))
    marked = dict(photos)
    for first in range(0, len(order), _BURST_WINDOW):
        marked |= _marked(photos, order[first : first + _BURST_WINDOW])
    return marked


def find(photos: Photos, images: Sequence[ImageLike], size: int) -> set[int]:
    """The digests of `images` among `photos`, by their paths or else by their pixels."""
    by_path = collections.defaultdict(set)
    for digest, photo in photos.items():
        by_path[photo.path].add(digest)
    found: set[int] = set()
    for image in images:
        path = decoding.path_of(image)
        matches = by_path[files.complete(path)] if path else set()
        if not matches:
            with contextlib.suppress(decoding.UnreadableImageError):
                matches = {decoding.digest(decoding.load(image, size))} & photos.keys()
        if not matches:
            raise UserError(f"not enrolled: {path or 'an image'}")
        found |= matches
    return found


class Enroller:
    """Makes photos whose features are cut to `width`, which is a bank's."""

    def __init__(self, embedder: Embedder, width: int) -> None:
        self._embedder = embedder
        self._width = width

    def photos(self, images: Sequence[ImageLike]) -> Iterator[tuple[int, Photo] | str]:
        """Yields each image's digest and photo, or the reason why it cannot be read."""
        for image, result in zip(images, self._embedder.embed_each(images), strict=True):
            if isinstance(result, str):
                yield result
                continue
            path = decoding.path_of(image)
            thumbnail = near_copies.thumbnail(result.pixels)
            photo = Photo(result.features[: self._width], path and files.complete(path), thumbnail)
            yield decoding.digest(result.pixels), photo

    def readable(
        self, groups: Mapping[str, Sequence[ImageLike]], sources: dict[int, ImageLike]
    ) -> dict[str, dict[int, Photo]]:
        """The photos of each group, and in `sources` their images. The unreadable are logged."""
        results = self.photos(list(itertools.chain(*groups.values())))
        found: dict[str, dict[int, Photo]] = {name: {} for name in groups}
        for name, images in groups.items():
            for image, result in zip(images, results, strict=False):
                if isinstance(result, str):
                    what = decoding.path_of(image) or f"an image of {name}"
                    _logger.warning("Skipped %s: %s", what, result)
                else:
                    digest, photo = result
                    found[name].setdefault(digest, photo)
                    sources[digest] = image
        return found

    def with_views(
        self, classes: Mapping[str, Photos], sources: Mapping[int, ImageLike]
    ) -> dict[str, Photos]:
        """Gives views to the photos of small classes. An earlier one is read from its path."""
        wanted: dict[int, ImageLike] = {}
        for photos in classes.values():
            counted = {digest: photo for digest, photo in photos.items() if not photo.is_copy}
            if len(counted) < views.ENOUGH_PHOTOS:
                wanted |= {
                    digest: sources.get(digest, photo.path)
                    for digest, photo in counted.items()
                    if photo.views is None and (digest in sources or photo.path)
                }
        runtime = self._embedder.runtime
        loaded = zip(wanted, decoding.load_each(wanted.values(), runtime.image_size), strict=True)
        unchanged = (
            (digest, pixels)
            for digest, pixels in loaded
            if not isinstance(pixels, str) and decoding.digest(pixels) == digest
        )
        made: dict[int, np.ndarray] = {}
        while chunk := dict(itertools.islice(unchanged, runtime.batch_size)):
            pixels = np.concatenate([views.views_of(image, d) for d, image in chunk.items()])
            features = self._embedder.embed_pixels(pixels)[:, : self._width]
            made.update(zip(chunk, np.split(features, len(chunk)), strict=True))
        return {
            name: {d: p._replace(views=made[d]) if d in made else p for d, p in photos.items()}
            for name, photos in classes.items()
        }
