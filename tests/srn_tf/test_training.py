import dataclasses
import itertools
import json
import os
import re
import shutil
import signal

import keras
import numpy as np
import pytest

from srn_tf import configs, evaluate, export, predict, train
from srn_tf.models import presets
from srn_tf.models.card import ModelCard
from srn_tf.models.folder import Model
from srn_tf.runtimes import startup
from srn_tf.training import augmentation, batches, checkpoints, loop, meaning
from srn_tf.training.config import TrainConfig
from srn_tf.training.muon import Muon
from srn_tf.training.pretrainer import Pretrainer
from srn_tf.training.teacher import load_teacher, teacher_targets
from srn_tf.training.trainer import Trainer
from srn_tf.training.validation import Validator
from tests.helpers import QUICK, picture, write_class
from tfrecords_tools.common.options import option


@pytest.fixture
def flags(records, tmp_path):
    return [*QUICK, f"--records_dir={records.folder}", f"--model_dir={tmp_path}/model"]


def fingerprint(folder):
    return ModelCard.read(folder).fingerprint


def at_steps(monkeypatch, action, *calls):
    """Runs `action` after each of those steps, counted over all phases and runs."""
    stepped, counter = loop._Progress.stepped, itertools.count(1)

    def spy(*arguments):
        stepped(*arguments)
        if next(counter) in calls:
            action()

    monkeypatch.setattr(loop._Progress, "stepped", spy)


def crash():
    raise MemoryError


@pytest.mark.slow
def test_the_saved_flags_replay_the_run_and_the_seed_matters(model_dir, tmp_path):
    replay = [f"--flagfile={model_dir}/train.flags", "--precision=float32"]
    train.main([*replay, f"--model_dir={tmp_path}/same"])
    train.main([*replay, f"--model_dir={tmp_path}/other", "--seed=1"])
    assert (
        fingerprint(model_dir) == fingerprint(tmp_path / "same") != fingerprint(tmp_path / "other")
    )
    assert list(model_dir.glob("logs/events.out.tfevents.*"))


@pytest.mark.slow
def test_signals_crashes_and_a_damaged_checkpoint_change_nothing(
    flags, model_dir, tmp_path, monkeypatch, refused
):
    at_steps(monkeypatch, lambda: os.kill(os.getpid(), signal.SIGTERM), 3)
    at_steps(monkeypatch, crash, 16)
    flags.append("--checkpoint_seconds=0")
    with pytest.raises(SystemExit, match="143"):
        train.main(flags)
    assert checkpoints.load_newest(tmp_path / "model").step == 4
    assert "--ways=3, not 4" in refused(train, *flags, "--ways=4")
    assert "not finished" in refused(export, flags[-2], f"--export_dir={tmp_path}/serving")
    with pytest.raises(MemoryError):
        train.main(flags)
    newest = max((tmp_path / "model/checkpoints").iterdir())
    assert newest.name == "phase1-step000000003.npz"
    newest.write_bytes(newest.read_bytes()[:-999])
    train.main(flags)
    assert fingerprint(tmp_path / "model") == fingerprint(model_dir)


def test_a_finished_model_is_never_overwritten(flags, model_dir, tmp_path, refused, build, photos):
    shutil.copytree(model_dir, tmp_path / "model")
    train.main(flags)
    assert "finished model, made with --head=srn, not proto" in refused(
        train, *flags, "--head=proto"
    )
    other = build(photos, split_seed=1)
    assert "other records" in refused(train, *flags, f"--records_dir={other.folder}")
    assert fingerprint(tmp_path / "model") == fingerprint(model_dir)


@pytest.mark.slow
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(flags, tmp_path, refused):
    assert "NaN" in refused(train, *flags, "--optimizer=sgd", "--learning_rate=1e30")
    saved = checkpoints.load_newest(tmp_path / "model")
    assert saved.phase == 1
    assert all(np.isfinite(array).all() for array in saved.best + saved.variables)


@pytest.mark.slow
def test_a_full_disk_loses_nothing_saved(flags, tmp_path, monkeypatch, refused):
    def write_half(file, **_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    at_steps(monkeypatch, lambda: monkeypatch.setattr(np, "savez", write_half), 8)
    assert "No space" in refused(train, *flags)
    assert checkpoints.load_newest(tmp_path / "model").step == 6
    assert len(list((tmp_path / "model/checkpoints").iterdir())) == 1


def test_a_moved_model_loads_in_either_precision(model_dir, tmp_path):
    moved, pixels = shutil.copytree(model_dir, tmp_path / "moved"), picture("a", 0)[None]
    exact, mixed = (
        Model.load(moved).network.in_precision(p)(pixels) for p in ("float32", "mixed_bfloat16")
    )
    assert 0 < np.linalg.norm(exact - mixed) < 0.05 * np.linalg.norm(exact)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "head"),
    [
        ("resnet12_wide", "srn_paper"),
        ("wrn28_10", "relation"),
        ("{preset}", "linear"),
        ("{model}", "proto"),
        ("{model}", "dn4"),
        ("{model}", "qiao"),
        ("{model}", "leo"),
    ],
)
def test_other_backbones_and_heads_train_evaluate_and_export(
    flags, backbone, head, tiny_preset, model_dir, support, tmp_path, capsys
):
    backbone = backbone.format(preset=tiny_preset, model=model_dir)
    small = ["--pretrain_steps=0", "--meta_steps=1", "--validations=1", "--shots=1", "--queries=1"]
    train.main([*flags, *small, f"--backbone={backbone}", f"--head={head}"])
    capsys.readouterr()
    evaluate.main([*flags[-2:], "--ways=3", "--queries=3", "--episodes=20", "--json"])
    assert json.loads(capsys.readouterr().out)["head"] == head
    export.main([flags[-1], f"--support_dir={support}", f"--export_dir={tmp_path}/serving"])
    assert (tmp_path / "serving/1/saved_model.pb").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--records_dir=nowhere", "does not exist"),
        ("--head=best", "not one of: srn"),
        ("--backbone=conv5", "not one of conv4"),
        ("--ways=13", "it has 12, and 13-way"),
        ("--val_ways=5", "val split: it has 4"),
        ("--shots=9", "has 10, class"),
        ("--batch_size=many", "batch_size"),
        ("--batch_size=0", "at least 2"),
        ("--flagfile=nowhere", "flagfile"),
        ("--recipe=nowhere", "photos"),
        ("--sede=1", "sede"),
    ],
)
def test_mistakes_are_refused_before_any_work(flags, tmp_path, refused, flag, message):
    assert message in refused(train, *flags, flag)
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_ragged_training_leaves_a_lone_image_out(flags, photos, build, tmp_path):
    source = shutil.copytree(photos, tmp_path / "photos")
    for count in (1, 2, 3):
        write_class(source / f"small{count}", range(count))
    train.main([*flags, f"--records_dir={build(source).folder}", "--ragged", "--ways=50"])
    assert ModelCard.read(tmp_path / "model").validation_accuracy > 0.9


def test_an_unusable_gpu_stops_the_run(flags, monkeypatch, refused):
    monkeypatch.setattr(startup, "nvidia_gpu_present", lambda: True)
    assert "`gpu` extra" in refused(train, *flags, "--device=auto")


@pytest.mark.parametrize("name", configs.recipes())
def test_each_recipe_loads_and_opens_with_its_command(name):
    assert configs.load_recipe(name, {"seed": 3}).seed == 3
    assert "python -m" in configs.recipes()[name].read_text().partition("\n--")[0]


def test_an_epoch_visits_every_image_once(records):
    make = batches.ImageBatches(TrainConfig(batch_size=16), records["train"])
    seen = np.concatenate([make(step)["images"] for step in range(15)])
    assert sorted(seen[:120]) == sorted(seen[120:]) == list(range(120))
    assert (seen[:120] != seen[120:]).any()


def test_cosine_pretraining_ignores_the_length_of_a_class_vector():
    network = presets.starting_model("conv4", 16).network
    trainer = Pretrainer(TrainConfig(cosine_scale=16.0), network, "float32", classes=3)
    images = np.stack([picture(name, 0) for name in "abc"])
    batch = {"images": images, "labels": np.arange(3), "seed": np.zeros(2, np.int32)}
    before = trainer(batch)[0]
    trainer.classifier.assign(trainer.classifier * np.array([1, 10, 100], np.float32))
    np.testing.assert_allclose(trainer(batch)[0], before, atol=1e-4)
    assert np.ptp(before) > 0.01


def augmented(turns, **settings):
    config, image = TrainConfig(**{"shift": 0.0} | settings), picture("a", 0)
    drawn = augmentation.draw(config, 16, turns, np.random.default_rng(0))
    return image, np.asarray(augmentation.apply(config, np.stack([image] * len(turns)), **drawn))


def test_moving_whole_pixels_equals_the_general_warp():
    config, random = TrainConfig(flip=True, shift=0.3), np.random.default_rng(0)
    pixels = random.integers(0, 256, (32, 15, 15, 3), np.uint8)
    drawn = augmentation.draw(config, 15, np.arange(32) % 4, random)
    general = augmentation.apply(TrainConfig(rotate=1.0), pixels, **drawn)
    np.testing.assert_allclose(augmentation.apply(config, pixels, **drawn), general, atol=0.01)


def test_the_warp_for_xla_equals_tensorflows():
    config, random = TrainConfig(rotate=30.0, stretch=0.2), np.random.default_rng(0)
    pixels = random.integers(0, 256, (8, 15, 15, 3), np.uint8)
    drawn = augmentation.draw(config, 15, np.zeros(8), random)
    ours, theirs = (augmentation.apply(config, pixels, **drawn, xla=xla) for xla in (True, False))
    np.testing.assert_allclose(ours, theirs, atol=0.02)


def test_a_turned_image_keeps_its_turn_when_mirrored():
    turns = np.arange(32) % 4
    image, results = augmented(turns, flip=True)
    mirrored = [
        (r == np.rot90(image[:, ::-1], k)).all() for r, k in zip(results, turns, strict=True)
    ]
    plain = [(r == np.rot90(image, k)).all() for r, k in zip(results, turns, strict=True)]
    assert np.logical_xor(mirrored, plain).all() and any(mirrored) and any(plain)


@pytest.mark.parametrize(
    "settings", [{"shift": 0.1}, {"rotate": 5.0, "stretch": 0.05}, {"color_jitter": 0.2}]
)
def test_augmentation_is_mild_and_differs_between_images(settings):
    image, results = augmented(np.zeros(8, int), **settings)
    assert 1 < np.abs(results.astype(float) - image).mean() < 45
    assert len({result.tobytes() for result in results}) > 4


LEARNING = [
    "--batch_size=32",
    "--validations=1",
    "--val_ways=5",
    "--val_shots=1",
    "--val_episodes=200",
    "--shift=0",
]
PHASES = {
    "pretraining": ["--pretrain_steps=80", "--meta_steps=0", "--head=proto"],
    "muon": ["--pretrain_steps=80", "--meta_steps=0", "--head=proto", "--pretrain_optimizer=muon"],
    "episodes": [
        "--pretrain_steps=0",
        "--meta_steps=60",
        "--head=proto",
        "--ways=8",
        "--backbone_learning_rate=0.005",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("phase", PHASES)
def test_training_learns_and_would_not_with_its_gradients_negated(
    phase, hard_records, tmp_path, monkeypatch, capsys
):
    def learns(name):
        folders = [f"--records_dir={hard_records.folder}", f"--model_dir={tmp_path / name}"]
        train.main([*QUICK, *LEARNING, *PHASES[phase], *folders])
        loss = float(re.findall(r"loss ([\d.]+)", capsys.readouterr().err)[-1])
        # Muon's steps keep their size uphill, where they too set some classes apart.
        return ModelCard.read(tmp_path / name).validation_accuracy > 0.8 and loss < 1.8

    assert learns("downhill")
    gradients = Trainer.gradients

    def negated(*arguments):
        results, found = gradients(*arguments)
        return results, [-0.01 * gradient for gradient in found]

    monkeypatch.setattr(Trainer, "gradients", negated)
    assert not learns("uphill")


def muon_step(kernel, gradient, rate, rescales):
    variable = keras.Variable(kernel)
    optimizer = Muon(rate, momentum=0.9)
    optimizer.rescales = rescales
    optimizer.apply([keras.ops.convert_to_tensor(gradient)], [variable])
    return variable.numpy()


def test_muon_moves_about_equally_in_every_direction_of_the_gradient():
    random = np.random.default_rng(0)
    kernel = random.normal(size=(3, 3, 8, 4)).astype(np.float32)
    left, _ = np.linalg.qr(random.normal(size=(72, 4)))
    gradient = (left * [10, 5, 2, 1]).reshape(kernel.shape).astype(np.float32)
    start = muon_step(kernel, gradient, 0.0, rescales=True)
    assert np.square(start).sum() == pytest.approx(4)
    moved = left.T @ (start - muon_step(kernel, gradient, 0.1, rescales=True)).reshape(72, 4) / 0.03
    assert np.all((np.diag(moved) > 0.6) & (np.diag(moved) < 1.25))
    np.testing.assert_array_equal(muon_step(kernel, gradient, 0.0, rescales=False), kernel)


def test_a_new_flag_at_its_default_changes_nothing(records):
    @dataclasses.dataclass(frozen=True)
    class Later(TrainConfig):
        novelty: int = option(3, "A flag of a later release.")

    earlier = meaning.run_meaning(TrainConfig(), records)
    for config, same in ((Later(), True), (Later(novelty=4), False)):
        now = meaning.run_meaning(config, records)
        assert meaning.differences(config, now, earlier) == ([] if same else ["--novelty=3, not 4"])
        assert (meaning.run_key(config, now) == meaning.run_key(TrainConfig(), earlier)) == same


def test_a_run_knows_the_contents_of_its_backbones_folder(records, tiny_preset, tmp_path):
    config = TrainConfig(backbone=str(shutil.copytree(tiny_preset, tmp_path / "preset")))
    earlier = meaning.run_meaning(config, records)
    with (tmp_path / "preset/model.weights.h5").open("ab") as file:
        file.write(b"other")
    assert meaning.differences(config, meaning.run_meaning(config, records), earlier) == [
        "other backbone weights"
    ]


def test_no_head_takes_anothers_settings():
    given = {"basis_size": 8, "inner_steps": 2}
    assert configs.load_recipe("", given | {"head": "srn"}).head_settings.basis_size == 8
    assert (
        not {"basis_size", "inner_steps"}
        & configs.load_recipe("", given | {"head": "proto"}).flag_values().keys()
    )


@pytest.mark.slow
@pytest.mark.parametrize("clear", [True, False])
def test_the_srn_goes_back_to_prototypes_unless_its_gain_is_clear(
    flags, tmp_path, monkeypatch, clear
):
    monkeypatch.setattr(Validator, "gains_clearly", lambda *_: clear)
    train.main([*flags, "--pretrain_steps=0", "--nofine_tune"])
    head = Model.load(tmp_path / "model").network.head
    embeddings = np.random.default_rng(0).normal(size=(9, head.width)).astype(np.float32)
    centred = embeddings - head.centre.numpy()
    plain = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    assert np.allclose(head.encode(embeddings).query, plain, atol=1e-5) != clear


@pytest.mark.slow
@pytest.mark.parametrize("teacher", ["{model}", "{preset}"])
def test_a_student_learns_its_teachers_embeddings_and_inherits_its_past(
    teacher, hard_records, model_dir, tiny_preset, tmp_path
):
    name = teacher.format(model=model_dir, preset=tiny_preset)
    flags = [
        *QUICK,
        *PHASES["pretraining"],
        "--validations=1",
        f"--records_dir={hard_records.folder}",
    ]
    train.main([*flags, f"--teacher={name}", f"--model_dir={tmp_path}"])
    student, master = Model.load(tmp_path), load_teacher(name)
    assert student.card.outside_weights == master.card.outside_weights
    assert set(master.card.trained_classes) < set(student.card.trained_classes)
    assert np.isin(master.trained_digests, student.trained_digests).all()
    split = hard_records["val"]
    alike = [t @ t.T for t in (teacher_targets(m, split, "float32", "") for m in (student, master))]
    assert np.corrcoef(alike[0].ravel(), alike[1].ravel())[0, 1] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [["--head=maml"], ["--head=maml", "--query_statistics", "--first_order"], ["--head=reptile"]],
)
def test_heads_that_adapt_the_backbone_resume_evaluate_and_refuse_enrolment(
    flags, more, model_dir, support, tmp_path, monkeypatch, refused, capsys
):
    flags = [
        *flags,
        f"--backbone={model_dir}",
        "--pretrain_steps=0",
        "--inner_steps=2",
        "--val_episodes=4",
        *more,
    ]
    train.main([*flags, f"--model_dir={tmp_path}/whole"])
    at_steps(monkeypatch, crash, 4)
    with pytest.raises(MemoryError):
        train.main(flags)
    train.main(flags)
    assert fingerprint(tmp_path / "model") == fingerprint(tmp_path / "whole")
    capsys.readouterr()
    model = f"--model_dir={tmp_path}/model"
    evaluate.main(
        [model, flags[len(QUICK)], "--ways=3", "--queries=3", "--shots=2", "--episodes=5", "--json"]
    )
    found = json.loads(capsys.readouterr().out)
    assert found["transductive"] == ("--query_statistics" in more)
    assert found["results"][0]["accuracy"] > 0.7
    assert "not enrolled or exported" in refused(
        predict, model, f"--support_dir={support}", support
    )
