"""Ordinary slips with each command's output: one clear line, and nothing lost."""

import os
import re

import pytest

from pipeline import build_records, bulk_infer, run
from srn_tf import export, predict, train
from srn_tf.report import __main__ as report
from tests.helpers import QUICK, SIZE, write_class


@pytest.fixture(scope="module")
def commands(photos, records, model_dir, support, tmp_path_factory):
    """Name -> (command, its flags, of which the last lacks the output's path)."""
    model, data = f"--model_dir={model_dir}", f"--records_dir={records.folder}"
    enrolled, source = (model, f"--support_dir={support}"), f"--source={photos}"
    served = f"--export_dir={tmp_path_factory.mktemp('served')}"
    export.main([*enrolled, served])
    return {
        "build_records": (build_records, [source, f"--image_size={SIZE}", "--output_dir"]),
        "run": (run, [source, "--recipe=glyphs_conv4", "--output_dir"]),
        "train": (train, [*QUICK, data, "--model_dir"]),
        "export": (export, [*enrolled, "--export_dir"]),
        "report": (report, [model, data, "--output"]),
        "predict": (predict, [*enrolled, "--save_bank"]),
        "bulk_infer": (bulk_infer, [served, source, "--output"]),
    }


FOLDER_WRITERS = ["build_records", "run", "train", "export"]
FILE_WRITERS = ["report", "predict", "bulk_infer"]


@pytest.mark.parametrize("name", FOLDER_WRITERS + FILE_WRITERS)
def test_a_photo_named_as_the_output_is_left_alone(name, commands, refused, tmp_path):
    (photo := tmp_path / "photo.jpg").write_bytes(b"mine")
    command, flags = commands[name]
    for output in (photo, photo / "inside"):
        assert str(photo) in refused(command, *flags, output)
    assert list(tmp_path.iterdir()) == [photo] and photo.read_bytes() == b"mine"


@pytest.mark.parametrize("name", FOLDER_WRITERS + FILE_WRITERS)
def test_a_read_only_output_is_named(name, commands, refused, tmp_path, monkeypatch):
    # Root may write anywhere, so the permission is faked.
    monkeypatch.setattr(os, "access", lambda path, _mode: os.fspath(path) != str(tmp_path))
    command, flags = commands[name]
    output = tmp_path / "new" if name in FILE_WRITERS else tmp_path
    assert refused(command, *flags, output) == f"error: {tmp_path} is read-only"
    assert not list(tmp_path.iterdir())


def test_training_spares_a_file_with_a_model_files_name(commands, refused, tmp_path):
    (tmp_path / "data.npz").write_bytes(b"mine")
    command, flags = commands["train"]
    assert "would overwrite data.npz" in refused(command, *flags, tmp_path)
    assert (tmp_path / "data.npz").read_bytes() == b"mine"


@pytest.mark.parametrize("images", [1, 3])
@pytest.mark.parametrize("name", ["build_records", "run", "export", "predict"])
def test_a_single_class_is_refused(name, images, commands, refused, tmp_path):
    write_class(tmp_path / "photos/cat", range(images))
    command, flags = commands[name]
    lone = [re.sub("^(--source|--support_dir)=.*", rf"\1={tmp_path}/photos", f) for f in flags]
    assert "only one class, cat" in refused(command, *lone, tmp_path / "output")
