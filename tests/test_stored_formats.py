"""What each release wrote must open in every later one. Never regenerate these samples."""

import json
import shutil

import numpy as np
import pytest

from pipeline import run
from srn_tf import Classifier
from tests.helpers import ROOT, picture, write_class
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
    model = classifier.model.load()
    assert len(model.validation) == len(model.card.trained_classes) == 2
    query = Records(sample / "records")["test"].read(np.array([2]))
    by_head = classifier.with_method(model.card.network["head"])
    logits = by_head.fitted.logits(classifier.embedder.embed_pixels(query)[:, : classifier.width])
    expected = json.loads((sample / "logits.json").read_text())[name]
    np.testing.assert_allclose(logits[0], expected, atol=1e-3)
    grown = classifier.enroll("g", picture("g", 0))
    assert grown.predict(picture("g", 0))[0].class_name == "g"


@pytest.mark.slow
@pytest.mark.parametrize(
    "archive", sorted((ROOT / "tests/stored/outputs").iterdir()), ids=lambda p: p.name
)
def test_an_output_folder_goes_on_and_goes_back(archive, tmp_path, monkeypatch, capsys):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    settings = tmp_path / "out/run.json"
    settings.write_text(settings.read_text().replace("/tmp/sample", str(tmp_path)))

    def run_again(*flags):
        capsys.readouterr()
        run.main(["--output_dir=out", "--json", "--runner=FnApiRunner", *flags])
        summary = json.loads(capsys.readouterr().out)
        served = Classifier.load("out/model", "out/bank.npz")
        assert served.predict(picture("class03", 0))[0].class_name == "class03"
        return summary["status"], len(served.classes)

    write_class(tmp_path / "photos/newcomer", [0])
    assert run_again() == ("pushed", 11)
    assert run_again("--republish=1") == ("republished", 10)
