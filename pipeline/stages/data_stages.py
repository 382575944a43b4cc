"""The stages that need no TensorFlow. A run with nothing to do ends within them."""

import dataclasses

from pipeline.records.build import build_records
from pipeline.stages import settings, statistics
from pipeline.stages.state import Run
from srn_tf import tables
from srn_tf.training.plan import Plan
from tfrecords_tools.common import files, outputs
from tfrecords_tools.episodes import usable_classes

_FEWEST_CLASSES = {"train": 5, "val": 2}
"""With fewer, a head on a pretrained backbone can be neither trained nor judged."""


def generate_examples(run: Run) -> None:
    """ExampleGen: brings the records up to date."""
    root, source = run.workspace.root, run.settings.source_config()
    run.records = build_records(source, run.workspace.records, run.beam, True, files.absolute(root))
    if not (root / settings.FILE).exists():  # Overrides are remembered once they have worked.
        dataclasses.replace(run.settings, overrides={}).save(root)


def validate_examples(run: Run) -> None:
    """StatisticsGen and ExampleValidator: notes anomalies, and holds a change that looks wrong."""
    run.photos = statistics.photos_to_enrol(run.records)
    run.notes += statistics.anomalies(run.photos)
    if run.served and run.workspace.is_newest(run.served) and run.served.inputs == run.inputs_key:
        run.status = "unchanged"
        return
    reasons = statistics.reasons_to_hold(run.photos, run.served_photos)
    if reasons and not run.confirmed:
        run.status = "held"
        run.notes += [f"Held: {reason}." for reason in reasons]


def plan_training(run: Run) -> None:
    """Decides whether the trainer has anything to do."""
    if run.served and run.served.training == run.training_key:
        run.notes.append("Weights kept: the training data and the recipe are as they were.")
        return
    enough = all(len(usable_classes(run.records[s])) >= n for s, n in _FEWEST_CLASSES.items())
    if not enough and run.config.backbone not in tables.BACKBONES:
        run.verdict = "kept" if run.served else "pretrained"
        run.notes.append(
            "Too few classes to train on (about 8 of two or more photos are needed): "
            + ("the weights are kept." if run.served else "the pretrained backbone serves alone.")
        )
        return
    for earlier in run.workspace.training.glob("*"):
        if earlier.name != run.training_key:
            outputs.remove_tree(earlier)
    run.plan = Plan(run.config, run.records, run.workspace.training / run.training_key)
