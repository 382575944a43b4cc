"""An answer for one image, and the table in which `predict` and `bulk_infer` write answers."""

import dataclasses
from collections.abc import Iterable, Iterator


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The answer for one image.

    Attributes:
        path: the image's path; empty if it was not given as one.
        ranking: (class, probability) of the top classes, best first.
        known: whether the image seems to be of an enrolled class at all.
        error: why the image could not be read. `ranking` is then empty.
    """

    path: str
    ranking: tuple[tuple[str, float], ...] = ()
    known: bool = False
    error: str = ""

    @property
    def class_name(self) -> str:
        """The nearest class, even if the image is not `known`."""
        return self.ranking[0][0] if self.ranking else ""

    @property
    def probability(self) -> float:
        """The probability of the nearest class, given that the image is of some enrolled class."""
        return self.ranking[0][1] if self.ranking else 0.0


def header(top_k: int = 1) -> list[str]:
    """The table's columns."""
    later = (f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("class", "probability"))
    return ["path", "class", "probability", "known", *later]


def rows(predictions: Iterable[Prediction]) -> Iterator[list[str]]:
    """A row for each image that could be read."""
    for prediction in predictions:
        if not prediction.error:
            cells = [cell for name, p in prediction.ranking for cell in (name, f"{p:.6f}")]
            yield [prediction.path, *cells[:2], str(prediction.known).lower(), *cells[2:]]
