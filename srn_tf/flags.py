"""Flags that several commands share."""

import dataclasses

from tfrecords_tools.options import Flag

MODEL_DIR = Flag("model_dir", "", "Folder of the model.", required=True)
OPTIONAL_MODEL_DIR = dataclasses.replace(
    MODEL_DIR,
    help="Folder of the model. Without it, the pretrained DINOv2-small is used, untrained.",
    required=False,
)
CACHE_DIR = Flag("cache_dir", "", "Folder that keeps embeddings between runs.")
SUPPORT_DIR = Flag("support_dir", "", "Classes to enrol: a folder of images per class.")
BANK = Flag("bank", "", "Classes to enrol: a saved class bank.")
RECIPE = Flag("recipe", "", "A shipped recipe's name, or a flag file; other flags override it.")
