"""Plans shards, and writes one from its plan. The plan depends on the source alone."""

import json
from collections.abc import Iterator, Mapping

import numpy as np

from pipeline.sources.source import ImageRef, Source
from tfrecords_tools import shards
from tfrecords_tools.common import files, formats
from tfrecords_tools.images import decoding, locating
from tfrecords_tools.images.opening import UnreadableImageError

Plan = list[tuple[str, ImageRef]]
"""The (class name, image) entries of one shard."""

_SHARD_BYTES = 64 * 2**20
"""What an average shard reads and writes."""
_BYTES_PER_IMAGE = 16 * 2**10
"""The fixed cost of an image, so that tiny images too give enough shards to share out."""
_DECODER_VERSION = 2
"""Raise it when some file decodes to other pixels, so that shards are made again."""


def _group(classes: Mapping[str, list[ImageRef]], size: int) -> Iterator[Plan]:
    """Cuts where a class's own name and weight say so: a new class disturbs only one shard."""
    plan: Plan = []
    for name in sorted(classes):
        weight = 0
        for image in classes[name]:
            if weight >= _SHARD_BYTES:
                yield plan
                plan, weight = [], 0
            plan.append((name, image))
            weight += image.size + size * size * 3 + _BYTES_PER_IMAGE
        if int(formats.fingerprint(name), 16) % _SHARD_BYTES < weight:
            yield plan
            plan = []
    if plan:
        yield plan


def plan_shards(source: Source, names: list[str], split: str, size: int) -> dict[str, Plan]:
    """Returns shard name -> plan. The name is a hash of the inputs, so a shard can be reused."""
    plans = {}
    for plan in _group({name: source.classes[name] for name in names}, size):
        inputs = [(name, image._replace(inside=None)) for name, image in plan]
        plans[f"{split}-{formats.fingerprint([size, _DECODER_VERSION, inputs])}"] = plan
    return plans


def save_plan(stem: str, root: str, size: int, plan: Plan) -> None:
    """Leaves a plan where a worker will find it. Beam then carries only `stem`."""
    with files.filesystem(stem).open(f"{stem}.plan", "wb") as file:
        file.write(json.dumps([root, size, plan]).encode())


def _pixels(root: str, size: int, image: ImageRef) -> np.ndarray | str:
    stored: str | bytes = locating.full_path(root, image.path)
    if image.inside:
        file, offset = image.inside
        stored = files.read(file, offset, offset + image.size)
    try:
        pixels = decoding.load(stored, size, image.box)
    except UnreadableImageError as error:
        return str(error)
    return np.rot90(pixels, image.quarter_turns) if image.quarter_turns else pixels


def write_planned_shard(stem: str) -> None:
    """The work of the Beam job. Running it twice does no harm, so a runner may retry it."""
    root, size, plan = json.loads(files.read(f"{stem}.plan"))
    entries = ((name, ImageRef(*fields)) for name, fields in plan)
    shards.write_shard(stem, ((name, i.path, _pixels(root, size, i)) for name, i in entries))
