"""A folder per class, or a CSV file of paths and labels."""

import posixpath

from pipeline.sources import label_table
from pipeline.sources.source import ImageRef, Request, Source
from tfrecords_tools.common import files, formats
from tfrecords_tools.images import folders, layouts


def read(request: Request) -> Source:
    """Reads the user's own images."""
    root, namespace = request.root, f"folder-{formats.fingerprint(request.root)}"
    if folders.suffix(root) in ("csv", "tsv", "txt") and files.filesystem(root).isfile(root):
        source = Source(posixpath.dirname(root), namespace)
        label_table.add_rows(source, root)
        return source
    return read_class_folders(request, namespace)


def read_class_folders(request: Request, namespace: str) -> Source:
    """Reads the class folders under the request's root; see `tfrecords_tools.images.layouts`."""
    tree = folders.scan(request.root, request.exclude)
    layout = layouts.read_layout(request.root, tree, request.class_depth)
    source = Source(request.root, namespace, left_out=layout.left_out)
    inner = [path for path in request.exclude if path.startswith(f"{request.root}/")]
    source.left_out += [f"{posixpath.relpath(p, request.root)}: the output folder" for p in inner]
    for key, name in folders.unique_names(layout.folders).items():
        source.keys[name] = "/".join(key)
        for parts in layout.folders[key]:
            for found in tree.pop(parts):
                image = ImageRef("/".join((*parts, found.name)), found.size, found.stamp)
                source.add(name, image, layout.splits.get(key))
    return source
