"""Flags that several commands share."""

import dataclasses

from tfrecords_tools.common.options import Flag

MODEL_DIR = Flag("model_dir", "", "Folder of the model.", required=True)
OPTIONAL_MODEL_DIR = dataclasses.replace(
    MODEL_DIR,
    help="Folder of the model. Without it, the pretrained DINOv2-small is used, untrained.",
    required=False,
)
CACHE_DIR = Flag("cache_dir", "", "Folder that keeps embeddings between runs.")
UNLABELLED_DIR = Flag(
    "unlabelled_dir", "", "Folder of unlabelled photos to learn from, of enrolled classes or not."
)
HOLDOUT_DIR = Flag(
    "holdout_dir",
    "",
    "Labelled photos that are not enrolled, to measure on: a folder per class, or a label table.",
)
TOP_K = Flag("top_k", 1, "How many classes to give for each image, best first.", minimum=1)
RECIPE = Flag("recipe", "", "A shipped recipe's name, or a flag file; other flags override it.")
CONFIRM = Flag(
    "confirm_class_changes",
    False,
    "Publish even though a class that is being served would be lost or spoiled, or the new "
    "version is clearly worse on the holdout.",
)
