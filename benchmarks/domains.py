"""The six kinds of photo, embedded once, and the draws of classes and photos from them."""

import copy
import dataclasses
import functools
import io
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

from srn_tf import Classifier
from srn_tf.classifying.bank import Bank
from srn_tf.classifying.cross_validation import CodedPhotos
from srn_tf.classifying.photo import Photo

FOLDERS = {"grocery": "grocery"} | {
    name: f"suite/{name}" for name in ("birds", "signs", "steel", "textures", "letters")
}
WAYS = 20
_TUNING_QUERIES = 4
_BURST_FRAMES = 5
_BURST_MOTION = 0.02

Keyed = tuple[int, Photo]
"""A photo with its digest."""


def burst(path: str) -> list[bytes]:
    """Further frames of a photo: each a little moved, turned and lit, and saved again."""
    random = np.random.default_rng(0)
    image = Image.open(path).convert("RGB")
    frames = []
    for _ in range(_BURST_FRAMES - 1):
        left, top, right, bottom = random.uniform(0, _BURST_MOTION, 4) * (2 * image.size)
        box = (left, top, image.width - right, image.height - bottom)
        frame = image.rotate(
            random.uniform(-1, 1), Image.Resampling.BILINEAR, fillcolor=image.getpixel((0, 0))
        )
        frame = frame.resize(image.size, Image.Resampling.BILINEAR, box)
        file = io.BytesIO()
        ImageEnhance.Brightness(frame).enhance(random.uniform(0.95, 1.05)).save(file, "JPEG")
        frames.append(file.getvalue())
    return frames


@dataclasses.dataclass(frozen=True)
class Draw:
    """Some classes, each with its photos to enrol from in a random order, and its queries."""

    names: list[str]
    photos: list[list[Keyed]]
    queries: list[np.ndarray]

    def __getitem__(self, part: slice) -> "Draw":
        return Draw(self.names[part], self.photos[part], self.queries[part])

    def support(self, shots: Sequence[int]) -> list[list[Keyed]]:
        """The first photos of each class; `shots` repeats over the classes."""
        counts = np.resize(shots, len(self.photos))
        return [photos[:count] for photos, count in zip(self.photos, counts, strict=True)]

    def rest(self, shots: int) -> list[list[Keyed]]:
        """The other photos of each class."""
        return [photos[shots:] for photos in self.photos]

    def stacked_queries(self) -> tuple[np.ndarray, np.ndarray]:
        """Their features and their labels."""
        sizes = [len(rows) for rows in self.queries]
        return np.concatenate(self.queries), np.repeat(np.arange(len(sizes)), sizes)


class Domain:
    """With `tuning`, some `train_*` photos are the queries, and no `test_*` photo is read."""

    def __init__(self, classifier: Classifier, folder: pathlib.Path, tuning: bool) -> None:
        self.classifier = classifier
        self._tuning = tuning
        self._with_views: dict[int, Photo] = {}
        self._folders = sorted(path for path in folder.iterdir() if path.is_dir())

    def enrolled(self, images: Sequence[Any]) -> list[Keyed]:
        """The photos of one class as `enroll` keeps them: with any views, and copies marked."""
        return list(
            copy.copy(self.classifier).enroll("class", images).bank.classes["class"].items()
        )

    @functools.cache  # noqa: B019  (A domain lives as long as the benchmark.)
    def _photos(self, folder: pathlib.Path) -> list[Keyed]:
        results = self.classifier.enroller.photos(sorted(folder.glob("train_*")))
        return [keyed for keyed in results if not isinstance(keyed, str)]

    @functools.cache  # noqa: B019
    def _test_features(self, folder: pathlib.Path) -> np.ndarray:
        results = self.classifier.embedder.embed_each(sorted(folder.glob("test_*")))
        return np.stack([result.features for result in results if not isinstance(result, str)])

    def draws(self, count: int, ways: int = WAYS) -> Iterator[Draw]:
        """The same for every method."""
        for seed in range(count):
            random = np.random.default_rng(seed)
            folders = [self._folders[i] for i in random.permutation(len(self._folders))[:ways]]
            photos = [self._photos(folder) for folder in folders]
            photos = [[each[i] for i in random.permutation(len(each))] for each in photos]
            if self._tuning:
                queries = [
                    np.stack([p.features for _, p in each[-_TUNING_QUERIES:]]) for each in photos
                ]
                photos = [each[:-_TUNING_QUERIES] for each in photos]
            else:
                queries = list(map(self._test_features, folders))
            yield Draw([folder.name for folder in folders], photos, queries)

    def bank(self, support: Sequence[Sequence[Keyed]], pool: Sequence[Keyed] = ()) -> Bank:
        """Its classes sort in the order given. Small ones get their views, as in `enroll`."""
        classes = {
            f"{label:03}": {d: p if p.is_copy else self._with_views.get(d, p) for d, p in photos}
            for label, photos in enumerate(support)
        }
        complete = self.classifier.enroller.with_views(classes, {})
        for photos in complete.values():
            self._with_views |= {
                d: p for d, p in photos.items() if p.views is not None and not p.is_copy
            }
        return self.classifier.bank.changed(classes=complete, unlabelled=dict(pool))

    def state(self, bank: Bank) -> Any:
        """The default method's state, with no calibration."""
        method = self.classifier.method
        coded = CodedPhotos.of(method, bank, self.classifier.model.summary.width)
        return method.fit(coded.support(), coded.pool)[0]

    def hits(self, state: Any, draw: Draw) -> np.ndarray:
        """[classes] the recall of each."""
        features, labels = draw.stacked_queries()
        right = state.logits(self.classifier.method.encode(features).query).argmax(axis=1) == labels
        return np.asarray(np.bincount(labels, right) / np.bincount(labels))

    def accuracy(self, draw: Draw, bank: Bank) -> float:
        """Every class of a domain has equally many queries."""
        return float(self.hits(self.state(bank), draw).mean())

    def with_bank(self, bank: Bank) -> Classifier:
        """The domain's classifier with other photos."""
        other = copy.copy(self.classifier)
        other.bank = bank
        return other
