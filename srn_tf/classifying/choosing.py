"""Chooses the method that a classifier is fitted with."""

from srn_tf import registry
from srn_tf.methods.method import Method, Needs
from srn_tf.models.lazy import LazyModel
from srn_tf.runtimes.choice import method_context
from tfrecords_tools.common.errors import UserError

DEFAULT = "adaptive"
WITHOUT_HEAD = "adaptive_backbone"


def refuse_unenrollable(method: Method | type[Method], name: str) -> None:
    """Refuses a method that can only be evaluated."""
    reason = ""
    if method.transductive:
        reason = "its answer for a photo depends on the other photos"
    if method.needs is Needs.PIXELS:
        reason = "it adapts its backbone to pixels, and a class bank holds only embeddings"
    if reason:
        raise UserError(
            f"{name} can be evaluated, but not enrolled or exported: {reason}; "
            f"pass --method={DEFAULT}"
        )


def choose_method(model: LazyModel, name: str, width: int) -> Method:
    """The method `name`, for features of `width`.

    The default is `adaptive`, which builds on a trained head's codes. A head that has no such
    codes is its own default.
    """
    head = model.card.network["head"]
    name = name or (DEFAULT if model.summary.compares_codes else head)
    if name == head:
        method: Method = model.load().network.head
    elif name in registry.HEADS:
        raise UserError(f"--method={name} needs training, and this model's head is {head}")
    else:
        method = registry.METHODS[name].on(method_context(model).cut_to(width))
    refuse_unenrollable(method, name)
    return method
