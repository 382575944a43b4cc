"""The stages in order. Each returns a value; those that need TensorFlow come last."""

from pipeline.stages import statistics
from pipeline.stages.examples import Examples
from pipeline.stages.job import Job, Outcome, Status
from pipeline.stages.workspace import Version
from srn_tf.runtimes import startup


def _model_stages(job: Job, examples: Examples, served: Version | None) -> Outcome:
    startup.import_tensorflow()
    from pipeline.stages import assessment, enrolment, pushing, weights

    settled = weights.settle_weights(job, examples, served)
    enrolled = enrolment.enrol(job, examples, settled.model)
    assessed = assessment.assess(job, examples, enrolled, served)
    notes = [*examples.notes, settled.note, *enrolled.notes, *assessed.notes]
    if assessed.objection and not job.confirmed:
        return Outcome(Status.HELD, settled.verdict, [*notes, f"Held: {assessed.objection}."])
    pushed = pushing.push(job, examples, settled, enrolled, assessed, served, notes)
    return Outcome(Status.PUSHED if pushed else Status.UNCHANGED, settled.verdict, notes)


def run_stages(job: Job, examples: Examples) -> Outcome:
    """A run with nothing to do, or with a change that looks wrong, ends before any training."""
    workspace = job.workspace
    served = workspace.served()
    if served and served.inputs == examples.inputs_key and workspace.is_sound(served):
        return Outcome(Status.UNCHANGED, notes=examples.notes)
    reasons = statistics.reasons_to_hold(examples.photos, workspace.photos_of(served))
    if reasons and not job.confirmed:
        return Outcome(Status.HELD, notes=[*examples.notes, *(f"Held: {r}." for r in reasons)])
    return _model_stages(job, examples, served)
