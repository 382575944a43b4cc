"""The settings of a records build."""

import dataclasses

from tfrecords_tools.common.options import option
from tfrecords_tools.images.labelled import LabelConfig


@dataclasses.dataclass(frozen=True)
class SourceConfig(LabelConfig):
    """Which images to convert, and how."""

    source: str = option(
        "", "A folder per class, a label table, or the folder of a named data set."
    )
    dataset: str = option(
        "folder",
        "folder, glyphs, omniglot, cifar_fs, fc100, cub, mini_imagenet, tiered_imagenet, "
        "meta_dataset or tfds:NAME.",
    )
    image_size: int = option(
        0, "Side of the stored images; 0 takes the data set's usual size.", minimum=0, maximum=1024
    )
    split_dir: str = option("", "Folder with train.txt, val.txt and test.txt, a class a line.")
    split_seed: int = option(0, "Seed of the automatic split of classes.", minimum=0)
    crop: bool = option(False, "Crop each CUB image to its bounding box.")
