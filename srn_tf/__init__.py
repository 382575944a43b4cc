"""Few-shot image classification with the Semantic Regularization Network."""

from typing import TYPE_CHECKING, Any

from tfrecords_tools.common.errors import UserError

if TYPE_CHECKING:
    from srn_tf.classifying.classifier import Classifier, Prediction

__all__ = ["Classifier", "Prediction", "UserError"]


def __getattr__(name: str) -> Any:
    """Imports TensorFlow only once the classifier is asked for."""
    if name not in __all__:
        raise AttributeError(f"module 'srn_tf' has no attribute {name!r}")
    from srn_tf.runtimes import startup

    startup.import_tensorflow(own_process=False)
    from srn_tf.classifying import classifier

    return getattr(classifier, name)
