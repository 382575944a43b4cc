"""An optimizer under a warm-up and a linear decay, with a learning rate of its own for the head."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from srn_tf.training.muon import Muon

_KINDS = {
    "sgd": (keras.optimizers.SGD, {"momentum": 0.9, "nesterov": True}),
    "muon": (Muon, {"momentum": 0.9, "nesterov": True}),
    "adam": (keras.optimizers.Adam, {"beta_2": 0.99}),
}
_WARM_UP = 0.05


class _Triangle(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, peak: float, steps: int) -> None:
        self.peak = peak
        self.steps = steps

    def __call__(self, step: Any) -> Any:
        done = (ops.cast(step, "float32") + 0.5) / self.steps
        return self.peak * ops.clip(ops.minimum(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)), 0, 1)


def make_optimizer(
    kind: str,
    steps: int,
    learning_rate: float,
    weight_decay: float,
    variables: Sequence[keras.Variable],
    normalised: bool,
    head: Sequence[keras.Variable] = (),
    head_learning_rate: float = 0.0,
) -> keras.optimizers.Optimizer:
    """An optimizer for `variables`. Those also in `head` get its rate, and no decay.

    `normalised` says whether batch statistics follow each kernel.
    """
    base, settings = _KINDS[kind]
    head_ids = {id(variable) for variable in head}
    gains = [head_learning_rate / learning_rate if id(v) in head_ids else 1 for v in variables]

    class TwoRates(base):  # type: ignore[misc,valid-type]
        rescales = normalised

        def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
            gain = gains[self._get_variable_index(variable)]
            super().update_step(gradient, variable, learning_rate * gain)

    schedule = _Triangle(learning_rate, steps)
    optimizer = TwoRates(schedule, weight_decay=weight_decay or None, **settings)
    optimizer.exclude_from_weight_decay(var_list=list(head))
    return optimizer
