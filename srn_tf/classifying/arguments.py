"""The flags with which the commands get their classifier."""

from srn_tf import flags, registry
from srn_tf.classifying import support
from srn_tf.classifying.bank import Bank
from srn_tf.classifying.calibration import OperatingPoint
from srn_tf.classifying.choosing import refuse_unenrollable
from srn_tf.classifying.classifier import Classifier
from srn_tf.models.card import ModelCard
from srn_tf.models.lazy import LazyModel
from srn_tf.runtimes.runtime import PRECISIONS
from tfrecords_tools.common import cli
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.common.options import Flag
from tfrecords_tools.images import folders
from tfrecords_tools.images.labelled import LabelConfig

METHOD = Flag(
    "method",
    "",
    "The method to fit, if not the default: one that needs no training, or the model's head.",
)
FLAGS = (
    flags.OPTIONAL_MODEL_DIR,
    Flag("support_dir", "", "Classes to enrol: a folder of images per class, or a label table."),
    Flag("bank", "", "Classes to enrol: a saved class bank. --support_dir adds to it."),
    flags.UNLABELLED_DIR,
    LabelConfig,
    OperatingPoint,
    Flag(
        "precision",
        "",
        "Of the backbone; by default the bank's, or else float32. int8 is the fastest on a CPU.",
        choices=PRECISIONS,
    ),
    flags.CACHE_DIR,
)
"""With `METHOD`, or another flag of that name."""
_OTHER_FOLDERS = ("unlabelled_dir", "holdout_dir", "sort_into", "export_dir")
"""They are no classes, even if they lie within `--support_dir`."""


class Request:
    """Checks the flags at once; `load` then does the slow part."""

    def __init__(self, arguments: cli.Arguments, may_be_empty: bool = False) -> None:
        """`may_be_empty` lets `--support_dir` hold no photo yet."""
        self._arguments = arguments
        if arguments.model_dir:
            ModelCard.read(arguments.model_dir)
        if arguments.method and arguments.method in registry.METHODS:
            refuse_unenrollable(registry.METHODS[arguments.method], arguments.method)
        self._bank = Bank.load(arguments.bank) if arguments.bank else None
        self._photos: dict[str, support.Images] = {}
        if arguments.support_dir and (not may_be_empty or folders.scan(arguments.support_dir).tree):
            others = (arguments.given.get(name, "") for name in _OTHER_FOLDERS)
            labels = arguments.build(LabelConfig)
            self._photos = support.labelled(arguments.support_dir, labels, exclude=others)
        self._pool = support.expand(arguments.unlabelled_dir) if arguments.unlabelled_dir else []
        self.class_names = {*self._photos, *(self._bank.classes if self._bank else ())}
        self.precision = arguments.precision or (self._bank.precision if self._bank else "float32")

    def require_classes(self) -> None:
        """Refuses a request that gives nothing to choose between."""
        if not self.class_names:
            raise UserError("no classes to choose from; pass --support_dir or --bank")
        folders.require_choice(self.class_names)

    def load(self) -> Classifier:
        """Loads the model and enrols the photos."""
        arguments = self._arguments
        classifier = Classifier(
            LazyModel.open(arguments.model_dir),
            self._bank,
            arguments.cache_dir,
            arguments.precision or None,
            arguments.method,
        )
        classifier.set_operating_point(**arguments.given_for(OperatingPoint))
        if self._pool:
            classifier.adapt(self._pool)
        return classifier.enroll(self._photos)
