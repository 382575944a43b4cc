"""The Python interface: enrol classes from a few images each, and predict."""

import itertools
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf

from srn_tf.classifying import support
from srn_tf.classifying.bank import Bank
from srn_tf.classifying.enrolment import Enrolment
from srn_tf.classifying.predictions import Prediction
from srn_tf.classifying.support import Images
from srn_tf.models import presets
from srn_tf.models.folder import Model
from srn_tf.runtimes.embedder import Embedder
from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.images import folders
from tfrecords_tools.images.decoding import ImageLike

_logger = logging.getLogger(__name__)


def _path(image: ImageLike) -> str:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else ""


class Classifier:
    """A model with enrolled classes. Classes come and go with no retraining.

    Every method raises `srn_tf.UserError` on bad input, and then changes nothing.
    """

    def __init__(
        self,
        model: Model,
        bank: Bank | None = None,
        cache_dir: str = "",
        precision: str = "float32",
    ) -> None:
        self.model, self.bank = model, bank or Bank(model.card.fingerprint)
        if self.bank.fingerprint != model.card.fingerprint:
            raise UserError(
                f"the class bank was made by other weights ({self.bank.fingerprint}, not "
                f"{model.card.fingerprint}); use their model folder, or enrol the photos again"
            )
        self._embedder = Embedder(model.network, cache_dir, precision)
        self._ready: tuple[Enrolment, Callable[..., Any]] | None = None

    @classmethod
    def load(
        cls,
        model_dir: files.PathLike | None = None,
        bank: files.PathLike | None = None,
        cache_dir: files.PathLike = "",
        precision: str = "float32",
    ) -> Self:
        """Opens a model folder, or else the pretrained DINOv2-small, with a saved bank if given.

        With a `cache_dir`, no image is ever embedded twice. `precision="mixed_bfloat16"` is for
        hardware that has it; answers then differ slightly from the export's, which is float32.
        """
        folder, file, cache = (os.path.expanduser(p or "") for p in (model_dir, bank, cache_dir))
        classes = Bank.load(file) if file else None
        return cls(presets.load_or_default(folder), classes, cache, precision)

    @property
    def classes(self) -> dict[str, int]:
        """Class name -> number of photos."""
        return {name: len(self.bank.classes[name]) for name in sorted(self.bank.classes)}

    def enroll(
        self, classes: files.PathLike | Mapping[str, Images], images: Images | None = None
    ) -> Self:
        """Adds classes, or more photos to classes that are enrolled. A photo counts once.

        Call it as `enroll("cat", images)`, `enroll({"cat": images, ...})`, or `enroll(folder)`
        with a folder per class. Unreadable images are skipped with a warning.
        """
        if not isinstance(classes, Mapping):
            classes = support.class_folders(classes) if images is None else {str(classes): images}
        wanted = {folders.clean_name(str(n)): support.expand(group) for n, group in classes.items()}
        results = self._embedder.embed_each(itertools.chain(*wanted.values()))
        added: dict[str, dict[int, np.ndarray]] = {name: {} for name in wanted}
        for name, listed in wanted.items():
            for image, result in zip(listed, results, strict=False):
                if isinstance(result, str):
                    _logger.warning("Skipped %s: %s", _path(image) or f"an image of {name}", result)
                else:
                    added[name][result[0]] = result[1]
        if empty := [repr(name) for name, photos in added.items() if not (name and photos)]:
            raise UserError(f"a class needs a name and a readable image: {some(empty)}")
        for name, photos in added.items():
            self.bank.classes.setdefault(name, {}).update(photos)
        self._ready = None
        return self

    def remove(self, *names: str) -> Self:
        """Forgets classes."""
        wanted = {folders.clean_name(name) for name in names}
        if unknown := wanted - self.bank.classes.keys():
            raise UserError(f"not enrolled: {some(sorted(unknown))}")
        for name in wanted:
            del self.bank.classes[name]
        self._ready = None
        return self

    def save(self, path: files.PathLike) -> None:
        """Writes the class bank to one file, which only this model's weights will open."""
        self.bank.save(os.path.expanduser(path))

    def _prepare(self) -> tuple[Enrolment, Callable[..., Any]]:
        if not self.bank.classes:
            raise UserError("no class is enrolled")
        if self._ready is None:
            enrolment = Enrolment(self.model, self.bank)
            inputs = [
                tf.TensorSpec((None, self.model.network.head.width)),
                tf.TensorSpec((), "int32"),
            ]
            self._ready = enrolment, tf.function(enrolment.rank, inputs, autograph=False)
        return self._ready

    @property
    def enrolment(self) -> Enrolment:
        """The descriptors and calibration of the classes as they now stand."""
        return self._prepare()[0]

    def predict(self, images: Images, top_k: int = 1) -> list[Prediction]:
        """One prediction for each image, in order. An unreadable image gets an `error`."""
        return list(self.predict_each(images, top_k))

    def predict_each(self, images: Images, top_k: int = 1) -> Iterator[Prediction]:
        """Like `predict`, but yields predictions as they are made."""
        if top_k < 1:
            raise UserError("top_k must be at least 1")
        listed, (enrolment, rank) = support.expand(images), self._prepare()
        results = zip(map(_path, listed), self._embedder.embed_each(listed), strict=True)
        while chunk := list(itertools.islice(results, 64)):
            embeddings = [result[1] for _, result in chunk if not isinstance(result, str)]
            outputs = rank(np.stack(embeddings), top_k) if embeddings else ()
            answers = zip(*(output.numpy().tolist() for output in outputs), strict=True)
            for path, result in chunk:
                if isinstance(result, str):
                    yield Prediction(path, error=result)
                    continue
                positions, probabilities, known = next(answers)
                names = (enrolment.names[position] for position in positions)
                yield Prediction(path, tuple(zip(names, probabilities, strict=True)), known)
