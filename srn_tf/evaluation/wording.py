"""Results in words, the same in every command."""

from collections.abc import Mapping
from typing import Any


def result_text(result: Mapping[str, Any]) -> str:
    """One of `evaluate`'s results: `5-way 1-shot 68.0% ± 0.2`."""
    figure = f"{result['accuracy']:.1%} ± {100 * result['ci95']:.1f}"
    return f"{result['ways']}-way {result['shots']}-shot {figure}"
