"""The flags with which `predict` and `export` get their classifier."""

from typing import TYPE_CHECKING

from srn_tf import flags
from srn_tf.classifying import support
from srn_tf.classifying.bank import Bank
from srn_tf.models.card import ModelCard
from srn_tf.runtimes import startup
from tfrecords_tools.common import cli
from tfrecords_tools.common.options import Flag
from tfrecords_tools.images import folders
from tfrecords_tools.images.labelled import LabelConfig

if TYPE_CHECKING:
    from srn_tf.classifying.classifier import Classifier

FLAGS = (
    flags.OPTIONAL_MODEL_DIR,
    Flag("support_dir", "", "Classes to enrol: a folder of images per class."),
    Flag("bank", "", "Classes to enrol: a saved class bank. --support_dir adds to it."),
    LabelConfig,
    flags.CACHE_DIR,
)


class Request:
    """Checks the flags at once; `load` then does the slow part."""

    def __init__(self, arguments: cli.Arguments) -> None:
        self._arguments, folder = arguments, arguments.support_dir
        if arguments.model_dir:
            ModelCard.read(arguments.model_dir)
        self._bank = Bank.load(arguments.bank) if arguments.bank else None
        self._photos = support.class_folders(folder, arguments.build(LabelConfig)) if folder else {}
        self.class_names = {*self._photos, *(self._bank.classes if self._bank else ())}
        folders.require_choice(self.class_names)

    def load(self, precision: str = "float32") -> "Classifier":
        """Loads the model and enrols the classes."""
        startup.import_tensorflow()
        from srn_tf.classifying.classifier import Classifier
        from srn_tf.models import presets

        model = presets.load_or_default(self._arguments.model_dir)
        return Classifier(model, self._bank, self._arguments.cache_dir, precision).enroll(
            self._photos
        )
