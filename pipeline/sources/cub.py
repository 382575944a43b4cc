"""CUB-200-2011 (Wah et al., 2011) in the split of Chen et al. (2019)."""

import dataclasses

from pipeline.sources import folder
from pipeline.sources.source import Request, Source
from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images.decoding import Box

_SPLIT_BY_POSITION = ("train", "val", "train", "test")


def _table(path: str) -> dict[str, str]:
    rows = (line.strip().partition(" ") for line in files.read_text(path).splitlines())
    return {number: rest for number, _, rest in rows if number}


def _listed(root: str, crop: bool) -> dict[str, Box | None]:
    """The path of each image in `images.txt` -> the part of it to keep."""
    paths = _table(f"{root}/images.txt")
    if not crop:
        return dict.fromkeys(paths.values())
    rows, boxes = _table(f"{root}/bounding_boxes.txt"), dict[str, Box | None]()
    for number, path in paths.items():
        try:
            left, top, width, height = (round(float(value)) for value in rows[number].split())
        except (ValueError, KeyError) as error:
            raise UserError(f"{root}/bounding_boxes.txt has no box for {path}") from error
        boxes[path] = (left, top, left + width, top + height)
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
    if request.crop or files.exists(f"{root}/images.txt"):
        listed = _listed(root, request.crop)  # Some downloads hold extra copies, named *_rgb.jpg.
        for images in source.classes.values():
            source.left_out += [
                f"{i.path}: not in images.txt" for i in images if i.path not in listed
            ]
            images[:] = [i._replace(box=listed[i.path]) for i in images if i.path in listed]
    return source
