"""Renders the report as one HTML file that needs no network and runs no script."""

import importlib.resources
from collections.abc import Mapping
from typing import Any

import jinja2

from srn_tf.evaluation.config import REPORT_EPISODES
from srn_tf.models.folder import Model
from srn_tf.report.study import Study
from tfrecords_tools.common import files, outputs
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
    source = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    parts = Study(model, baseline, split, cache_dir).sections(ways, episodes) if split else {}
    text = template.render(
        card=model.card, split=split, baseline=baseline, episodes=episodes, service=service, **parts
    )
    with outputs.replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
