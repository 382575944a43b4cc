"""The one training loop, for both phases and every strategy."""

import collections
import contextlib
import dataclasses
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from srn_tf.training import batches
from srn_tf.training.checkpoints import Checkpoint
from srn_tf.training.devices import Devices
from srn_tf.training.trainer import Trainer
from tfrecords_tools.common.errors import UserError

_logger = logging.getLogger(__name__)

_LOG_EVERY = 50
_POSITIONS = 1024
"""Workers compare their steps modulo this, so that a float32 sum is exact."""


@dataclasses.dataclass(frozen=True)
class Phase:
    """What differs between pretraining and episodic training.

    Attributes:
        make_batch: step -> the global batch.
        load: image numbers -> pixels, or embeddings if the backbone is frozen.
        validate: measures the trainer's weights, keeps them if they are the best, and returns
            their accuracy.
    """

    name: str
    steps: int
    trainer: Trainer
    make_batch: Callable[[int], batches.Batch]
    load: Callable[[np.ndarray], np.ndarray]
    validate: Callable[[], float]


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C instead of dying of them; a second Ctrl-C is not deferred."""
    caught: list[int] = []

    def note(number: int, _frame: Any) -> None:
        caught.append(number)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    in_main = threading.current_thread() is threading.main_thread()
    earlier = {n: signal.signal(n, note) for n in (signal.SIGTERM, signal.SIGINT) if in_main}
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)


def compile_step(strategy: tf.distribute.Strategy, trainer: Trainer) -> Callable[..., Any]:
    """Returns step(batch, votes) -> [loss, accuracy, *votes], each summed over the replicas.

    The votes ride along so that all workers agree on when to save and when to stop. With one
    replica there is no all-reduce, so XLA compiles the optimizer's update too.
    """

    def on_replica(batch: Any, votes: tf.Tensor) -> tf.Tensor:
        return tf.concat([trainer.train_step(batch), votes], axis=0)

    def step(batch: Any, votes: tf.Tensor) -> tf.Tensor:
        return strategy.reduce("SUM", strategy.run(on_replica, (batch, votes)), axis=None)

    whole = trainer.xla and strategy.num_replicas_in_sync == 1
    return tf.function(step, autograph=False, jit_compile=whole)


class DivergedError(UserError):
    """Training produced numbers that are not finite."""


def _diverged(phase: Phase, step: int) -> DivergedError:
    return DivergedError(
        f"the loss or the weights became NaN in step {step} of {phase.name}; the last good "
        "checkpoint is kept. Try a lower learning rate, or --precision=float32"
    )


class _Progress:
    """The progress bar, the log lines and the TensorBoard scalars of a phase."""

    def __init__(self, phase: Phase, first_step: int) -> None:
        self._phase = phase
        self._first_step = first_step
        self._started = time.monotonic()
        self._bar = tqdm(None, phase.name, phase.steps, False, initial=first_step, disable=None)
        self._recent: collections.deque[tuple[float, float]] = collections.deque(maxlen=_LOG_EVERY)

    def stepped(self, step: int, loss: float, accuracy: float) -> None:
        self._recent.append((loss, accuracy))
        self._bar.update()
        if step % _LOG_EVERY == 0 or step == self._phase.steps:
            loss, accuracy = np.mean(self._recent, axis=0)
            tf.summary.scalar(f"{self._phase.name}/loss", loss, step)
            tf.summary.scalar(f"{self._phase.name}/accuracy", accuracy, step)
            self._bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)

    def validated(self, step: int, accuracy: float) -> None:
        name, steps = self._phase.name, self._phase.steps
        tf.summary.scalar(f"{name}/validation_accuracy", accuracy, step)
        pace = (time.monotonic() - self._started) / (step - self._first_step)
        left, loss = tqdm.format_interval(pace * (steps - step)), np.mean(self._recent, axis=0)[0]
        _logger.info(
            f"{name}: step {step} of {steps}, loss {loss:.3f}, validation {accuracy:.1%}, "
            f"{left} left"
        )

    def close(self) -> None:
        self._bar.close()


def run_phase(
    phase: Phase,
    state: Checkpoint,
    devices: Devices,
    save: Callable[[], None],
    checkpoint_seconds: float,
) -> None:
    """Trains from `state` to the end of the phase, updating `state` and calling `save`."""
    trainer = phase.trainer
    strategy = devices.strategy
    variables = trainer.state_variables()
    for variable, value in zip(variables, state.variables, strict=False):
        variable.assign(value)
    devices.broadcast(trainer.weights)
    average_statistics = devices.averager([w for w in trainer.weights if "moving_" in w.name])
    take_step = compile_step(strategy, trainer)
    validations = np.linspace(phase.steps, 0, trainer.settings.validations, endpoint=False)
    validate_at = set(validations.round().tolist())
    steps = range(state.step, phase.steps)
    feed = batches.feed(strategy, phase.make_batch, phase.load, trainer.settings.seed, steps)
    progress = _Progress(phase, state.step)
    saved_at = time.monotonic()
    pending: list[tf.Tensor] = []
    with _deferred_signals() as caught, contextlib.closing(feed), contextlib.closing(progress):
        for step, batch in enumerate(feed, start=state.step + 1):
            overdue = time.monotonic() - saved_at >= checkpoint_seconds
            position = step % _POSITIONS
            pending.append(take_step(batch, np.array([bool(caught), overdue, position], "f")))
            if step % devices.steps_per_sync and step not in validate_at:
                continue
            for results in pending:
                loss, accuracy, stop, due, positions = results.numpy().tolist()
                state.step += 1
                if positions != state.step % _POSITIONS * strategy.num_replicas_in_sync:
                    raise UserError("the workers are at different steps; share one --model_dir")
                if not math.isfinite(loss):
                    raise _diverged(phase, state.step)
                progress.stepped(state.step, loss, accuracy)
            pending.clear()
            if state.step in validate_at or due or stop:
                average_statistics()
                state.variables = [variable.numpy() for variable in variables]
                if not all(np.isfinite(value).all() for value in state.variables):
                    raise _diverged(phase, state.step)
                if state.step in validate_at:
                    progress.validated(state.step, phase.validate())
                save()
                saved_at = time.monotonic()
            if stop or (caught and state.step == phase.steps):
                _logger.warning("Stopped and saved. The same command resumes the run.")
                raise SystemExit(128 + (caught[0] if caught else signal.SIGTERM))
