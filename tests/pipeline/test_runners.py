"""Both Beam jobs, locally and on a real Dask cluster on 127.0.0.1."""

import csv
import io
import pathlib
import time

import distributed
import pytest

from pipeline import build_records, bulk_infer
from pipeline.inference import job
from pipeline.records import plans
from srn_tf import export, predict
from tests import helpers

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Yields (Beam's options, a function that counts the tasks that each worker has run)."""
    folder = tmp_path_factory.mktemp("dask")
    address = folder / "scheduler.json"
    common = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={address}"]
    worker = ["worker", "--nthreads=1", "--no-nanny", f"--local-directory={folder}"]
    processes = [
        helpers.start("dask", *role, *common)
        for role in (["scheduler", "--port=0"], worker, worker)
    ]
    try:
        deadline = time.monotonic() + 60
        while not address.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        with distributed.Client(scheduler_file=str(address), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            options = ["--runner=DaskRunner", f"--dask_client_address={client.scheduler.address}"]
            yield options, lambda: client.run(lambda dask_worker: dask_worker.state.executed_count)
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def table(text):
    rows = csv.DictReader(io.StringIO(text))
    return [
        (r["path"], r["class"], pytest.approx(float(r["probability"]), abs=1e-4), r["known"])
        for r in rows
    ]


def test_dask_and_local_builds_are_identical(cluster, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(plans, "_SHARD_BYTES", 100_000)
    (options, executed), outputs = cluster, []
    before = executed()
    for name, beam in (("local", []), ("dask", options)):
        build_records.main([f"--source={photos}", f"--output_dir={tmp_path / name}", *beam])
        outputs.append({p.name: p.read_bytes() for p in pathlib.Path(tmp_path, name).glob("[!.]*")})
    assert len(outputs[0]) > 20
    assert outputs[0] == outputs[1]
    assert all(count > before[worker] for worker, count in executed().items())


def test_bulk_infer_agrees_with_predict(cluster, model_dir, support, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(job, "_MOST_PER_TASK", 4)
    inbox, output = helpers.write_classes(tmp_path / "inbox", 4), tmp_path / "labels.csv"
    for number in range(5):
        (inbox / f"broken{number}.jpg").write_bytes(b"junk")
    classes = [f"--model_dir={model_dir}", f"--support_dir={support}"]
    export.main([*classes, f"--export_dir={tmp_path}/serving"])
    capsys.readouterr()
    predict.main([*classes, inbox])
    expected = table(capsys.readouterr().out)
    (options, executed), before = cluster, cluster[1]()
    for beam in ([], options):
        output.unlink(missing_ok=True)
        bulk_infer.main(
            [f"--export_dir={tmp_path}/serving", f"--source={inbox}", f"--output={output}", *beam]
        )
        rows = list(csv.reader(io.StringIO(output.read_text())))[1:]
        assert [(path, name, float(p), known) for path, name, p, known in rows] == expected
        assert (tmp_path / "labels.skipped.csv").read_text().count("not an image") == 5
    assert len(expected) == 32
    assert all(count > before[worker] for worker, count in executed().items())
