"""Each accuracy table of docs/results.md, as rows. A row of one cell starts a new table."""

import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import open_set
from benchmarks.runs import Runs, cells
from srn_tf import tables
from srn_tf.models import presets
from srn_tf.models.card import ModelCard
from srn_tf.models.folder import Model

Rows = Iterator[list[Any]]

_SHORT = "cifar_fs_conv4_short"
_FINE_TUNING = ["--fine_tune", "--backbone_learning_rate=0.0003", "--meta_steps=600"]
_FINE_TUNING += ["--ways=16", "--episodes_per_step=1"]
_HEADS = {
    "ProtoNet⁺ (Euclidean)": ["--head=proto"],
    "ProtoNet⁺, backbone fine-tuned": ["--head=proto", *_FINE_TUNING],
    "SR + both (`srn`)": [],
}
_ABLATION = _HEADS | {
    "SR + both, relation loss at full weight": ["--relation_weight=1"],
    "SR + Euclidean": ["--relation_weight=0"],
    "RelationNet⁺": ["--head=relation", "--relation_weight=1"],
    "Linear map alone": ["--head=linear"],
    "`srn_paper`": ["--head=srn_paper", "--l2_weight=0.0001"],
    "SR + Euclidean, N = 4": ["--relation_weight=0", "--basis_size=4"],
    "SR + Euclidean, N = 64": ["--relation_weight=0", "--basis_size=64"],
}


def _minutes(model_dir: pathlib.Path) -> str:
    return f"{ModelCard.read(model_dir).training_seconds / 60:.1f}"


def _cifar_fs(data: pathlib.Path, work: pathlib.Path, split: str) -> Runs:
    return Runs(work / "cifar_fs", split, 5, "--dataset=cifar_fs", f"--source={data / 'cifar100'}")


def cifar_fs(data: pathlib.Path, work: pathlib.Path, split: str) -> Rows:
    """The CIFAR-FS recipe, and the baselines on its backbone."""
    runs = _cifar_fs(data, work, split)
    model = runs.train("model", "cifar_fs_conv4")
    yield ["Method | Views | 1-shot | 5-shot | Training minutes"]
    yield ["SRN", 2, *runs.evaluate(model), _minutes(model)]
    yield ["SRN", 1, *runs.evaluate(model, "--one_view"), ""]
    for name in tables.BASELINES:
        yield [f"`--baseline={name}`", 2, *runs.evaluate(model, f"--baseline={name}"), ""]


def resnet12(data: pathlib.Path, work: pathlib.Path, split: str) -> Rows:
    """ResNet-12 on CIFAR-FS."""
    runs = _cifar_fs(data, work, split)
    model = runs.train("resnet12", "cifar_fs_resnet12")
    yield ["Method | 1-shot | 5-shot"]
    yield ["SRN", *runs.evaluate(model)]
    yield ["`--baseline=cosine`", *runs.evaluate(model, "--baseline=cosine")]


def omniglot(data: pathlib.Path, work: pathlib.Path, split: str) -> Rows:
    """The Omniglot recipe."""
    runs = Runs(work / "omniglot", split, 20, "--dataset=omniglot", f"--source={data / 'omniglot'}")
    model = runs.train("model", "omniglot_conv4")
    yield ["Method | 1-shot | 5-shot | Training minutes"]
    yield ["SRN", *runs.evaluate(model), _minutes(model)]


def _compare_heads(runs: Runs, heads: dict[str, list[str]], seeds: int) -> Rows:
    """For each seed, all heads start from one pretrained backbone. Gains are over the first."""
    found: dict[str, list[tuple[np.ndarray, float]]] = {name: [] for name in heads}
    for seed in range(seeds):
        recipe = (_SHORT, f"--seed={seed}")
        start = runs.train(f"pretrained{seed}", *recipe, "--head=proto", "--meta_steps=0")
        for number, (name, flags) in enumerate(heads.items()):
            flags = [*flags, f"--backbone={start}", "--pretrain_steps=0"]
            found[name].append(
                runs.per_episode(runs.train(f"head{number}-{seed}", *recipe, *flags))
            )
    means = {name: np.mean([run[0] for run in each], axis=0) for name, each in found.items()}
    yield ["Head | 1-shot | 5-shot | Gain, 1-shot | Gain, 5-shot | Relative meta shift"]
    for name, accuracies in means.items():
        gains = cells(accuracies - next(iter(means.values())), "+")
        yield [name, *cells(accuracies), *gains, f"{np.mean([run[1] for run in found[name]]):.3f}"]


def ablation(data: pathlib.Path, work: pathlib.Path, split: str, seeds: int) -> Rows:
    """Table III and its controls."""
    return _compare_heads(_cifar_fs(data, work, split), _ABLATION, seeds)


def fc100(data: pathlib.Path, work: pathlib.Path, split: str) -> Rows:
    """The short CIFAR-FS recipe, unchanged, on FC100."""
    runs = Runs(work / "fc100", split, 5, "--dataset=fc100", f"--source={data / 'cifar100'}")
    return _compare_heads(runs, _HEADS, 1)


def tiny_imagenet(data: pathlib.Path, work: pathlib.Path, split: str) -> Rows:
    """The same recipe on Tiny ImageNet's classes, split as in tieredImageNet: 32 px, then 64."""
    source = (
        f"--source={data / 'tiny-imagenet-200/train'}",
        f"--split_dir={data / 'splits/tiny-imagenet'}",
    )
    for name, size in (("tiny_imagenet", 32), ("tiny_imagenet_64", 64)):
        runs = Runs(work / name, split, 5, *source, f"--image_size={size}")
        yield from _compare_heads(runs, _HEADS, 1)


def photos(data: pathlib.Path, work: pathlib.Path, split: str) -> Rows:
    """The `photos` recipe on the grocery photos: accuracy, then calibration and rejection."""
    source = (f"--source={data / 'grocery'}", f"--split_dir={data / 'splits/grocery'}")
    runs = Runs(work / "grocery", split, 20 if split == "test" else 12, *source)
    srn, linear = runs.train("srn", "photos"), runs.train("linear", "photos", "--head=linear")
    ours, control = runs.per_episode(srn)[0], runs.per_episode(linear)[0]
    yield ["Method | 1-shot | 5-shot"]
    yield ["Cosine prototypes", *runs.evaluate(srn, "--baseline=cosine")]
    yield ["Linear map alone", *cells(control)]
    yield ["SRN", *cells(ours)]
    yield ["SRN minus the linear map, paired", *cells(ours - control, "+")]
    models = {"`photos`": Model.load(srn), "Untrained": presets.load_or_default(None)}
    trials = {name: open_set.Trial(m, runs.split, runs.embed(m)) for name, m in models.items()}
    yield ["Model | AUROC | Calibration error | The same, a draw | Known kept | Unknown admitted"]
    for name, trial in trials.items():
        yield [name, *(f"{value:.3f}" for value in trial.known_or_not(shots=14))]
    yield ["Model | Recall of one-shot classes | Recall of five-shot classes"]
    for name, trial in trials.items():
        yield [name, *(f"{100 * value:.1f}" for value in trial.unequal_shots())]
