"""What each release wrote must open in every later one. Never regenerate these samples."""

import numpy as np
import pytest

from srn_tf import Classifier
from tests.helpers import ROOT
from tfrecords_tools.records import Records

STORED = ROOT / "tests/stored/version1"


def test_records_of_version_1():
    records = Records(STORED / "records")
    records.verify()
    assert [split.classes for split in records.splits()] == [["a", "b"], ["c", "d"], ["e", "f"]]
    assert records["test"].read(np.arange(6)).sum() == PIXEL_SUM


def test_model_and_bank_of_version_1():
    classifier = Classifier.load(STORED / "model", STORED / "bank.npz")
    assert classifier.classes == {"e": 2, "f": 1}
    assert len(classifier.model.validation) == 2
    (prediction,) = classifier.predict(Records(STORED / "records")["test"].read(np.array([2])))
    assert (prediction.class_name, prediction.probability) == (
        "e",
        pytest.approx(PROBABILITY, abs=0.02),
    )
