"""One output folder through the weeks of a growing photo folder, on a tiny pretrained backbone."""

import json
import shutil

import numpy as np
import pytest

from pipeline import run
from pipeline.stages import blessing, examples, statistics, weights
from pipeline.stages.workspace import Workspace
from srn_tf import Classifier
from srn_tf.methods.cosine import CosinePrototypes
from srn_tf.models.folder import Model
from srn_tf.runtimes.cache import EmbeddingCache
from srn_tf.serving import versions
from srn_tf.serving.saved_model import exporting
from srn_tf.serving.versions import ExportInfo
from tests import helpers
from tfrecords_tools.common import outputs
from tfrecords_tools.common.errors import UserError

pytestmark = pytest.mark.slow


class Site:
    def __init__(self, root, capsys):
        self.photos, self.output, self._capsys = root / "photos", root / "out", capsys

    def run(self, *flags, status=0):
        self._capsys.readouterr()
        arguments = [f"--output_dir={self.output}", "--json", "--runner=FnApiRunner", *flags]
        if status:
            with pytest.raises(SystemExit, match=str(status)):
                run.main(arguments)
        else:
            run.main(arguments)
        return json.loads(self._capsys.readouterr().out or "null")

    def served(self):
        """(version, its classes), after checking that the rest of the folder agrees with it."""
        info = ExportInfo.read(versions.find(str(self.output / "serving")))
        classifier = Classifier.load(self.output / "model", self.output / "bank.npz")
        assert (classifier.model.card.fingerprint, list(classifier.classes)) == (
            info.fingerprint,
            info.classes,
        )
        return max(versions.listed(self.output / "serving")), len(info.classes)


@pytest.fixture
def site(tmp_path, tiny_preset, capsys):
    """Three classes in service."""
    site = Site(tmp_path, capsys)
    helpers.write_classes(site.photos, 3, range(4))
    flags = [f"--backbone={tiny_preset}", "--image_size=16", "--meta_steps=4", "--val_episodes=20"]
    summary = site.run(f"--source={site.photos}", *flags)
    assert (summary["status"], summary["weights"], site.served()) == (
        "pushed",
        "pretrained",
        (1, 3),
    )
    return site


def test_growth_refusal_rollback_and_pruning(site, monkeypatch):
    helpers.write_classes(site.photos, 15, range(7))
    helpers.write_class(site.photos / "<b>lone", [0])
    summary = site.run()
    assert (summary["weights"], site.served()) == ("blessed", (2, 16))
    assert summary["results"][0]["accuracy"] > 0.7
    assert "&lt;b&gt;lone" in (site.output / "report.html").read_text()
    assert site.run()["status"] == "unchanged"

    computed, put, train = [], EmbeddingCache.put, weights.train

    def spoil(*arguments):
        model = train(*arguments)
        model.network.head.encoder.kernel.assign(model.network.head.encoder.kernel * 0)
        return model

    monkeypatch.setattr(weights, "train", spoil)
    monkeypatch.setattr(EmbeddingCache, "put", lambda s, f: computed.append(len(f)) or put(s, f))
    helpers.write_class(site.photos / "newcomer", range(3))
    summary = site.run("--seed=1")
    assert (summary["weights"], site.served()) == ("refused", (3, 17))
    assert "Classes added: newcomer." in summary["notes"]
    assert sum(computed) == 3 * 4  # The new photos with their views.
    assert len(list((site.output / "weights").iterdir())) == 2

    assert site.run("--republish=2")["status"] == "republished"
    assert site.run("--seed=1", status=1)["unserved_classes"] == ["newcomer"]
    assert site.served() == (4, 16)
    site.run("--republish=3", "--keep_versions=1")
    assert (site.served(), list(versions.listed(site.output / "serving"))) == ((5, 17), [5])
    assert len(list((site.output / "weights").iterdir())) == 1


def test_accidents_are_held_and_failures_leave_the_served_version_whole(site, monkeypatch):
    shutil.rmtree(site.photos / "class02")
    for _ in range(2):
        assert site.run(status=1)["status"] == "held"
    assert site.served() == (1, 3)
    with monkeypatch.context() as patch:
        patch.setattr(exporting, "validate", lambda *_: (_ for _ in ()).throw(UserError("bad")))
        site.run("--confirm_class_changes", status=1)
    assert site.served() == (1, 3)
    assert "Classes removed: class02." in site.run("--confirm_class_changes")["notes"]
    shutil.rmtree(site.output / "serving/2")
    site.run("--republish=1")
    assert site.served() == (3, 3)


def test_an_output_folder_guards_itself(site, photos, tmp_path, refused):
    output = f"--output_dir={site.output}"
    assert "belongs to --source" in refused(run, output, f"--source={photos}")
    assert "no version 7" in refused(run, output, "--republish=7")
    with outputs.locked(site.output):
        assert "lock" in refused(run, output)
    (tmp_path / "mine/model").mkdir(parents=True)
    assert "would overwrite" in refused(run, f"--output_dir={tmp_path}/mine", f"--source={photos}")
    assert "not one of" in refused(run, f"--output_dir={tmp_path}/new", "--head=best")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("photos", "reason"),
    [
        ({"a": {1, 2, 3, 4, 9}, "b": {5, 6}, "c": {10}}, ""),
        ({"a": {1, 2, 3, 4}, "b": {5, 6, 7, 8, 1}}, ""),
        ({"a": {1, 2, 3, 4}}, "vanished: b"),
        ({"a": {1}, "b": {5, 6, 7, 8}}, "a (1 of 4 left)"),
        ({"a": {11, 12, 13, 14}, "b": {5, 6, 7, 8}}, "a (0 of 4 left)"),
        ({"a": {1, 2, 3, 4}, "b": {5, 6, 7, 8}, "c": {5, 6, 7}}, "another class's photos: b and c"),
        ({"a": {1, 2, 3, 4, 5, 6, 7, 8}, "b": {5, 6, 7, 8}}, "another class's photos: a and b"),
    ],
)
def test_what_holds_a_push(photos, reason):
    found = statistics.reasons_to_hold(photos, {"a": {1, 2, 3, 4}, "b": {5, 6, 7, 8}})
    assert reason in found[0] if reason else not found


def test_the_demonstration_is_quiet_and_its_next_step_works(tmp_path):
    quick = ["--pretrain_steps=30", "--meta_steps=4", "--val_episodes=20"]
    status, out, err = helpers.finish(
        helpers.start("pipeline.run", f"--output_dir={tmp_path}", *quick)
    )
    assert status == 0, err
    assert len(out.splitlines()) <= 12 and "demonstration" in out
    progress = ("Found", "Training", "pretraining", "episodes", "Near-copies")
    assert [line for line in err.splitlines() if not line.startswith(progress)] == []
    (command,) = [line.split()[2:] for line in out.splitlines() if "srn_tf.predict" in line]
    status, out, err = helpers.finish(helpers.start(*command))
    assert (status, err, len(out.splitlines())) == (0, "", 9)


def test_it_answers_as_predict_does_and_leads_with_an_honest_figure(
    site, tiny_preset, tmp_path, capsys
):
    pool = helpers.write_classes(tmp_path / "pool", 3, range(10, 14))
    site.run(f"--unlabelled_dir={pool}", "--min_probability=0.6")
    served = Classifier.load(site.output / "model", site.output / "bank.npz")
    direct = Classifier.load(site.output / "model").enroll(site.photos).adapt(pool)
    queries = [helpers.picture(name, 30) for name in ("class00", "stranger")]
    for ours, theirs in zip(
        served.predict(queries),
        direct.set_operating_point(min_probability=0.6).predict(queries),
        strict=True,
    ):
        assert (ours.class_name, ours.known) == (theirs.class_name, theirs.known)
        assert ours.probability == pytest.approx(theirs.probability, abs=1e-4)
    run.main([f"--output_dir={site.output}"])
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert first.startswith("Unchanged") and "with 3 classes" in first
    assert "on 12 photos of 3 classes" in second and "later photos will score lower" in second


def test_a_shared_test_folder_is_the_holdout_and_holds_a_worse_version(
    tmp_path, tiny_preset, capsys
):
    site = Site(tmp_path, capsys)
    helpers.write_classes(site.photos / "train", 3, range(3))
    helpers.write_classes(site.photos / "test", 3, range(20, 28))
    shutil.copy(site.photos / "train/class00/00.png", site.photos / "test/class00/leak.png")
    summary = site.run(f"--source={site.photos}", f"--backbone={tiny_preset}", "--image_size=16")
    assert summary["holdout"]["photos"] == 24 and summary["holdout"]["accuracy"] > 0.9
    assert any("leak.png" in note for note in summary["notes"])
    assert Classifier.load(site.output / "model", site.output / "bank.npz").classes["class01"] == 3
    helpers.write_class(site.photos / "train/class00", range(40, 52), name="class01")
    helpers.write_class(site.photos / "train/class01", range(40, 52), name="class00")
    summary = site.run(status=1)
    assert (
        summary["status"] == "held"
        and "Held: it is clearly worse than version 1." in summary["notes"]
    )
    assert any(note.startswith("Possibly mislabelled") for note in summary["notes"])
    summary = site.run("--confirm_class_changes")
    assert (
        summary["status"] == "pushed"
        and "Its mistakes" in (site.output / "report.html").read_text()
    )
    assert site.run("--enroll_test")["holdout"] is None


def test_new_weights_that_are_worse_than_those_in_service_are_refused(records, model_dir):
    served, worse = Model.load(model_dir), Model.load(model_dir)
    worse.network.head.encoder.kernel.assign(np.diag(np.arange(64) < 2))
    with pytest.MonkeyPatch.context() as patch:  # So that plain prototypes are no rival.
        patch.setattr(CosinePrototypes, "score", lambda _, state, queries: queries[..., :3] * 0)
        assert "worse than the weights in service" in blessing.objection(
            worse, served, records["val"], 3, ""
        )
        assert not blessing.objection(served, worse, records["val"], 3, "")


def truncate(path):
    path.write_bytes(path.read_bytes()[:-99])


def test_a_damaged_version_is_never_published_and_is_repaired(site):
    truncate(site.output / "serving/1/saved_model.pb")
    assert site.run("--republish=1", "--keep_versions=1")["version"] == 2
    assert versions.is_whole(site.output / "serving/2")
    truncate(next((site.output / "serving/2/variables").glob("*.data*")))
    summary = site.run()
    assert (summary["status"], summary["version"]) == ("republished", 3) and "damaged" in summary[
        "notes"
    ][0]
    truncate(site.output / "serving/3/saved_model.pb")
    truncate(site.output / "history/3/bank.npz")
    truncate(next(site.output.glob("weights/*/network.weights.h5")))
    assert site.run("--republish=3", "--keep_versions=1", status=1) is None
    assert (site.run()["status"], site.served()) == ("pushed", (4, 3))
    site.run("--republish=4")
    truncate(site.output / "serving/5/saved_model.pb")
    Workspace(str(site.output)).prune(1)
    assert list(versions.listed(site.output / "serving")) == [4, 5]


def test_a_first_run_that_is_killed_remembers_its_flags(tmp_path, tiny_preset, capsys, monkeypatch):
    site = Site(tmp_path, capsys)
    helpers.write_classes(site.photos, 3, range(2))
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(examples, "build_records", lambda *_: (_ for _ in ()).throw(MemoryError))
        site.run(f"--source={site.photos}", f"--backbone={tiny_preset}", "--image_size=16")
    assert (site.run()["status"], site.served()) == ("pushed", (1, 3))
