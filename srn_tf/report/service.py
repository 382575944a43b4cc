"""The report's first part: the classifier in service, for a reader who has never met an episode."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from srn_tf.classifying import views
from srn_tf.report import figures as pictures
from tfrecords_tools.common.errors import some
from tfrecords_tools.images import decoding
from tfrecords_tools.images.decoding import ImageLike

_PICTURED_MISTAKES = 24
_PICTURED_SUSPECTS = 8
_SIDE = 112
_WEAK_RECALL = 0.75


@dataclasses.dataclass(frozen=True)
class ServedClassifier:
    """What the report says of it.

    Attributes:
        photos: class -> number of photos enrolled.
        figures: as `Classifier.evaluate` returns them; None if there was nothing to measure on.
        on_holdout: whether those are from a holdout, and not from cross-validation.
        recall: class -> recall in cross-validation.
        recall_before: the same, of the version before.
        images: path -> image, for those that are not to be read from their files.
    """

    photos: Mapping[str, int]
    figures: Mapping[str, Any] | None
    on_holdout: bool
    recall: Mapping[str, float]
    recall_before: Mapping[str, float]
    suspects: Sequence[Mapping[str, Any]]
    notes: Sequence[str]
    images: Mapping[str, ImageLike]

    def _picture(self, path: str) -> str:
        pixels = decoding.try_load(self.images.get(path, path), _SIDE)
        return "" if isinstance(pixels, str) else pictures.thumbnails(pixels[None], _SIDE)

    def _pictured(self, item: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **item,
            "file": os.path.basename(item["path"]),
            "picture": self._picture(item["path"]),
            "nearest": [self._picture(path) for path in item.get("nearest", ())],
        }

    def pictured_mistakes(self) -> list[dict[str, Any]]:
        """The most confident mistakes, each with its picture and those of the nearest photos."""
        mistakes = self.figures["mistakes"] if self.figures else []
        return list(map(self._pictured, mistakes[:_PICTURED_MISTAKES]))

    def pictured_suspects(self) -> list[dict[str, Any]]:
        """The likeliest mislabels, each with its picture."""
        return list(map(self._pictured, self.suspects[:_PICTURED_SUSPECTS]))

    def class_rows(self) -> list[tuple[Any, ...]]:
        """(name, photos, holdout recall, recall, recall before), the weakest first."""
        holdout = self.figures["recall"] if self.figures and self.on_holdout else {}
        order = sorted(self.photos, key=lambda name: holdout.get(name, self.recall.get(name, 0)))
        return [
            (n, self.photos[n], holdout.get(n), self.recall.get(n), self.recall_before.get(n))
            for n in order
        ]

    def advice(self) -> list[str]:
        """What would help most, in that order."""
        recall = self.figures["recall"] if self.figures else {}
        weak = [
            name for name in sorted(recall, key=recall.__getitem__) if recall[name] < _WEAK_RECALL
        ]
        few = [name for name, count in self.photos.items() if count < views.ENOUGH_PHOTOS]
        steps = []
        if not self.on_holdout:
            steps.append(
                "Photograph some of each class on another day, and pass that folder as "
                "--holdout_dir. Only that gives a figure to rely on."
            )
        if self.suspects:
            steps.append("Check the photos that may be mislabelled, and move any that are.")
        if weak:
            steps.append(f"Add photos of the weakest classes, like their mistakes: {some(weak)}.")
        if few:
            steps.append(f"Bring these classes up to {views.ENOUGH_PHOTOS} photos: {some(few)}.")
        steps.append("Ask srn_tf.review which of your unlabelled photos are most worth labelling.")
        return steps
