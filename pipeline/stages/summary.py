"""What `pipeline.run` says at the end."""

import os
import shlex
import shutil
import sys
from typing import Any

from pipeline.stages import statistics
from pipeline.stages.job import Outcome, Status
from pipeline.stages.workspace import REPORT, Version, Workspace
from srn_tf.evaluation import wording
from srn_tf.serving.versions import CURRENT_BANK, CURRENT_MODEL
from tfrecords_tools.common.errors import some
from tfrecords_tools.records import Records

_OPENINGS = {Status.PUSHED: "Pushed", Status.REPUBLISHED: "Republished as"}


def summarise(
    workspace: Workspace, outcome: Outcome, version: Version, records: Records
) -> dict[str, Any]:
    """The outcome as JSON. `version` is the one in service now."""
    classes = statistics.photos_to_enrol(records)
    own = version.cross_validation
    return {
        "status": outcome.status,
        "weights": outcome.verdict,
        "version": version.number,
        "export": str(workspace.serving / str(version.number)),
        "classes": len(version.photos),
        "holdout": version.holdout,
        "cross_validation": own,
        "held_out_accuracy": own["accuracy"] if own else None,
        "unserved_classes": sorted(classes.keys() - version.photos.keys()),
        "records": records.summary(),
        "results": [result for result in version.results if "interval" in result],
        "notes": list(outcome.notes),
    }


def _figure_lines(summary: dict[str, Any]) -> list[str]:
    if holdout := summary["holdout"]:
        lines = [f"On the holdout it is {wording.accuracy_text(holdout)}."]
        if holdout["unknown_photos"]:
            admitted, count = holdout["unknown_admitted"], holdout["unknown_photos"]
            lines.append(f"Of {count:,} photos of other classes, {admitted:.1%} pass as known.")
        return lines
    if own := summary["cross_validation"]:
        return [
            f"It is {wording.accuracy_text(own)}. That figure comes from the enrolled photos, each "
            "held out in turn; later photos will score lower. --holdout_dir measures those."
        ]
    return ["There is no figure for it: that takes --holdout_dir, or two photos of a class."]


def text(workspace: Workspace, records: Records, summary: dict[str, Any]) -> str:
    """The outcome in a few lines: what is served, how accurate it is, and what to type next."""
    root = workspace.root
    dataset = records.manifest.dataset
    opening = _OPENINGS.get(summary["status"], f"{summary['status'].capitalize()}; still serving")
    lines = [
        f"{opening} {summary['export']}, with {summary['classes']} classes enrolled.",
        *_figure_lines(summary),
        f"Records: {records.describe()}.",
        *summary["notes"],
    ]
    # A few easy episodes say little about a user's classifier, so theirs stay in the report.
    if summary["results"] and dataset != "folder":
        label = " (glyphs are a demonstration)" if dataset == "glyphs" else ""
        figures = "; ".join(map(wording.result_text, summary["results"]))
        lines.append(f"In episodes of classes never trained on{label}: {figures}.")
    images = "NEW_PHOTO.jpg" if dataset == "folder" else str(root / "examples")
    flags = [f"--model_dir={root / CURRENT_MODEL}", f"--bank={root / CURRENT_BANK}", images]
    lines += [f"Next: open {root / REPORT}, or classify images:"]
    lines += [f"  {shlex.join([_python(), '-m', 'srn_tf.predict', *flags])}"]
    if dataset == "glyphs":
        lines += ["For your own photos, a folder per class:"]
        lines += [
            f"  {shlex.quote(_python())} -m pipeline.run --source=PHOTOS --output_dir=my_model"
        ]
    return "\n".join(lines)


def _python() -> str:
    """This interpreter, as the user can type it: its environment may not be activated."""
    if shutil.which("python") == sys.executable:
        return "python"
    here = os.getcwd() + os.sep
    return sys.executable.removeprefix(here)


def failure(summary: dict[str, Any]) -> str:
    """Why the exit status must not be zero, or nothing."""
    if summary["status"] is Status.HELD:
        return (
            f"the push is held and version {summary['version']} still serves; if the change is "
            "meant, pass --confirm_class_changes"
        )
    if summary["unserved_classes"] and summary["status"] is not Status.REPUBLISHED:
        return f"version {summary['version']} does not serve {some(summary['unserved_classes'])}"
    return ""
