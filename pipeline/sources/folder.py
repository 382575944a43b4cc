"""A folder per class, or a table of paths and labels."""

import dataclasses
import posixpath

from pipeline.sources.source import ImageRef, Request, Source
from tfrecords_tools.common import formats
from tfrecords_tools.images.labelled import LabelledImages, read_labelled


def _as_source(found: LabelledImages, request: Request, namespace: str) -> Source:
    source = Source(found.root, namespace, keys=found.keys, left_out=list(found.left_out))
    for path, what in request.exclude.items():
        if path.startswith(f"{request.root}/"):
            source.left_out.append(f"{posixpath.relpath(path, request.root)}: {what}")
    splits = found.class_splits()
    for entry in found.entries:
        source.add(entry.name, ImageRef(*entry.image), splits.get(entry.name))
    return source


def read(request: Request) -> Source:
    """Reads the user's own images; see `tfrecords_tools.images.labelled`."""
    found = read_labelled(request.root, request.labels, request.exclude)
    if request.holds_out_test:
        found, _ = found.without_holdout()
    return _as_source(found, request, f"folder-{formats.fingerprint(request.root)}")


def read_class_folders(request: Request, namespace: str) -> Source:
    """Reads a benchmark's class folders, whatever tables lie beside them."""
    labels = dataclasses.replace(request.labels, labels="folders")
    return _as_source(read_labelled(request.root, labels, request.exclude), request, namespace)
