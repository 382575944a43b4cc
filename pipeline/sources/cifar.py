"""CIFAR-FS (Bertinetto et al., 2019) and FC100 (Oreshkin et al., 2018): CIFAR-100 by class."""

from pipeline.sources import archives, folder, tfds
from pipeline.sources.source import Request, Source
from tfrecords_tools.common.errors import UserError

_NAMESPACE = "cifar100"

# The held-out classes of each benchmark. All others train.
_CIFAR_FS = {
    "val": """
        beaver beetle butterfly camel cattle crab crocodile flatfish lamp maple_tree motorcycle
        otter sea shark television tractor
    """,
    "test": """
        baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose snail
        sweet_pepper table telephone wardrobe whale woman worm
    """,
}
_FC100 = {
    "val": """
        bear camel cattle chimpanzee crab elephant hamster kangaroo leopard lion lobster mouse
        rabbit shrew snail spider squirrel tiger wolf worm
    """,
    "test": """
        baby beaver bee beetle boy butterfly caterpillar cockroach dolphin fox girl man otter
        porcupine possum raccoon seal skunk whale woman
    """,
}


def _read(request: Request, pickles: str, held_out: dict[str, str]) -> Source:
    if found := archives.split_files(request.root, pickles):
        return archives.read_data_and_labels(request, _NAMESPACE, found)
    if tfds.prepared_folder(request.root, "cifar100"):
        source = tfds.read_builder(request, "cifar100")
    else:
        source = folder.read_class_folders(request, _NAMESPACE)
    standard = {name: split for split, names in held_out.items() for name in names.split()}
    if standard.keys() & source.classes.keys():
        source.splits = {name: standard.get(name, "train") for name in source.classes}
    elif not source.splits:
        raise UserError(f"{request.root} has no folders named as CIFAR-100's classes are")
    return source


def read_cifar_fs(request: Request) -> Source:
    """Reads `CIFAR_FS_{split}.pickle`, class folders, or a TFDS folder with `cifar100`."""
    return _read(request, "CIFAR_FS_{split}.pickle", _CIFAR_FS)


def read_fc100(request: Request) -> Source:
    """Reads `FC100_{split}.pickle`, class folders, or a TFDS folder with `cifar100`."""
    return _read(request, "FC100_{split}.pickle", _FC100)
