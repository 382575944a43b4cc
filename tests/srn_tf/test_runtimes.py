"""LiteRT against Keras, and the cache of conversions."""

import dataclasses
import pathlib
import subprocess
import sys

import numpy as np
import pytest

from srn_tf import Classifier, UserError, export, predict
from srn_tf.models import presets
from srn_tf.models.folder import Model
from srn_tf.models.lazy import LazyModel
from srn_tf.models.network import SemanticRegularizationNetwork
from srn_tf.runtimes import conversion, litert
from srn_tf.runtimes.choice import choose_runtime
from srn_tf.runtimes.keras_runtime import keras_runtime
from srn_tf.runtimes.runtime import cache_folder
from tests.helpers import ROOT, SIZE, encode, picture

PIXELS = np.stack([picture("a", number) for number in range(5)])


@pytest.mark.parametrize("backbone", ["conv4", "{preset}"])
def test_litert_gives_kerass_features(backbone, tiny_preset):
    model = presets.starting_model(backbone.format(preset=tiny_preset), SIZE)
    expected = keras_runtime(model.network).embed(PIXELS)
    exact, rough = (
        choose_runtime(LazyModel.of(model), p).embed(PIXELS) for p in ("float32", "int8")
    )
    np.testing.assert_allclose(exact, expected, atol=1e-4)
    assert 0 < np.linalg.norm(rough - exact) < 0.05 * np.linalg.norm(exact)


def test_once_converted_predicting_imports_no_tensorflow(model_dir, support):
    flags = [f"--model_dir={model_dir}", f"--support_dir={support}", str(support)]
    predict.main(flags)
    program = f"import sys; from srn_tf import predict; predict.main({flags})\n"
    program += "assert 'tensorflow' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, check=False
    )
    assert (done.returncode, done.stderr, len(done.stdout.splitlines())) == (0, b"", 8)


def test_a_damaged_conversion_is_made_again():
    assert litert.cached("sample", lambda: b"whole") == litert.cached("sample", lambda: b"other")
    (path,) = pathlib.Path(cache_folder(), "litert").glob("sample-*")
    path.write_bytes(b"whale")
    assert litert.cached("sample", lambda: b"whole") == path.read_bytes() == b"whole"


def test_keras_does_the_work_for_a_backbone_that_will_not_convert(monkeypatch):
    def refuse(*_):
        raise litert.ConversionError("no")

    monkeypatch.setattr(conversion, "convert", refuse)
    model = presets.starting_model("conv4", SIZE)
    found = choose_runtime(LazyModel.of(model)).embed(PIXELS)
    np.testing.assert_allclose(found, model.network(PIXELS), atol=1e-5)


def test_the_embedding_fingerprint_covers_the_settings_but_not_the_head(tiny_preset):
    model = presets.starting_model(str(tiny_preset), SIZE)
    spec = model.network.spec
    other = SemanticRegularizationNetwork(
        dataclasses.replace(spec, settings=spec.settings | {"heads": 4})
    )
    other.set_weights(model.network.get_weights())
    assert other.embedding_fingerprint() != model.network.embedding_fingerprint()
    assert (
        model.with_head(head="srn").network.embedding_fingerprint()
        == model.network.embedding_fingerprint()
    )


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "int8"])
def test_queries_follow_the_banks_precision(precision, model_dir, support, tmp_path):
    classifier = Classifier.load(model_dir, precision=precision).enroll(support)
    classifier.save(tmp_path / "bank")
    again = Classifier.load(model_dir, tmp_path / "bank")
    assert again.embedder.runtime.precision == precision
    assert again.predict(PIXELS) == classifier.predict(PIXELS)
    with pytest.raises(UserError, match=f"made in {precision}, not float32"):
        Classifier.load(model_dir, tmp_path / "bank", precision="float32")


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--precision=float32", "--precision=int8", "--method=ridge"])
def test_the_litert_export_answers_as_python_does_in_the_example(
    flag, model_dir, support, tmp_path, capsys
):
    flags = [f"--model_dir={model_dir}", f"--support_dir={support}", flag]
    export.main([*flags, "--format=litert", f"--export_dir={tmp_path}"])
    assert (tmp_path / "labels.txt").read_text() == "ant\nbee\ncat\n"
    paths = [tmp_path / f"{name}.png" for name in ("bee", "stranger")]
    for path in paths:
        path.write_bytes(encode(picture(path.stem, 9, 40)))
    capsys.readouterr()
    predict.main([*flags, *paths])
    expected = [line.split(",") for line in capsys.readouterr().out.splitlines()[1:]]
    words = [sys.executable, "-I", ROOT / "examples/litert_classify.py", tmp_path, *paths]
    found = [line.split(",") for line in subprocess.check_output(words, text=True).splitlines()]
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours[1], ours[3]) == (theirs[1], theirs[3])
        assert float(ours[2]) == pytest.approx(float(theirs[2]), abs=2e-3)


def test_a_saved_model_refuses_an_int8_bank(model_dir, support, tmp_path, refused):
    flags = [f"--model_dir={model_dir}", f"--support_dir={support}", f"--export_dir={tmp_path}"]
    assert "--format=litert" in refused(export, *flags, "--precision=int8")
    assert Model.load(model_dir).card.is_trained and not list(tmp_path.iterdir())
