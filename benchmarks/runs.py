"""Builds, trains and measures through the commands. Finished steps are reused."""

import json
import pathlib
from typing import Any

import numpy as np

from benchmarks.workers import command
from srn_tf.evaluation import accuracy, shifts
from srn_tf.evaluation.config import EpisodeConfig
from srn_tf.models.folder import Model
from srn_tf.runtimes.embedder import Embedder
from tfrecords_tools.records import Records


def percent(mean: float, interval: float, sign: str = "") -> str:
    """`68.0 ± 0.2`."""
    return f"{100 * mean:{sign}.2f} ± {100 * interval:.2f}"


class Runs:
    """The runs on one data set, under `folder`."""

    def __init__(self, folder: pathlib.Path, split: str, ways: int, *source_flags: str) -> None:
        self._folder, self.config = folder, EpisodeConfig(split=split, ways=(ways,))
        command("pipeline.build_records", *source_flags, f"--output_dir={folder / 'records'}")
        self.records = Records(folder / "records")
        self.split, self._cache = self.records[split], str(folder / "cache")
        self._flags = (f"--records_dir={self.records.folder}", f"--cache_dir={self._cache}")

    def train(self, name: str, recipe: str, *flags: str) -> pathlib.Path:
        """Returns the model folder."""
        model_dir = self._folder / name
        command(
            "srn_tf.train", *self._flags, f"--model_dir={model_dir}", f"--recipe={recipe}", *flags
        )
        return model_dir

    def evaluate(self, model_dir: pathlib.Path, *flags: str) -> list[str]:
        """The one-shot and five-shot figures of `srn_tf.evaluate`."""
        how = (f"--split={self.config.split}", f"--ways={self.config.ways[0]}", "--json", *flags)
        found = json.loads(
            command("srn_tf.evaluate", *self._flags, f"--model_dir={model_dir}", *how)
        )
        return [percent(result["accuracy"], result["ci95"]) for result in found["results"]]

    def embed(self, model: Model) -> np.ndarray:
        """The embeddings of the measured split."""
        return Embedder(model.network, self._cache).embed_split(self.split)

    def per_episode(self, model_dir: pathlib.Path) -> tuple[np.ndarray, float]:
        """Returns (accuracies [shots, episodes], for paired differences; relative meta shift)."""
        model = Model.load(model_dir)
        method = accuracy.head_method(model.network.head, self.embed(model))
        samplers = self.config.samplers(self.split)
        outcomes = [accuracy.run_episodes(method, s, self.config.episodes) for s in samplers]
        shift = shifts.meta_shift(model.network.head, method, self.split).relative.mean()
        return np.array([outcome.accuracies for outcome in outcomes]), float(shift)


def cells(accuracies: np.ndarray, sign: str = "") -> list[Any]:
    """A table cell for each row of [shots, episodes]."""
    return [percent(*accuracy.mean_and_interval(row), sign) for row in accuracies]
