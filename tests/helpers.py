"""Small generated data, and ways to run commands."""

import io
import os
import pathlib
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
from PIL import Image

ROOT = pathlib.Path(__file__).parent.parent
SIZE = 16
QUICK = [
    "--pretrain_steps=12",
    "--batch_size=16",
    "--meta_steps=6",
    "--ways=3",
    "--shots=2",
    "--queries=2",
    "--basis_size=4",
    "--validations=2",
    "--val_ways=3",
    "--val_shots=1,2",
    "--val_episodes=30",
    "--precision=float32",
    "--device=cpu",
]


def picture(name, number, size=SIZE):
    """A noisy copy of a pattern that belongs to the class `name`."""
    seed = zlib.crc32(name.encode(errors="replace"))
    pattern = np.random.default_rng(seed).uniform(0, 255, (4, 4, 3))
    noisy = pattern + np.random.default_rng([seed, number]).normal(0, 25, pattern.shape)
    small = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
    return np.asarray(small.resize((size, size), Image.Resampling.BICUBIC))


def hard_picture(name, number):
    """The class is a faint tint. Brightness varies far more, and has to be learned away."""
    tint = np.random.default_rng(name).normal(0, 12, 3)
    random = np.random.default_rng([name, number])
    shading = np.kron(random.uniform(40, 215, (4, 4)), np.ones((SIZE // 4, SIZE // 4)))
    return (shading[..., None] + tint - tint.mean()).clip(0, 255).astype(np.uint8)


def encode(pixels, kind="PNG", **options):
    pillow_heif.register_heif_opener()
    file = io.BytesIO()
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    image.save(file, kind, **options)
    return file.getvalue()


def write_class(folder, numbers=range(8), name=None, size=SIZE):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        (folder / f"{number:02}.png").write_bytes(
            encode(picture(name or folder.name, number, size))
        )


def write_classes(root, count, numbers=range(8), size=SIZE):
    for index in range(count):
        write_class(root / f"class{index:02}", numbers, size=size)
    return root


def contents(records):
    """(split, class) -> its images' bytes, in no particular order."""
    return {
        (split.name, name): sorted(
            image.tobytes() for image in split.read(np.flatnonzero(split.labels == position))
        )
        for split in records.splits()
        for position, name in enumerate(split.classes)
    }


def start(module, *arguments, prefix=(), **environment):
    """Starts a command in a process of its own."""
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", module, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
    )


def finish(process, timeout=300):
    """Waits for a process: (exit status, stdout, stderr)."""
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return process.returncode, out, err
