"""Enrols the records' classes, with the trained head only where that helps."""

import collections
import dataclasses
import functools
import pathlib

import numpy as np
from PIL import Image

from pipeline.stages import statistics
from pipeline.stages.examples import Examples
from pipeline.stages.job import Job
from srn_tf.classifying import choosing
from srn_tf.classifying.classifier import Classifier
from srn_tf.classifying.self_test import SelfTest
from srn_tf.evaluation import intervals
from srn_tf.evaluation.overlap import trained_on
from srn_tf.models.folder import Model
from srn_tf.models.lazy import LazyModel
from tfrecords_tools.common import files, outputs
from tfrecords_tools.images import locating
from tfrecords_tools.images.decoding import LazyImage
from tfrecords_tools.records import Records, Split

_EXAMPLES = 8


@dataclasses.dataclass(frozen=True)
class Enrolled:
    """The classifier to serve.

    Attributes:
        self_test: its cross-validation.
        images: path -> each enrolled image, whose pixels come from the records.
    """

    classifier: Classifier
    self_test: SelfTest
    images: dict[str, LazyImage]
    notes: list[str]


def _read_one(split: Split, number: int) -> np.ndarray:
    return np.asarray(split.read(np.array([number]))[0])


def _images(records: Records, source: str) -> dict[str, list[LazyImage]]:
    is_file = source and files.filesystem(source).isfile(source)
    root = files.split(source)[0] if is_file else source or files.absolute(records.folder)
    classes = collections.defaultdict(list)
    for split, numbers in statistics.to_enrol(records):
        for number in numbers.tolist():
            path = files.complete(locating.full_path(root, split.paths[number]))
            image = LazyImage(path, functools.partial(_read_one, split, number))
            classes[split.classes[split.labels[number]]].append(image)
    return classes


def _head_helps(with_head: SelfTest, without: SelfTest, model: Model, val: Split) -> bool:
    """Whether it is clearly better on the validation classes' photos, among all classes.

    The classes that it trained on would flatter it.
    """
    fair = {
        name for name, seen in zip(val.classes, trained_on(model, val), strict=True) if not seen
    }
    pairs = zip(with_head.answers, without.answers, strict=True)
    differences = [ours.right - theirs.right for ours, theirs in pairs if ours.truth in fair]
    return intervals.clearly_more(differences.count(1), differences.count(-1))


def enrol(job: Job, examples: Examples, model: Model) -> Enrolled:
    """Without the head, the classifier is the one that `predict` fits to the same photos."""
    lazy = LazyModel.of(model)
    serving = job.settings.serving_config()
    classes = _images(examples.records, job.settings.source_config().source)
    images = {image.path: image for members in classes.values() for image in members}
    is_choice = examples.records.manifest.dataset == "folder" and model.card.is_trained
    classifier = Classifier(
        lazy, None, job.cache_dir, method=choosing.WITHOUT_HEAD if is_choice else ""
    )
    classifier.set_operating_point(serving.keep_known, serving.min_probability).enroll(classes)
    if examples.unlabelled:
        classifier.adapt(list(map(LazyImage, examples.unlabelled)))
    self_test = SelfTest.of(classifier)
    if not (is_choice and lazy.summary.compares_codes):
        return Enrolled(classifier, self_test, images, [])
    with_head = SelfTest.of(classifier.with_method(choosing.DEFAULT))
    if _head_helps(with_head, self_test, model, examples.records["val"]):
        note = "The trained head is used: it helps on classes that it did not train on."
        return Enrolled(with_head.classifier, with_head, images, [note])
    note = "The trained head is not used: fitting to these photos does as well without it."
    return Enrolled(classifier, self_test, images, [note])


def write_examples(split: Split, folder: pathlib.Path) -> None:
    """Saves an unenrolled image of a few of a benchmark's enrolled classes, to try `predict` on."""
    outputs.make_folder(str(folder))
    for position in np.flatnonzero(split.counts > statistics.EXAMPLE_SHOTS)[:_EXAMPLES]:
        pixels = _read_one(split, split.starts[position] + statistics.EXAMPLE_SHOTS)
        name = "".join(c if c.isalnum() else "_" for c in split.classes[position])[:100]
        Image.fromarray(pixels).save(folder / f"{name}.png")
