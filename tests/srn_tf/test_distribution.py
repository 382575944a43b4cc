import dataclasses
import functools
import json
import os
import queue
import shutil
import subprocess

import keras
import numpy as np
import pytest
from tensorflow.python.framework import kernels

from srn_tf import train
from srn_tf.backbones.layers import convolution
from srn_tf.backbones.layers.batch_norm import BatchNorm
from srn_tf.models.card import ModelCard
from srn_tf.models.network import NetworkSpec, SemanticRegularizationNetwork
from srn_tf.training import batches, checkpoints, loop, run
from srn_tf.training.config import RuntimeConfig, TrainConfig
from srn_tf.training.devices import choose_devices
from srn_tf.training.meta_trainer import MetaTrainer
from srn_tf.training.pretrainer import Pretrainer
from tests import helpers
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec

CONFIG = TrainConfig(
    batch_size=10,
    episodes_per_step=2,
    pretrain_steps=4,
    meta_steps=4,
    optimizer="sgd",
    learning_rate=0.01,
    backbone_learning_rate=0.02,
    flip=True,
)
pytestmark = pytest.mark.slow
NO_VOTES = np.zeros(1, np.float32)


@pytest.fixture
def fixed_statistics(monkeypatch):
    """A replica normalises by its own batch, which would hide what these tests compare."""
    call = BatchNorm.call
    monkeypatch.setattr(BatchNorm, "call", lambda self, images, training=False: call(self, images))


def trained(records, phase, replicas=1, precision="float32", xla="off", steps=2):
    """Returns (the trainer after some steps, its devices, the change in its weights)."""
    devices = choose_devices(RuntimeConfig("cpu", replicas, precision, xla))
    keras.utils.set_random_seed(0)
    network = SemanticRegularizationNetwork(
        NetworkSpec("conv4", helpers.SIZE, {}, "srn", {"basis_size": 4, "l2_weight": 0.1})
    )
    split = records["train"]
    with devices.strategy.scope():
        if phase == "pretraining":
            trainer, make = (
                Pretrainer(CONFIG, network, precision, 12),
                batches.ImageBatches(CONFIG, split),
            )
        else:
            sampler = EpisodeSampler(split, EpisodeSpec(3, 2, 2, mixed_shots=True), 0)
            trainer = MetaTrainer(CONFIG, network, precision)
            make = functools.partial(batches.episode_batch, CONFIG, sampler)
        trainer.prepare(devices.xla)

    def flat():
        return np.concatenate([weight.numpy().ravel() for weight in trainer.trainable_weights])

    before, step = flat(), loop.compile_step(devices.strategy, trainer)
    for batch in batches.feed(devices.strategy, make, split.read, 0, range(steps)):
        step(batch, NO_VOTES)
    return trainer, devices, flat() - before


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("phase", ["pretraining", "episodes"])
def test_an_update_is_the_same_on_any_number_of_replicas(records, fixed_statistics, phase):
    expected = trained(records, phase)[2]
    for replicas in (2, 4):  # Neither 10 images nor 2 episodes divide by four.
        assert distance(trained(records, phase, replicas)[2], expected) < 1e-4


@pytest.mark.parametrize(
    ("precision", "xla", "tolerance"),
    [
        ("float32", "on", 1e-3),
        ("mixed_bfloat16", "off", 0.4),
        ("mixed_float16", "off", 0.2),
        ("mixed_float16", "on", 0.2),
    ],
)
def test_the_fast_paths_make_the_plain_update(records, precision, xla, tolerance):
    expected = trained(records, "pretraining", 2)[2]
    assert distance(trained(records, "pretraining", 2, precision, xla)[2], expected) < tolerance


def test_an_overflow_on_one_replica_skips_the_step_on_all(records):
    trainer, devices, _ = trained(records, "pretraining", 2, "mixed_float16", steps=0)
    share, before = batches.replica_share, trainer.get_weights()[0]

    def heavy_second(batch, replica, replicas):
        part = share(batch, replica, replicas)
        return part | {"weights": part["weights"] * (1e9 if replica else 1e-3)}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "replica_share", heavy_second)
        make = batches.ImageBatches(CONFIG, records["train"])
        (batch,) = batches.feed(devices.strategy, make, records["train"].read, 0, range(1))
    loop.compile_step(devices.strategy, trainer)(batch, NO_VOTES)
    for copy in trainer.weights[0].value.values:
        np.testing.assert_array_equal(copy, before)
    assert [float(copy) for copy in trainer.optimizer.dynamic_scale.value.values] == [2.0**14] * 2


def test_replicas_get_their_own_input_and_then_agree_on_statistics(records):
    trainer, devices, _ = trained(records, "episodes", 2)
    mean = trainer.backbone.blocks[0].norm.moving_mean
    apart = [copy.numpy() for copy in mean.value.values]
    assert (apart[0] != apart[1]).any()
    devices.averager([mean])()
    for copy in mean.value.values:
        np.testing.assert_allclose(copy, np.mean(apart, axis=0), atol=1e-6)
    make = batches.ImageBatches(CONFIG, records["train"])
    (batch,) = batches.feed(devices.strategy, make, records["train"].read, 0, range(1))
    for name in ("images", "warp", "seed"):
        assert (batch[name].values[0] != batch[name].values[1]).numpy().any()


def test_input_is_read_ahead_of_the_step(records):
    strategy, made = choose_devices(RuntimeConfig("cpu")).strategy, queue.Queue()
    make = batches.ImageBatches(CONFIG, records["train"])
    feed = batches.feed(
        strategy, lambda n: made.put(n) or make(n), records["train"].read, 0, range(99)
    )
    next(feed)
    assert [made.get(timeout=30) for _ in range(4)] == [0, 1, 2, 3]
    feed.close()


def test_gpu_memory_is_set_to_grow():
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


def test_a_run_resumes_on_another_number_of_replicas(records, tmp_path, monkeypatch):
    flags = [*helpers.QUICK, f"--records_dir={records.folder}", f"--model_dir={tmp_path}"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        stepped = loop._Progress.stepped
        patch.setattr(loop._Progress, "stepped", lambda *a: (stepped(*a), 1 / (a[1] - 8)))
        train.main([*flags, "--cpu_replicas=4"])
    assert checkpoints.load_newest(tmp_path).step == 6
    train.main([*flags, "--cpu_replicas=2"])
    assert ModelCard.read(tmp_path).validation_accuracy > 0.9


def test_two_worker_processes_survive_a_kill(records, tmp_path):
    unshare = ["unshare", "--user", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("needs a private network namespace")
    flags = [*helpers.QUICK, f"--records_dir={records.folder}", "--checkpoint_seconds=0"]
    status, out, err = helpers.finish(
        helpers.start("tests.private_network", tmp_path, *flags, prefix=unshare)
    )
    assert status == 0, err
    assert json.loads(out)["exits"] == [0, 0], err
    assert "2 replica(s)" in err
    assert ModelCard.read(tmp_path).validation_accuracy > 0.9
    assert len(list(tmp_path.glob("logs/*"))) == 2  # The chief's, from each start.


def test_a_float32_run_resumes_as_float16_and_back(records, tmp_path, monkeypatch):
    flags = [*helpers.QUICK, f"--records_dir={records.folder}", f"--model_dir={tmp_path}"]
    stepped = loop._Progress.stepped
    for precision, last in (("float32", 4), ("mixed_float16", 8)):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(
                loop._Progress, "stepped", lambda *a, last=last: (stepped(*a), 1 / (a[1] - last))
            )
            train.main([*flags, f"--precision={precision}", "--checkpoint_seconds=0"])
        assert checkpoints.load_newest(tmp_path).step == last - 1
    train.main(flags)
    assert ModelCard.read(tmp_path).is_trained


def test_waiting_for_results_less_often_changes_no_weight(
    records, model_dir, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        run,
        "choose_devices",
        lambda config: dataclasses.replace(choose_devices(config), steps_per_sync=4),
    )
    train.main([*helpers.QUICK, f"--records_dir={records.folder}", f"--model_dir={tmp_path}"])
    assert ModelCard.read(tmp_path).fingerprint == ModelCard.read(model_dir).fingerprint


def runs_on_a_gpu(node, devices):
    """Whether the registry has a kernel for this op and its types, that is not the host's."""
    for kernel in kernels.get_registered_kernels_for_op(node.op).kernel:
        fits = all(
            node.attr[c.name].type in c.allowed_values.list.type
            for c in kernel.constraint
            if node.attr[c.name].type
        )
        if kernel.device_type in devices and fits:
            return True
    return False


@pytest.mark.parametrize("phase", ["pretraining", "episodes"])
@pytest.mark.parametrize("xla", ["on", "off"])
@pytest.mark.parametrize("warp", [{}, {"rotate": 5.0, "color_jitter": 0.2}])
def test_every_op_of_a_step_has_a_gpu_or_xla_kernel(records, phase, xla, warp, monkeypatch):
    if not kernels.get_registered_kernels_for_op("Conv2D").SerializeToString().count(b"GPU"):
        pytest.skip("needs a TensorFlow that was built for GPUs")
    monkeypatch.setitem(globals(), "CONFIG", dataclasses.replace(CONFIG, **warp))
    monkeypatch.setattr(convolution, "_on_tensorflow_cpu", lambda: False)
    steps = []
    compile_step = loop.compile_step
    monkeypatch.setattr(loop, "compile_step", lambda *a: steps.append(compile_step(*a)) or steps[0])
    trained(records, phase, xla=xla, steps=1)
    (concrete,) = steps[0]._list_all_concrete_functions()
    assert bool(concrete.function_def.attr["_XlaMustCompile"].b) == (xla == "on")
    graph = concrete.graph.as_graph_def()
    nodes = [*graph.node, *(n for function in graph.library.function for n in function.node_def)]
    devices = {"GPU", "DEFAULT"} | ({"XLA_GPU_JIT", "XLA_CPU_JIT"} if xla == "on" else set())
    assert {n.op for n in nodes if not runs_on_a_gpu(n, devices)} <= {"Placeholder"}
    on_host = [
        op.name
        for op in concrete.graph.get_operations()
        if op.type != "Const"
        and any(t.dtype == "int32" and (t.shape.num_elements() or 0) > 100 for t in op.outputs)
    ]
    assert not on_host
