"""The peers' side of the speed benchmark. It runs in their own environment."""

import io
import itertools
import pathlib
from typing import Any

import torch
from easyfsl.datasets import FeaturesDataset
from easyfsl.datasets.default_configs import default_transform
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from easyfsl.utils import evaluate
from PIL import Image
from torch import nn
from torchvision.datasets import ImageFolder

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


def train(
    folder: str, backbone: str, size: int, shots: int, queries: int, steps: int, tuning: list[str]
) -> Timer:
    """Seconds a step, as in easyfsl's episodic training notebook, with any `tuning` added."""
    layout = torch.channels_last if "channels_last" in tuning else torch.contiguous_format
    network = _backbone(backbone).to(memory_format=layout)
    model = PrototypicalNetworks(torch.compile(network) if "compile" in tuning else network).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, weight_decay=5e-4)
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


def dinov2(precision: str) -> Timer:
    """Seconds an image, with transformers."""
    import transformers

    kind = torch.bfloat16 if precision == "mixed_bfloat16" else torch.float32
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").to(kind).eval()
    pixels = torch.randn(8, 3, 224, 224).to(kind)
    return timer(torch.no_grad()(lambda: model(pixels)), 2, 8, warm_up=0)


if __name__ == "__main__":
    serve({f.__name__: f for f in (train, evaluate_features, evaluate_images, predict, dinov2)})
