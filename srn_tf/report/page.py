"""Renders the report as one HTML file that needs no network and runs no script."""

import jinja2

from srn_tf.evaluation import wording
from srn_tf.evaluation.config import REPORT_EPISODES
from srn_tf.models.folder import Model
from srn_tf.report.service import ServedClassifier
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
    service: ServedClassifier | None = None,
) -> None:
    """Writes what is said of the classifier in `service`, then the study of `model` on `split`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(share=wording.share_text, interval=wording.interval_text)
    study = Study(model, baseline, split, cache_dir).sections(ways, episodes) if split else {}
    text = templates.get_template("page.html").render(
        card=model.card, split=split, baseline=baseline, episodes=episodes, service=service, **study
    )
    with outputs.replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
