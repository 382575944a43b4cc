"""CUB-200-2011 (Wah et al., 2011) in the split of Chen et al. (2019)."""

import dataclasses

from pipeline.sources import folder
from pipeline.sources.source import Request, Source
from tfrecords_tools import files
from tfrecords_tools.errors import UserError
from tfrecords_tools.images import Box

_SPLIT_BY_POSITION = ("train", "val", "train", "test")


def _table(path: str) -> dict[str, str]:
    if not files.exists(path):
        raise UserError(f"--crop needs {path}")
    rows = (line.strip().partition(" ") for line in files.read_text(path).splitlines())
    return {number: rest for number, _, rest in rows if number}


def _boxes(root: str) -> dict[str, Box]:
    paths, boxes = _table(f"{root}/images.txt"), {}
    for number, row in _table(f"{root}/bounding_boxes.txt").items():
        try:
            left, top, width, height = (round(float(value)) for value in row.split())
            boxes[paths[number]] = (left, top, left + width, top + height)
        except (ValueError, KeyError) as error:
            raise UserError(f"{root}/bounding_boxes.txt: bad line for image {number}") from error
    return boxes


def read(request: Request) -> Source:
    """Reads `CUB_200_2011/`, given itself or its parent."""
    nested = f"{request.root}/CUB_200_2011"
    root = nested if files.exists(nested) else request.root
    source = folder.read_class_folders(dataclasses.replace(request, root=f"{root}/images"), "cub")
    for position, name in enumerate(sorted(source.classes)):
        # Folders start with their number, which keeps the standard split when some are missing.
        number = name.partition(".")[0]
        position = int(number) - 1 if number.isdecimal() else position
        source.splits[name] = _SPLIT_BY_POSITION[position % 4]
    if request.crop:
        boxes = _boxes(root)
        for images in source.classes.values():
            if missing := [image.path for image in images if image.path not in boxes]:
                raise UserError(f"{root}/bounding_boxes.txt has no box for {missing[0]}")
            images[:] = [image._replace(box=boxes[image.path]) for image in images]
    return source
