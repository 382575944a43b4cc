"""What each release wrote must open in every later one. Never regenerate these samples."""

import json
import shutil

import numpy as np
import pytest

from srn_tf import Classifier
from tests.helpers import ROOT, picture
from tfrecords_tools.records import Records


@pytest.fixture(
    scope="module", params=sorted((ROOT / "tests/stored").glob("*.zip")), ids=lambda p: p.stem
)
def sample(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(request.param, folder)
    return folder


def test_records(sample):
    records = Records(sample / "records")
    records.verify()
    assert [split.classes for split in records.splits()] == [["a", "b"], ["c", "d"], ["e", "f"]]
    pixels = records["test"].read(np.arange(6))
    assert np.abs(pixels[4].astype(int) - picture("f", 1)).max() <= 1


@pytest.mark.parametrize("name", ["conv4", "dinov2"])
def test_model_and_bank(sample, name):
    classifier = Classifier.load(sample / name, sample / f"{name}.npz")
    assert classifier.classes == {"e": 2, "f": 1}
    assert len(classifier.model.validation) == len(classifier.model.card.trained_classes) == 2
    query = Records(sample / "records")["test"].read(np.array([2]))
    logits = classifier.enrolment.logits(classifier.model.network.embed(query))
    expected = json.loads((sample / "logits.json").read_text())[name]
    np.testing.assert_allclose(logits[0], expected, atol=1e-3)
