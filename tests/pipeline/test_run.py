"""One output folder through the weeks of a growing photo folder, on a tiny pretrained backbone."""

import json
import shutil

import pytest

from pipeline import run
from pipeline.stages import model_stages, statistics
from srn_tf import Classifier
from srn_tf.runtimes.embedder import Embedder
from srn_tf.serving import versions
from srn_tf.serving.saved_model import exporting
from srn_tf.serving.versions import ExportInfo
from tests import helpers
from tfrecords_tools.common import outputs
from tfrecords_tools.common.errors import UserError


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
        assert (classifier.bank.fingerprint, list(classifier.classes)) == (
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

    computed, compute, train = [], Embedder._compute, model_stages.train

    def spoil(*arguments):
        model = train(*arguments)
        model.network.head.encoder.kernel.assign(model.network.head.encoder.kernel * 0)
        return model

    monkeypatch.setattr(model_stages, "train", spoil)
    monkeypatch.setattr(Embedder, "_compute", lambda s, p: computed.append(len(p)) or compute(s, p))
    helpers.write_class(site.photos / "newcomer", range(3))
    summary = site.run("--seed=1")
    assert (summary["weights"], site.served()) == ("refused", (3, 17))
    assert "Classes added: newcomer." in summary["notes"]
    assert sum(computed) == 3 + 1  # The new photos, and the image that checks the export.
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
    assert len(out.splitlines()) <= 10 and "demonstration" in out
    assert all(
        line.startswith(("Found", "Training", "pretraining", "episodes"))
        for line in err.splitlines()
    )
    (command,) = [line.split()[2:] for line in out.splitlines() if "srn_tf.predict" in line]
    status, out, err = helpers.finish(helpers.start(*command))
    assert (status, err, len(out.splitlines())) == (0, "", 9)
