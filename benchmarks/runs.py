"""Builds, trains and measures through the commands. Finished steps are reused."""

import json
import pathlib
from typing import Any

import numpy as np

from benchmarks.workers import command
from srn_tf.evaluation import intervals, shifts
from srn_tf.evaluation.config import EpisodeConfig
from srn_tf.methods import episodic
from srn_tf.models.folder import Model
from srn_tf.runtimes.embedder import Embedder
from srn_tf.runtimes.keras_runtime import keras_runtime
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

    def embeddings(self, model_dir: pathlib.Path) -> np.ndarray:
        """Of the measured split."""
        runtime = keras_runtime(Model.load(model_dir).network)
        return Embedder(runtime, self._cache).embed_split(self.split)

    def per_episode(self, model_dir: pathlib.Path) -> tuple[np.ndarray, float]:
        """Returns (accuracies [shots, episodes], for paired differences; relative meta shift)."""
        network = Model.load(model_dir).network
        codes = episodic.encode_all(network.head, self.embeddings(model_dir))
        accuracies = [
            episodic.run_episodes(network.head, codes, sampler, self.config.episodes).accuracies
            for sampler in self.config.samplers(self.split)
        ]
        shift = shifts.meta_shift(network.head, codes.support, self.split)
        return np.array(accuracies), float(shift.relative.mean())


def cells(accuracies: np.ndarray, sign: str = "") -> list[Any]:
    """A table cell for each row of [shots, episodes]."""
    return [percent(*intervals.mean_and_interval(row), sign) for row in accuracies]
