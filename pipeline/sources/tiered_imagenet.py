"""tieredImageNet (Ren et al., 2018)."""

from collections.abc import Iterator

import numpy as np

from pipeline.sources import archives, mini_imagenet
from pipeline.sources.source import Request, Source
from tfrecords_tools.common.errors import UserError


def _images(path: str) -> Iterator[bytes | np.ndarray]:
    if path.lower().endswith(".npz"):  # OpenCV wrote these, so they are blue-green-red.
        return (pixels[..., ::-1] for pixels in archives.stream_npz(path, "images"))
    return (bytes(encoded) for encoded in archives.load_pickle(path))


def read(request: Request) -> Source:
    """Reads `{split}_labels.pkl` with `_images_png.pkl` or `_images.npz`, or split folders."""
    labelled = archives.split_files(request.root, "{split}_labels.pkl")
    if not labelled:
        return mini_imagenet.read_split_folders(request)
    pictured = archives.split_files(request.root, "{split}_images_png.pkl", "{split}_images.npz")
    if not pictured:
        raise UserError(f"{request.root} has labels, but no train_images_png.pkl or .npz")
    source = Source(request.root, mini_imagenet.NAMESPACE)
    for split, path in labelled.items():
        content = archives.load_pickle(path)
        labels = archives.entry(path, content, "label_specific", "labels")
        known = dict(enumerate(content.get("label_specific_str", ())))
        names = archives.label_names(split, labels, known)
        names = _apart_from(source, split, names)
        images = _images(pictured[split])
        archives.add_images(source, request, split, pictured[split], names, images)
    return source


def _apart_from(source: Source, split: str, names: list[str]) -> list[str]:
    """ImageNet has different classes of one name, such as the bird and the machine `crane`."""
    return [f"{name}_{split}" if name in source.classes else name for name in names]
