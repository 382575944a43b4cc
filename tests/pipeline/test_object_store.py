"""Both Beam jobs against a real S3 server on 127.0.0.1, and what workers elsewhere are sent."""

import json
import shutil
import socket
import subprocess
import tarfile
import threading
import time

import numpy as np
import pytest

from pipeline.runners import jobs, shipping
from srn_tf import export
from tests import helpers
from tfrecords_tools import shards
from tfrecords_tools.common import files
from tfrecords_tools.images import folders
from tfrecords_tools.records import Records

PORTS = ["master.port", "volume.port", "filer.port", "s3.port"]


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


@pytest.fixture
def s3(tmp_path_factory):
    """Yields (the file system, the environment in which commands find it)."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on PATH")
    s3fs = pytest.importorskip("s3fs")
    folder = tmp_path_factory.mktemp("s3")
    ports = dict(zip([*PORTS, *(f"{name}.grpc" for name in PORTS)], free_ports(8), strict=True))
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "test", "secretKey": "test"}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [f"-{name}={port}" for name, port in ports.items()]
    flags += [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.ip.bind=127.0.0.1",
        "-s3.port.iceberg=0",
        "-master.telemetry=false",
    ]
    flags += [
        "-s3",
        f"-s3.config={folder}/s3.json",
        f"-dir={folder}",
        "-master.volumeSizeLimitMB=16",
        "-volume.max=50",
    ]
    server = subprocess.Popen(
        ["weed", "server", *flags], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    url = f"http://127.0.0.1:{ports['s3.port']}"
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0:
                    break
            time.sleep(0.1)
        system = s3fs.S3FileSystem(
            key="test", secret="test", endpoint_url=url, use_listings_cache=False
        )
        system.mkdir("bucket")
        yield (
            system,
            {
                "FSSPEC_S3_ENDPOINT_URL": url,
                "AWS_ACCESS_KEY_ID": "test",
                "AWS_SECRET_ACCESS_KEY": "test",
            },
        )
    finally:
        server.kill()
        server.wait()


@pytest.mark.slow
def test_records_and_labels_from_and_to_s3(s3, model_dir, support, build, tmp_path):
    system, environment = s3

    def command(*words):
        status, out, err = helpers.finish(helpers.start(*words, **environment))
        assert status == 0, err
        return out

    system.put(str(support), "bucket/photos", recursive=True)
    for marker in ("photos/", "photos/bee/"):
        system.call_s3("put_object", Bucket="bucket", Key=marker, Body=b"")
    command(
        "pipeline.build_records",
        "--source=s3://bucket/photos",
        "--output_dir=s3://bucket/records",
        "--image_size=16",
    )
    assert "0 files skipped" in command("tfrecords_tools", "--records_dir=s3://bucket/records")
    system.get("bucket/records", str(tmp_path / "copy"), recursive=True)
    assert helpers.contents(Records(tmp_path / "copy")) == helpers.contents(build(support))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "filesystem", lambda _: system)
        assert files.read("s3://bucket/photos/ant/00.png", 1, 4) == b"PNG"

    export.main(
        [f"--model_dir={model_dir}", f"--support_dir={support}", f"--export_dir={tmp_path}/serving"]
    )
    system.put(str(tmp_path / "serving"), "bucket/serving", recursive=True)
    command(
        "pipeline.bulk_infer",
        "--export_dir=s3://bucket/serving",
        "--source=s3://bucket/photos",
        "--output=s3://bucket/out/labels.csv",
    )
    rows = [
        line.split(",")
        for line in system.cat_file("bucket/out/labels.csv").decode().splitlines()[1:]
    ]
    assert len(rows) == 7 and all(f"/{name}/" in path for path, name, *_ in rows)


@pytest.mark.parametrize("kind", ["file", "directory"])
def test_a_folders_marker_is_no_child_of_it(monkeypatch, kind):
    system = files.filesystem("memory://")
    system.pipe_file("/marked/cat/1.jpg", b"x")
    listing = system.ls
    marker = {"type": kind, "size": 0}
    monkeypatch.setattr(
        system, "ls", lambda path, detail: [*listing(path, True), marker | {"name": f"{path[9:]}/"}]
    )
    assert {
        at: [f.name for f in found] for at, found in folders.scan("memory://marked").tree.items()
    } == {("cat",): ["1.jpg"]}


def test_a_second_attempt_at_a_task_harms_no_shard(tmp_path):
    stem, halfway, go_on = str(tmp_path / "shard"), threading.Event(), threading.Event()
    entries = [("a", f"{n}.png", helpers.picture("a", n, 64)) for n in range(6)]

    def killed():
        yield from entries[:3]
        halfway.set()
        go_on.wait()
        raise MemoryError

    duplicate = threading.Thread(
        target=pytest.raises, args=(MemoryError, shards.write_shard, stem, killed())
    )
    shards.write_shard(stem, entries)
    duplicate.start()
    halfway.wait()
    shards.write_shard(stem, entries)
    go_on.set()
    duplicate.join()
    assert np.array_equal(shards.verify_shard(stem, 64).paths, [path for _, path, _ in entries])
    assert len(list(tmp_path.iterdir())) == 2


def test_workers_get_their_file_systems(tmp_path):
    pytest.importorskip("s3fs")
    with tarfile.open(shipping.pack(str(tmp_path), on_dataflow=True)) as archive:
        setup = archive.extractfile("srn_tf_worker/setup.py").read().decode()
    assert all(f"'{name}'" in setup for name in ("s3fs", "gcsfs", "apache-beam[gcp]"))


@pytest.mark.parametrize(
    "words",
    [
        ["--runner=FlinkRunner", "--checkpointing_interval=4"],
        ["--runner=SparkRunner", "--checkpoint_dir=x"],
    ],
)
def test_a_job_servers_own_options_are_passed_on(words):
    assert jobs.check_options(words) is None
    with pytest.raises(Exception, match="unknown flag"):
        jobs.check_options(["--runner=FnApiRunner", words[1]])
