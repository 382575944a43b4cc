"""Renders the report as one HTML file that needs no network and runs no script."""

import importlib.resources
import os
from collections.abc import Mapping
from typing import Any

import jinja2

from srn_tf.analysis.config import REPORT_EPISODES
from srn_tf.analysis.study import Study
from srn_tf.models.folder import Model
from tfrecords_tools import files
from tfrecords_tools.records import Split


def write_report(
    path: files.PathLike,
    model: Model,
    split: Split | None,
    baseline: Model | None = None,
    ways: int = 5,
    episodes: int = REPORT_EPISODES,
    cache_dir: str = "",
    service: Mapping[str, Any] | None = None,
) -> None:
    """Writes the study of `model` on `split`, if there is one, after the pipeline's `service`."""
    parts: dict[str, Any] = {}
    if split:
        study = Study(model, baseline, split, cache_dir)
        parts = {
            "accuracy": study.accuracies(ways, episodes),
            "mistakes": study.mistakes(ways, episodes),
            "stability": study.stability(),
            "maps": study.maps(),
            "basis": study.basis(),
        }
    source = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
    text = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        card=model.card, split=split, baseline=baseline, episodes=episodes, service=service, **parts
    )
    files.make_folder(os.path.dirname(os.path.abspath(path)))
    with files.replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
