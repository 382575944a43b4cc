"""Enrols the records' classes, and tests the classifier that is about to be served."""

import collections
import pathlib

import numpy as np
from PIL import Image

from pipeline.stages import statistics
from pipeline.stages.workspace import Version
from srn_tf.classifying import rehearsal
from srn_tf.classifying.bank import Bank
from srn_tf.classifying.classifier import Classifier
from srn_tf.models.folder import Model
from srn_tf.runtimes.embedder import Embedder
from tfrecords_tools.common import outputs
from tfrecords_tools.common.errors import some
from tfrecords_tools.records import Records, Split

_CONFUSED_SHARE, _NOTABLE_DROP = 0.25, 0.25


def enrol(model: Model, records: Records, cache_dir: str) -> Classifier:
    """A classifier with the classes of `statistics.to_enrol`."""
    bank, embedder = Bank(model.card.fingerprint), Embedder(model.network, cache_dir)
    for split, numbers in statistics.to_enrol(records):
        for number, embedding in zip(numbers, embedder.embed_split(split, numbers), strict=True):
            photos = bank.classes.setdefault(split.classes[split.labels[number]], {})
            photos[int(split.digests[number])] = embedding
    return Classifier(model, bank)


def self_test(classifier: Classifier) -> tuple[dict[str, float], list[list[str]]]:
    """Returns (recall by class, confused pairs), on photos left out of their own descriptors."""
    enrolment, classes = classifier.enrolment, list(classifier.bank.embeddings().values())
    scorer = rehearsal.Scorer(classifier.model.network.head, enrolment.calibration)
    answers: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for label, answer in rehearsal.held_out_answers(scorer, classes, enrolment.descriptors.numpy()):
        answers[enrolment.names[label]][enrolment.names[answer]] += 1
    recall = {name: given[name] / given.total() for name, given in answers.items()}
    pairs = {
        (min(name, other), max(name, other))
        for name, given in answers.items()
        for other, count in given.items()
        if other != name and count >= max(2, _CONFUSED_SHARE * given.total())
    }
    return recall, sorted(map(list, pairs))


def changes(new: Version, served: Version | None) -> list[str]:
    """How the classifier differs from the one in service."""
    lists = {"Often confused": [" with ".join(pair) for pair in new.confused]}
    if served:
        fell = (
            n for n, now in new.recall.items() if now <= served.recall.get(n, 0) - _NOTABLE_DROP
        )
        lists = {
            "Classes added": sorted(new.photos.keys() - served.photos.keys()),
            "Classes removed": sorted(served.photos.keys() - new.photos.keys()),
            "Recall fell": [f"{n} ({served.recall[n]:.0%} to {new.recall[n]:.0%})" for n in fell],
            "Now confused": [" with ".join(p) for p in new.confused if p not in served.confused],
        }
    return [f"{heading}: {some(items)}." for heading, items in lists.items() if items]


def write_examples(split: Split, folder: pathlib.Path) -> None:
    """Saves an unenrolled image of a few of a benchmark's enrolled classes, to try `predict` on."""
    outputs.make_folder(str(folder))
    for position in np.flatnonzero(split.counts > statistics.EXAMPLE_SHOTS)[:8]:
        pixels = split.read(split.starts[position : position + 1] + statistics.EXAMPLE_SHOTS)
        name = "".join(c if c.isalnum() else "_" for c in split.classes[position])[:100]
        Image.fromarray(pixels[0]).save(folder / f"{name}.png")
