"""Finds bursts, video frames and re-saved copies, from their pixels alone.

Two photos are near-copies if their thumbnails are all but equal once brightness and a small
affine motion are taken out: the tangent distance of Simard et al. (1993).
"""

import numpy as np
from PIL import Image

SIDE = 16
"""Of a thumbnail."""

_CANDIDATE_CORRELATION = 0.7
_CANDIDATES = 2
_COPY_CORRELATION = 0.975

_PLACES = np.linspace(-1, 1, SIDE, dtype=np.float32)


def _blur(deviation: float) -> np.ndarray:
    """[SIDE, SIDE] a Gaussian filter along one side."""
    weights = np.exp(-np.square(np.arange(SIDE)[:, None] - np.arange(SIDE)) / (2 * deviation**2))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


_FINE, _COARSE = _blur(0.6), _blur(2.5)


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """uint8 [SIDE, SIDE, 3]: all that is needed of an image to compare it."""
    return np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def _details(thumbnails: np.ndarray) -> np.ndarray:
    """[images, 3 * SIDE²] of unit length, without the shading that different photos often share."""
    planes = np.moveaxis(thumbnails, -1, 1).astype(np.float32)
    details = (_FINE @ planes @ _FINE.T - _COARSE @ planes @ _COARSE.T).reshape(len(planes), -1)
    return np.asarray(details / np.maximum(np.linalg.norm(details, axis=1, keepdims=True), 1))


def _aligned_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """What the correlation of two `_details` would be after the best small affine motion."""
    slopes = np.gradient((first + second).reshape(3, SIDE, SIDE), axis=(1, 2))
    motions = [slope * factor for slope in slopes for factor in (1, _PLACES, _PLACES[:, None])]
    tangents = np.reshape(motions, (len(motions), -1))
    difference = first - second
    overlaps = tangents @ difference
    gram = tangents @ tangents.T + 1e-3 * np.eye(len(tangents))
    return float(1 - (difference @ difference - overlaps @ np.linalg.solve(gram, overlaps)) / 2)


def _original(details: np.ndarray, originals: np.ndarray) -> int:
    """The row of `originals` that an image is a near-copy of, or -1."""
    correlations = originals @ details
    candidates = np.flatnonzero(correlations >= _CANDIDATE_CORRELATION)
    for row in candidates[np.argsort(-correlations[candidates])[:_CANDIDATES]]:
        if _aligned_correlation(details, originals[row]) >= _COPY_CORRELATION:
            return int(row)
    return -1


def originals_among(thumbnails: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[images] the position in `others` of what each is a near-copy of, or -1."""
    if not (len(thumbnails) and len(others)):
        return np.full(len(thumbnails), -1)
    known = _details(others)
    return np.array([_original(details, known) for details in _details(thumbnails)])


def first_of_each(thumbnails: np.ndarray) -> np.ndarray:
    """[images] the position of the earlier image that each is a near-copy of, or else its own.

    A copy of a copy does not count, so a slow pan keeps as many frames as really differ.
    """
    details = _details(thumbnails)
    kept: list[int] = []
    firsts = np.arange(len(details))
    for position, image in enumerate(details):
        row = _original(image, details[: len(kept)])
        if row < 0:
            details[len(kept)] = image
            kept.append(position)
        else:
            firsts[position] = kept[row]
    return firsts
