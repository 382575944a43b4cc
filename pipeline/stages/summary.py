"""What `pipeline.run` says at the end."""

import os
import shlex
import shutil
import sys
from typing import Any

from pipeline.stages import workspace
from pipeline.stages.state import Run
from pipeline.stages.workspace import Version
from srn_tf.evaluation.wording import result_text
from tfrecords_tools.common.errors import some


def summarise(run: Run, version: Version) -> dict[str, Any]:
    """The outcome as JSON. `version` is the one in service now."""
    tested = {name: version.photos[name] for name in version.recall}
    right = sum(version.recall[name] * count for name, count in tested.items())
    return {
        "status": run.status,
        "weights": run.verdict,
        "version": version.number,
        "export": str(run.workspace.serving / str(version.number)),
        "classes": len(version.photos),
        "unserved_classes": sorted(run.photos.keys() - version.photos.keys()),
        "records": run.records.summary(),
        "results": version.results,
        "held_out_accuracy": right / sum(tested.values()) if tested else None,
        "notes": run.notes,
    }


def text(run: Run, summary: dict[str, Any]) -> str:
    """The outcome in a few lines: what was made, how accurate it is, and what to type next."""
    root, dataset = run.workspace.root, run.records.manifest.dataset
    opening = {"pushed": "Pushed", "republished": "Republished as"}.get(run.status)
    opening = opening or f"{run.status.capitalize()}; still serving"
    lines = [
        f"Records: {run.records.describe()}.",
        *run.notes,
        f"{opening} {summary['export']}, with {summary['classes']} classes enrolled.",
    ]
    if summary["results"]:
        label = " (glyphs are a demonstration)" if dataset == "glyphs" else ""
        figures = ", ".join(map(result_text, summary["results"]))
        lines.append(f"Accuracy on classes never trained on{label}: {figures}.")
    if summary["held_out_accuracy"] is not None and dataset == "folder":
        accuracy = summary["held_out_accuracy"]
        lines.append(
            f"Photos left out of their own class are {accuracy:.1%} right among all classes."
        )
    images = "NEW_PHOTO.jpg" if dataset == "folder" else str(root / "examples")
    flags = [f"--model_dir={root / 'model'}", f"--bank={root / workspace.BANK}", images]
    lines += [f"Next: open {root / workspace.REPORT}, or classify images:"]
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
    if summary["status"] == "held":
        return (
            f"the push is held and version {summary['version']} still serves; if the change is "
            "meant, pass --confirm_class_changes"
        )
    if summary["unserved_classes"] and summary["status"] != "republished":
        return f"version {summary['version']} does not serve {some(summary['unserved_classes'])}"
    return ""
