"""Compares a model with ProtoNet⁺ on one split: the numbers and pictures of the report."""

import collections
import dataclasses
from typing import Any

import numpy as np

from srn_tf.evaluation import accuracy, evaluation, shifts
from srn_tf.methods.head import Head, squared_distances
from srn_tf.models.folder import Model
from srn_tf.report import figures
from srn_tf.runtimes.embedder import Embedder
from tfrecords_tools.episodes import EpisodeSampler, EpisodeSpec
from tfrecords_tools.records import Split

_SHOTS = (1, 2, 3, 5, 10)
_LISTED, _THUMBNAILS = 6, 6


@dataclasses.dataclass(frozen=True)
class _Entrant:
    head: Head
    embeddings: np.ndarray
    method: accuracy.Method


def _entrant(head: Head, embeddings: np.ndarray) -> _Entrant:
    return _Entrant(head, embeddings, accuracy.head_method(head, embeddings))


class Study:
    """Without a trained `baseline`, ProtoNet⁺ is plain prototypes on the model's own backbone."""

    def __init__(self, model: Model, baseline: Model | None, split: Split, cache_dir: str) -> None:
        self._split, head = split, model.network.head
        evaluation.refuse_overlap(model, split)
        embeddings = Embedder(model.network, cache_dir).embed_split(split)
        self._ours = _entrant(head, embeddings)
        if baseline:
            evaluation.refuse_overlap(baseline, split)
            rival = baseline.network.head
            embeddings = Embedder(baseline.network, cache_dir).embed_split(split)
        else:
            rival = dataclasses.replace(model.network.spec, head="proto").make_head(head.map_shape)
            rival.centre.assign(getattr(head, "centre", rival.centre))
        self._entrants = {"This model": self._ours, "ProtoNet⁺": _entrant(rival, embeddings)}

    def sections(self, ways: int, episodes: int) -> dict[str, Any]:
        """What the page's template shows."""
        return {
            "accuracy": self.accuracies(ways, episodes),
            "mistakes": self.mistakes(ways, episodes),
            "stability": self.stability(),
            "maps": self.maps(),
            "basis": self.basis(),
        }

    def _sampler(self, ways: int, shots: int) -> EpisodeSampler:
        return EpisodeSampler(self._split, EpisodeSpec(ways, shots, 15, ragged=True), seed=0)

    def _strip(self, position: int) -> str:
        return figures.thumbnails(self._split.read(self._split.first_images(_THUMBNAILS, position)))

    def accuracies(self, ways: int, episodes: int) -> dict[str, Any]:
        """Accuracy by shots, and the paired difference on the same episodes."""
        shots = [count for count in _SHOTS if count < max(np.median(self._split.counts), 2)]
        rows = []
        for sampler in (self._sampler(ways, count) for count in shots):
            ours, theirs = (
                accuracy.run_episodes(entrant.method, sampler, episodes).accuracies
                for entrant in self._entrants.values()
            )
            rows.append(list(map(accuracy.mean_and_interval, (ours, theirs, ours - theirs))))
        curves = dict(zip(self._entrants, np.array(rows).swapaxes(0, 1), strict=False))
        return {
            "ways": sampler.spec.ways,
            "rows": list(zip(shots, rows, strict=True)),
            "figure": figures.accuracy_by_shots(shots, curves),
        }

    def mistakes(self, ways: int, episodes: int) -> dict[str, Any]:
        """The weakest classes and the most confused pairs, at one shot."""
        outcomes = accuracy.run_episodes(self._ours.method, self._sampler(ways, 1), episodes)
        names, real = self._split.classes, outcomes.answers >= 0
        truth = np.broadcast_to(outcomes.classes[..., None], real.shape)[real]
        given = np.take_along_axis(outcomes.classes[:, None], outcomes.answers, axis=2)[real]
        asked = np.bincount(truth, minlength=len(names))
        recall = np.bincount(truth, truth == given, len(names)) / np.maximum(asked, 1)
        weakest = [c for c in np.argsort(recall) if asked[c]][:_LISTED]
        wrong = np.sort(np.stack([truth, given], axis=1)[truth != given], axis=1)
        pairs = collections.Counter(map(tuple, wrong.tolist())).most_common(_LISTED)
        return {
            "weakest": [(names[c], recall[c], self._strip(c)) for c in weakest],
            "pairs": [
                ([(names[c], self._strip(c)) for c in pair], count / len(wrong))
                for pair, count in pairs
            ],
        }

    def stability(self) -> dict[str, Any] | None:
        """Meta shift and covariate shift, if enough classes have over five images."""
        if len(shifts.measurable_classes(self._split)) < 2:
            return None
        meta, covariate = {}, {}
        for name, entrant in self._entrants.items():
            meta[name] = shifts.meta_shift(entrant.head, entrant.method, self._split)
            covariate[name] = shifts.covariate_shift(entrant.method, self._split)
        relative = {name: shift.relative for name, shift in meta.items()}
        return {
            "rows": [
                (name, meta[name].distances.mean(), relative[name].mean(), covariate[name].mean())
                for name in self._entrants
            ],
            "figures": [
                figures.histograms("meta shift / distance between classes", relative),
                figures.histograms("Fréchet distance / total variance", covariate),
            ],
        }

    def maps(self) -> dict[str, Any]:
        """t-SNE of up to 50 images of up to 20 classes, with each class's five-shot descriptor."""
        chosen = np.sort(np.random.default_rng(0).permutation(len(self._split.classes))[:20])
        numbers = self._split.first_images(50, chosen)
        labels = np.searchsorted(chosen, self._split.labels[numbers])
        slots = np.arange(shifts.SHOTS)
        mask = slots < self._split.counts[chosen, None]
        support = self._split.starts[chosen, None] + slots * mask
        pictures = {}
        for name, entrant in self._entrants.items():
            descriptors = np.asarray(entrant.head.describe(entrant.embeddings[support], mask))
            codes = np.asarray(entrant.method.query_codes)[numbers]
            pictures[name] = figures.tsne(codes, labels, descriptors[:, :-1])
        names = (self._split.classes[position] for position in chosen)
        return {
            "figures": pictures,
            "legend": list(zip(names, figures.CLASS_COLOURS, strict=False)),
        }

    def basis(self) -> list[str]:
        """A strip of the images nearest to each basis vector, if the head has a basis."""
        head = self._ours.head
        if not hasattr(head, "basis"):
            return []
        distances = squared_distances(head.basis.vectors, head.represent(self._ours.embeddings))
        nearest = np.argsort(distances, axis=1)[:, :_THUMBNAILS]
        return [figures.thumbnails(self._split.read(numbers)) for numbers in nearest]
