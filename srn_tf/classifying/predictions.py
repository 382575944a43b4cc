"""An answer for one image, and the table in which `predict` and `bulk_infer` write answers."""

import dataclasses
from collections.abc import Iterable, Iterator

from srn_tf.classifying.neighbours import NEAREST


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The answer for one image.

    Attributes:
        path: the image's path; empty if it was not given as one.
        ranking: (class, probability) of the top classes, best first.
        known: whether the image seems to be of an enrolled class at all.
        error: why the image could not be read. `ranking` is then empty.
        nearest: if asked for, the paths of the nearest enrolled photos of the top class.
    """

    path: str
    ranking: tuple[tuple[str, float], ...] = ()
    known: bool = False
    error: str = ""
    nearest: tuple[str, ...] = ()

    @property
    def class_name(self) -> str:
        """The nearest class, even if the image is not `known`."""
        return self.ranking[0][0] if self.ranking else ""

    @property
    def probability(self) -> float:
        """The probability of the nearest class, given that the image is of some enrolled class."""
        return self.ranking[0][1] if self.ranking else 0.0


def header(top_k: int = 1, explain: bool = False) -> list[str]:
    """The table's columns."""
    later = (f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("class", "probability"))
    nearest = ["nearest", *(f"nearest_{rank}" for rank in range(2, NEAREST + 1))]
    return ["path", "class", "probability", "known", *later, *(nearest if explain else ())]


def rows(predictions: Iterable[Prediction], explain: bool = False) -> Iterator[list[str]]:
    """A row for each image that could be read."""
    for prediction in predictions:
        if not prediction.error:
            cells = [cell for name, p in prediction.ranking for cell in (name, f"{p:.6f}")]
            if explain:
                cells += [*prediction.nearest, *[""] * NEAREST][:NEAREST]
            yield [prediction.path, *cells[:2], str(prediction.known).lower(), *cells[2:]]
