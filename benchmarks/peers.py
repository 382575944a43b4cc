"""The peers' side of the speed benchmark. It runs in their own environment."""

import concurrent.futures
import io
import itertools
import pathlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import easyfsl.methods
import numpy as np
import torch
from easyfsl.datasets import FeaturesDataset
from easyfsl.datasets.default_configs import default_transform
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from easyfsl.utils import evaluate
from PIL import Image
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from benchmarks import peer_dinov2
from benchmarks.workers import Timer, serve, timer

# easyfsl still passes `data_source`, which PyTorch has dropped.
torch.utils.data.Sampler.__init__ = lambda self, data_source=None: None


def _conv_norm(inputs: int, filters: int, size: int = 3, stride: int = 1) -> list[Any]:
    return [
        nn.Conv2d(inputs, filters, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(filters),
    ]


class _Sum(nn.Module):
    def __init__(self, main: list[Any], shortcut: list[Any]) -> None:
        super().__init__()
        self.main, self.shortcut = nn.Sequential(*main), nn.Sequential(*shortcut)

    def forward(self, maps: Any) -> Any:
        return self.main(maps) + self.shortcut(maps)


def _backbone(name: str) -> Any:
    """The usual PyTorch form of each backbone, with our parameter counts."""
    layers: list[Any] = []
    if name == "conv4":
        for inputs in (3, 64, 64, 64):
            layers += [*_conv_norm(inputs, 64), nn.ReLU(True), nn.MaxPool2d(2)]
        return nn.Sequential(*layers, nn.Flatten())
    if name == "resnet12":
        for a, b in itertools.pairwise((3, 64, 128, 256, 512)):
            main = [
                *_conv_norm(a, b),
                nn.ReLU(True),
                *_conv_norm(b, b),
                nn.ReLU(True),
                *_conv_norm(b, b),
            ]
            layers += [_Sum(main, _conv_norm(a, b, 1)), nn.ReLU(True), nn.MaxPool2d(2)]
    else:
        layers.append(_conv_norm(3, 16)[0])
        for a, b in itertools.pairwise([16] + [160] * 4 + [320] * 4 + [640] * 4):
            stride = 2 if 16 < a < b else 1
            main = [nn.BatchNorm2d(a), nn.ReLU(True), *_conv_norm(a, b, 3, stride), nn.ReLU(True)]
            layers.append(_Sum(main + _conv_norm(b, b)[:1], _conv_norm(a, b, 1, stride)[: a != b]))
        layers += [nn.BatchNorm2d(640), nn.ReLU(True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _loader(dataset: Any, shots: int, queries: int, episodes: int, workers: int) -> Any:
    sampler = TaskSampler(dataset, n_way=5, n_shot=shots, n_query=queries, n_tasks=episodes)
    return torch.utils.data.DataLoader(
        dataset, batch_sampler=sampler, num_workers=workers, collate_fn=sampler.episodic_collate_fn
    )


class _Folder(ImageFolder):
    def get_labels(self) -> Any:
        return self.targets


def _images(folder: str, size: int, training: bool) -> Any:
    return _Folder(folder, default_transform(size, training))


def _from_memory(folder: str, size: int, shots: int, queries: int) -> Iterator[tuple[Any, ...]]:
    """Episodes from images that are decoded once, and augmented a batch at a time."""
    images = _Folder(folder, v2.Compose([v2.Resize((size, size)), v2.PILToTensor()]))
    by_class = torch.stack([image for image, _ in images]).unflatten(0, (len(images.classes), -1))
    augment = v2.Compose(
        [
            v2.RandomResizedCrop(size),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.ColorJitter(0.4, 0.4, 0.4),
            v2.Normalize(peer_dinov2.MEAN, peer_dinov2.DEVIATION),
        ]
    )
    labels = [torch.arange(5).repeat_interleave(count) for count in (shots, queries)]
    while True:
        picks = torch.randperm(by_class.shape[1])[: shots + queries]
        episode = augment(by_class[torch.randperm(len(by_class))[:5, None], picks])
        support, query = (part.flatten(0, 1) for part in episode.split([shots, queries], dim=1))
        yield support, labels[0], query, labels[1], None


def train(
    folder: str, backbone: str, size: int, shots: int, queries: int, steps: int, tuning: list[str]
) -> Timer:
    """Seconds a step, as in easyfsl's episodic training notebook, with any `tuning` added."""
    layout = torch.channels_last if "channels_last" in tuning else torch.contiguous_format
    network = _backbone(backbone).to(memory_format=layout)
    model = PrototypicalNetworks(torch.compile(network) if "compile" in tuning else network).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, weight_decay=5e-4)
    if "memory" in tuning:
        episodes = _from_memory(folder, size, shots, queries)
    else:
        episodes = iter(_loader(_images(folder, size, True), shots, queries, 10**6, workers=2))

    def step() -> None:
        support, support_labels, query, query_labels, _ = next(episodes)
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled="bfloat16" in tuning):
            model.process_support_set(support.contiguous(memory_format=layout), support_labels)
            scores = model(query.contiguous(memory_format=layout))
        nn.functional.cross_entropy(scores.float(), query_labels).backward()
        optimizer.step()

    return timer(step, steps)


def evaluate_features(width: int) -> Timer:
    """Seconds an episode, on cached features."""
    labels = [label for label in range(20) for _ in range(600)]
    dataset = FeaturesDataset(labels, torch.randn(len(labels), width), list(map(str, range(20))))
    loader, model = _loader(dataset, 5, 15, 1000, workers=0), PrototypicalNetworks()
    return timer(lambda: evaluate(model, loader, "cpu", use_tqdm=False), 1, 1000, warm_up=0)


def evaluate_images(folder: str, size: int) -> Timer:
    """Seconds an episode, embedding each episode's images anew."""
    loader = _loader(_images(folder, size, False), 5, 15, 20, workers=2)
    model = PrototypicalNetworks(_backbone("conv4"))
    return timer(lambda: evaluate(model, loader, "cpu", use_tqdm=False), 1, 20, warm_up=0)


def predict(photo: str, backbone: str, size: int, batch: int, repeats: int) -> Timer:
    """Seconds a batch, from JPEG bytes to probabilities."""
    data, transform = pathlib.Path(photo).read_bytes(), default_transform(size, training=False)
    model = PrototypicalNetworks(_backbone(backbone), use_softmax=True).eval()
    with torch.no_grad():
        model.process_support_set(torch.randn(5, 3, size, size), torch.arange(5))

    @torch.no_grad()
    def answer() -> None:
        images = [Image.open(io.BytesIO(data)).convert("RGB") for _ in range(batch)]
        model(torch.stack(list(map(transform, images))))

    return timer(answer, repeats)


def _run_method(method: str, episodes: str, settings: dict[str, Any]) -> Callable[[], list[Any]]:
    arrays = {name: torch.from_numpy(array) for name, array in np.load(episodes).items()}
    model = getattr(easyfsl.methods, method)(**settings)

    @torch.no_grad()
    def run() -> list[Any]:
        found = []
        for support, queries in zip(arrays["support"], arrays["queries"], strict=True):
            model.process_support_set(support, arrays["labels"])
            found.append(model(queries).argmax(dim=1).tolist())
        return found

    return run


def answers(method: str, episodes: str, **settings: Any) -> list[Any]:
    """An easyfsl method's answers for the `support`, `labels` and `queries` in an .npz file."""
    return _run_method(method, episodes, settings)()


def timed_answers(method: str, episodes: str, **settings: Any) -> tuple[float, list[Any]]:
    """The seconds that `answers` takes, less loading, and those answers."""
    run = _run_method(method, episodes, settings)
    started = time.perf_counter()
    found = run()
    return time.perf_counter() - started, found


def dinov2(folder: str, engine: str) -> Timer:
    """Seconds an image, from files to answers."""
    classify = peer_dinov2.classifier(engine)
    paths = sorted(pathlib.Path(folder).rglob("*.jpg"))

    def run() -> None:
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            pixels = list(pool.map(peer_dinov2.load, paths))
        for first in range(0, len(pixels), 8):
            classify(np.stack(pixels[first : first + 8]))

    return timer(run, 1, len(paths), warm_up=0)


if __name__ == "__main__":
    serve([train, evaluate_features, evaluate_images, predict, answers, timed_answers, dinov2])
