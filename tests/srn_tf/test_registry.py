"""Backbones and methods from outside the package."""

import json
import os
import shutil

import pytest

from srn_tf import UserError, predict, register_backbone
from tests import helpers


@pytest.mark.slow
def test_the_outside_example_trains_evaluates_predicts_and_exports(tmp_path, refused):
    status, out, err = helpers.finish(helpers.start("examples.outside_parts", tmp_path))
    assert status == 0, err
    (found,) = [json.loads(line) for line in out.splitlines() if line.startswith("{")]
    assert (found["backbone"], found["head"]) == ("two_convolutions", "scaled_prototypes")
    assert found["results"][0]["accuracy"] > 0.4
    assert (
        "path,class,probability,known" in out and (tmp_path / "serving/1/saved_model.pb").exists()
    )

    flags = [
        f"--model_dir={tmp_path}/model",
        f"--support_dir={tmp_path}/photos",
        f"{tmp_path}/photos/0/0.png",
    ]
    assert "the backbone two_convolutions is not registered" in refused(predict, *flags)
    (installed := tmp_path / "site/outside-1.dist-info").mkdir(parents=True)
    shutil.copy(helpers.ROOT / "examples/outside_parts.py", tmp_path / "site")
    (installed / "METADATA").write_text("Name: outside\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[srn_tf.register_backbone]\ntwo_convolutions = outside_parts:TwoConvolutions\n"
        "[srn_tf.register_method]\nscaled_prototypes = outside_parts:ScaledPrototypes\n"
    )
    path = os.pathsep.join([str(helpers.ROOT), str(tmp_path / "site")])
    status, out, err = helpers.finish(helpers.start("srn_tf.predict", *flags, PYTHONPATH=path))
    assert (status, out.splitlines()[1].split(",")[1]) == (0, "0"), err


def test_a_model_whose_method_is_not_registered_says_so(model_dir, support, tmp_path, refused):
    card = shutil.copytree(model_dir, tmp_path / "model") / "model.json"
    card.write_text(card.read_text().replace('"head": "srn"', '"head": "mine"'))
    message = refused(predict, f"--model_dir={card.parent}", f"--support_dir={support}", support)
    assert "the method mine is not registered" in message


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(UserError, match="already registered"):
        register_backbone("conv4", object)
