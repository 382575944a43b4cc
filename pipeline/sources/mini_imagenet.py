"""miniImageNet (Vinyals et al., 2016) in the split of Ravi and Larochelle (2017)."""

from pipeline.sources import archives, folder
from pipeline.sources.source import ImageRef, Request, Source
from tfrecords_tools.common import files
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.images import locating
from tfrecords_tools.images.label_tables import Table

NAMESPACE = "imagenet"


def read_split_folders(request: Request) -> Source:
    """Reads `{train,val,test}/<class>/`. Without those, the split must come from --split_dir."""
    source = folder.read_class_folders(request, NAMESPACE)
    if not source.splits and not request.has_split_dir:
        raise UserError(
            f"{request.root} is in no known form of {request.dataset}: it has no split files, and "
            "no train/val/test folders that divide the classes. For a flat set, pass --split_dir"
        )
    return source


def _read_caches(request: Request, found: dict[str, str]) -> Source:
    source = Source(request.root, NAMESPACE)
    for split, path in found.items():
        content = archives.load_pickle(path)
        pixels = archives.entry(path, content, "image_data")
        members = archives.entry(path, content, "class_dict")
        owners = {row: archives.text(name) for name, rows in members.items() for row in rows}
        names = [owners[row] for row in sorted(owners)]
        archives.add_images(source, request, split, path, names, pixels)
    return source


def read(request: Request) -> Source:
    """Reads either kind of pickle, `images/` with `{split}.csv`, or split folders."""
    root = request.root
    if found := archives.split_files(root, "mini-imagenet-cache-{split}.pkl"):
        return _read_caches(request, found)
    prefix = "miniImageNet_category_split_{split}"
    if found := archives.split_files(root, f"{prefix}.pickle", f"{prefix}_phase_train.pickle"):
        return archives.read_data_and_labels(request, NAMESPACE, found)
    if files.exists(f"{root}/images") and (found := archives.split_files(root, "{split}.csv")):
        source = Source(root, NAMESPACE)
        for split, table in found.items():
            for path, label in sorted(Table.read(table).labels().items()):
                image = locating.describe(source.root, f"images/{path}")
                source.add(label, ImageRef(*image), split)
        return source
    return read_split_folders(request)
