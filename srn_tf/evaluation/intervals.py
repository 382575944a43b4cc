"""95% intervals that cover the photos, and where they are a sample the classes, behind a figure."""

import math

import numpy as np

_Z = 1.96


def mean_and_interval(values: np.ndarray) -> tuple[float, float]:
    """The mean of per-episode values, and the half-width of its interval over episodes alone."""
    return float(values.mean()), _Z * float(values.std(ddof=1)) / math.sqrt(len(values))


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Wilson's interval for a share of independent trials. It is never empty, even at 100%."""
    prior = _Z**2 / trials
    centre = (share + prior / 2) / (1 + prior)
    half = _Z * math.sqrt(share * (1 - share) / trials + prior / (4 * trials)) / (1 + prior)
    return max(0.0, centre - half), min(1.0, centre + half)


def over_classes(accuracy: float, recalls: np.ndarray, photos: int) -> tuple[float, float]:
    """Wilson's interval for as many trials as the spread of the classes' `recalls` is worth."""
    variance = float(recalls.var(ddof=1)) / len(recalls)
    trials = accuracy * (1 - accuracy) / variance if variance else photos
    return wilson(accuracy, min(photos, max(trials, len(recalls))))


def clearly_more(wins: int, losses: int) -> bool:
    """The sign test: whether an even match would give so many wins under once in twenty times."""
    trials = wins + losses
    return 20 * sum(math.comb(trials, count) for count in range(losses + 1)) < 2**trials
