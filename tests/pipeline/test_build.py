import pathlib
import subprocess
import sys
import tarfile

import fsspec
import pytest

from pipeline import build_records as command
from pipeline.records import plans
from pipeline.records.build import build_records
from pipeline.records.config import SourceConfig
from pipeline.runners import shipping
from tests.helpers import SIZE, contents, encode, picture, write_class, write_classes
from tfrecords_tools.common import outputs
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.records import Records


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(plans, "_SHARD_BYTES", 100_000)


def shard_times(records):
    return {p.name: p.stat().st_mtime_ns for p in pathlib.Path(records.folder).glob("*.tfrecord")}


def test_a_rebuild_redoes_only_what_changed_or_broke(tmp_path, build, small_shards):
    source = write_classes(tmp_path / "in", 10, range(6))
    before = shard_times(build(source))
    assert shard_times(build(source)) == before
    (source / "class03/00.png").write_bytes(encode(picture("other", 0)))
    assert len(before.items() - shard_times(build(source)).items()) == 1
    next((tmp_path / "records").glob("*.tfrecord")).write_bytes(b"broken")
    assert contents(build(source)) == contents(build(source, "fresh"))


def test_a_build_stopped_at_any_move_harms_nothing(tmp_path, build, monkeypatch):
    source = write_classes(tmp_path / "in", 5, range(2))
    old, real_move = contents(build(source)), outputs.move
    for moves in range(100):
        write_class(source / "class00", [2 + moves])
        allowed = iter(range(moves))

        def move(*paths, allowed=allowed):
            if next(allowed, None) is None:
                raise OSError("stopped")
            real_move(*paths)

        monkeypatch.setattr(outputs, "move", move)
        try:
            records = build(source)
            break
        except (OSError, UserError):
            Records(tmp_path / "records").verify()
            assert contents(Records(tmp_path / "records")) == old
    monkeypatch.undo()
    assert moves > 3
    assert contents(records) == contents(build(source, "fresh"))


def test_other_files_in_the_output_folder_are_safe(tmp_path, photos, refused):
    for name in ("mine.tfrecord", "thesis.txt"):
        (tmp_path / name).write_text("precious")
    flags = [f"--source={photos}", f"--output_dir={tmp_path}", "--image_size=16"]
    command.main(flags)
    (tmp_path / "manifest.json").write_text('{"name": "precious"}')
    assert "manifest.json" in refused(command, *flags)
    for name in ("mine.tfrecord", "thesis.txt", "manifest.json"):
        assert "precious" in (tmp_path / name).read_text()


def test_source_and_records_may_be_in_an_object_store(photos, records):
    fsspec.filesystem("memory").put(str(photos), "/bucket/photos", recursive=True)
    config = SourceConfig(source="memory://bucket/photos", image_size=SIZE)
    stored = build_records(config, "memory://bucket/records", ["--runner=FnApiRunner"])
    stored.verify()
    assert contents(stored) == contents(records)


def test_the_shipped_package_builds_for_workers(tmp_path):
    with tarfile.open(shipping.pack(str(tmp_path))) as archive:
        assert "srn_tf_worker/pipeline/records/plans.py" in archive.getnames()
    setup = [sys.executable, "setup.py", "--name"]
    assert "srn-tf" in subprocess.check_output(setup, cwd=tmp_path / "srn_tf_worker", text=True)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--source=nowhere", "does not exist"),
        ("--source={tmp}/empty", "holds no images"),
        ("--source={photos}/class00", "folder per class"),
        ("--source={photos}/class00/00.png", "is a file"),
        ("--output_dir={photos}/class00/00.png", "is a file"),
        ("--output_dir={photos}", "source itself"),
        ("--dataset=cifar", "not one of"),
        ("--dataset=omniglot", "no Omniglot folders"),
        ("--imagesize=3", "unknown flag --imagesize"),
        ("--runner=FnApiRunner --imagesize=3", "unknown flag --imagesize"),
        ("--runner=Nonsense", "Nonsense"),
        ("--split_dir={tmp}/empty", "train.txt"),
    ],
)
def test_mistakes(tmp_path, photos, refused, flag, message):
    (tmp_path / "empty").mkdir()
    before = set(photos.rglob("*"))
    flags = flag.format(tmp=tmp_path, photos=photos).split()
    assert message in refused(command, f"--source={photos}", f"--output_dir={tmp_path}/o", *flags)
    assert set(photos.rglob("*")) == before
