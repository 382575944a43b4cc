"""The stages as a plain list."""

from collections.abc import Callable, Iterator

from pipeline.stages import data_stages
from pipeline.stages.state import Run
from srn_tf.runtimes import startup


def _stages() -> Iterator[Callable[[Run], None]]:
    yield data_stages.generate_examples
    yield data_stages.validate_examples
    yield data_stages.plan_training
    startup.import_tensorflow()
    from pipeline.stages import model_stages

    yield model_stages.train_model
    yield model_stages.evaluate_weights
    yield model_stages.evaluate_classifier
    yield model_stages.push


def run_stages(run: Run) -> None:
    """Runs the stages until one of them settles `run.status`."""
    for stage in _stages():
        stage(run)
        if run.status:
            break
    if run.status != "held" and run.verdict != "refused":
        run.settings.save(run.workspace.root)
