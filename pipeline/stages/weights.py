"""Trainer, and Evaluator for the weights: settles which ones will serve."""

import contextlib
import dataclasses

from pipeline.stages import blessing
from pipeline.stages.examples import Examples
from pipeline.stages.job import Job, Verdict
from pipeline.stages.workspace import Version
from srn_tf import registry
from srn_tf.models import presets
from srn_tf.models.folder import Model
from srn_tf.training import meaning
from srn_tf.training.loop import DivergedError
from srn_tf.training.plan import Plan
from srn_tf.training.run import train
from tfrecords_tools.common import outputs
from tfrecords_tools.common.errors import UserError
from tfrecords_tools.episodes import usable_classes

_FEWEST_CLASSES = {"train": 5, "val": 2}
"""With fewer, a head on a pretrained backbone can be neither trained nor judged."""


@dataclasses.dataclass(frozen=True)
class Weights:
    """The model to serve.

    Attributes:
        trained_in: the folder of the run that made it, if that was now.
    """

    model: Model
    verdict: Verdict
    note: str
    trained_in: str = ""


def _served_model(job: Job, served: Version | None) -> Model | None:
    """None also if those weights are damaged: they are then made again."""
    with contextlib.suppress(UserError, OSError):
        return Model.load(job.workspace.weights(served.weights)) if served else None
    return None


def _same_run(job: Job, examples: Examples, served: Version, model: Model) -> bool:
    """Whether the run that is due has been judged already, or made the served weights."""
    differences = meaning.differences(job.config, examples.run_meaning, model.card.run)
    return served.training == examples.training_key or (model.card.is_trained and not differences)


def _plan(job: Job, examples: Examples) -> Plan:
    for earlier in job.workspace.training.glob("*"):
        if earlier.name != examples.training_key:
            outputs.remove_tree(earlier)
    return Plan(job.config, examples.records, job.workspace.training / examples.training_key)


def settle_weights(job: Job, examples: Examples, served: Version | None) -> Weights:
    """Trains if anything that training depends on has changed, and judges the result."""
    records = examples.records
    current = _served_model(job, served)
    if served and current and _same_run(job, examples, served, current):
        note = "Weights kept: the training data and the recipe are as they were."
        return Weights(current, Verdict.KEPT, note)
    from_scratch = job.config.backbone in registry.BACKBONES

    def without_training() -> Model:
        return current or presets.starting_model(job.config.backbone, records.manifest.image_size)

    splits = {"train": records["train"], "val": records.distinct("val")}
    enough = all(len(usable_classes(splits[name])) >= n for name, n in _FEWEST_CLASSES.items())
    if not (enough or from_scratch):
        note = "Too few classes to train on (about 8 of two or more photos are needed): "
        note += "the weights are kept." if current else "the pretrained backbone serves alone."
        return Weights(without_training(), Verdict.KEPT if current else Verdict.PRETRAINED, note)
    plan = _plan(job, examples)
    try:
        candidate = train(plan, job.runtime, job.cache_dir)
    except DivergedError as error:
        if from_scratch and not current:
            raise
        return Weights(without_training(), Verdict.REFUSED, f"New weights refused: {error}.")
    ways = job.config.val_ways
    objection = blessing.objection(candidate, current, splits["val"], ways, job.cache_dir)
    if not objection:
        return Weights(candidate, Verdict.BLESSED, "New weights blessed.", plan.model_dir)
    fallback = "the last good weights" if current else "the backbone alone"
    note = f"New weights refused: {objection}. Enrolled on {fallback} instead."
    plain = from_scratch and not current
    return Weights(
        candidate.with_head(head="proto") if plain else without_training(), Verdict.REFUSED, note
    )
