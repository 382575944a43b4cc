import io
import json
import pathlib
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfrecords_tools.__main__ as verify
from tests.helpers import SIZE, picture
from tfrecords_tools.common import csv_files, outputs
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.records import Records


@pytest.fixture
def copy(records, tmp_path):
    return pathlib.Path(shutil.copytree(records.folder, tmp_path / "copy"))


def test_any_image_is_read_back_exactly(records):
    split = records["train"]
    numbers = np.random.default_rng(0).permutation(len(split))
    for number, pixels in zip(numbers, split.read(numbers), strict=True):
        name, position = split.classes[split.labels[number]], number % 10
        np.testing.assert_array_equal(pixels, picture(name, position))
        assert split.paths[number] == f"{name}/{position:02}.png"


def test_plain_tensorflow_reads_the_shards(records):
    paths = [f"{records.folder}/{shard}.tfrecord" for shard in records.manifest.shards["val"]]
    examples = map(tf.train.Example.FromString, tf.data.TFRecordDataset(paths).as_numpy_iterator())
    split = records["val"]
    for number, example in zip(range(len(split)), examples, strict=True):
        feature = example.features.feature
        assert feature["image"].bytes_list.value == [split.read(np.array([number])).tobytes()]
        assert feature["class_name"].bytes_list.value == [split.classes[number // 10].encode()]
        assert feature["image_size"].int64_list.value == [SIZE]


def test_summary(records, capsys):
    verify.main([f"--records_dir={records.folder}", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert summary["skipped"] == 0
    assert summary["splits"] == {
        "train": {"classes": 12, "images": 120},
        "val": {"classes": 4, "images": 40},
        "test": {"classes": 4, "images": 40},
    }


def flip(data):
    return data[:200] + bytes([data[200] ^ 1]) + data[201:]


@pytest.mark.parametrize("suffix", ["tfrecord", "index.json"])
@pytest.mark.parametrize("harm", [flip, lambda data: data[:-9], None])
def test_damage_is_named_when_verified_and_when_read(copy, refused, suffix, harm):
    path = next(copy.glob(f"train-*.{suffix}"))
    path.write_bytes(harm(path.read_bytes())) if harm else path.unlink()
    assert path.name in refused(verify, f"--records_dir={copy}")
    with pytest.raises(UserError, match=path.name):
        Records(copy)["train"].preload()


def test_a_newer_format_is_refused(copy, refused):
    manifest = copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    assert "upgrade" in refused(verify, f"--records_dir={copy}")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="full"), outputs.replacing(path) as file:
        file.write(b"half")
        raise OSError("disk full")
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def test_csv_cells_stay_text():
    csv_files.write_csv(
        out := io.StringIO(), [["=1+1", "@a", "-x", "-1.5", 'a,"b"', "é"], ["a\r=b"]]
    )
    assert out.getvalue() == '\'=1+1,\'@a,\'-x,-1.5,"a,""b""",é\n"a\r=b"\n'
