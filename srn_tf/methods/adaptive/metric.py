"""A metric fitted to one support set: a weight for each block of features, then a whitening.

The whitening is that of Simple CNAPS, Bateni et al. (2020), with one covariance for all classes.
"""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from srn_tf.methods.arrays import Array, namespace, products, squared_norms
from srn_tf.methods.method import Block

_SEPARATION_POWER = 1.25
_SPREAD_POWER = 0.35
_LEAST_SHRINKAGE = 0.002
"""This share of the within-class variance is added in every direction before whitening."""
_ROOMY_WIDTH = 1630
_AMPLE_SEPARATION = 4.0
"""Of the variance between classes to that within them. Beyond it, whitening fades out."""
_FEW_RESIDUALS = 25
_MOST_RESIDUALS = 1536
_MOST_SHOTS = 20
"""A larger class counts for only this many in the statistics, so that it cannot drown the rest."""
_TINY = 1e-6


@dataclasses.dataclass(frozen=True)
class Classes:
    """Weighted rows in classes, and their first and second moments.

    Attributes:
        shots: [classes] the summed weights.
        means: [classes, width].
        residuals: [rows, width] from each row to its class's mean, times the root of its weight.
        freedom: the summed weights of the residuals, less what the means took up.
        mean_noise: the variance of a class mean as a share of a row's, averaged over the classes.
    """

    shots: np.ndarray
    means: np.ndarray
    residuals: np.ndarray
    freedom: float
    mean_noise: float

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Self:
        """From [rows, width] and each row's class and weight. Every class has some weight."""
        from scipy import sparse

        shots = np.bincount(labels, weights).astype(np.float32)
        shares = weights / shots[labels]
        means = sparse.csr_array((shares, (labels, np.arange(len(labels))))) @ rows
        counted = np.minimum(shots, _MOST_SHOTS)
        residuals = rows - means[labels]
        residuals *= np.sqrt(shares * counted[labels])[:, None]
        noise = np.bincount(labels, np.square(shares))
        return cls(shots, means, residuals, float(counted @ (1 - noise)), float(noise.mean()))


def _centre_and_gains(classes: Classes, blocks: Sequence[Block]) -> tuple[np.ndarray, np.ndarray]:
    """Both [width].

    The centre is the mean of the class means, less as much of it as their own spread explains
    (James and Stein's estimate). A block counts more the further it sets classes apart, for its
    spread within them.
    """
    widths = [block.width for block in blocks]
    starts = np.cumsum(widths) - widths
    count = len(classes.means)
    gains = np.array([block.prior for block in blocks], float)
    centre = classes.means.mean(axis=0)
    trust = np.zeros(len(blocks))
    if count > 1:
        of_means = np.add.reduceat(classes.means.var(axis=0, ddof=1), starts)
        trust = 1 - of_means / count / (np.add.reduceat(np.square(centre), starts) + _TINY)
    if count > 1 and classes.freedom > _TINY:
        scatter = np.einsum("nd,nd->d", classes.residuals, classes.residuals)
        within = np.add.reduceat(scatter, starts) / classes.freedom + _TINY
        between = np.maximum(of_means - within * classes.mean_noise, 0.1 * of_means + _TINY)
        gains *= (between / within) ** _SEPARATION_POWER / within**_SPREAD_POWER
    by_value = np.repeat([trust.clip(0), gains / gains.max()], widths, axis=1).astype(np.float32)
    return centre * by_value[0], by_value[1]


def _shrinkage(means: np.ndarray, residuals: np.ndarray, freedom: float) -> float:
    """A narrow code has no directions to spare, so it takes many photos to whiten it.

    Views that hardly move a code say little of how real photos differ, so they whiten less.
    """
    narrowness = (_ROOMY_WIDTH / means.shape[1]) ** 2 * min(1, _FEW_RESIDUALS / max(freedom, 1))
    within = float(squared_norms(residuals).sum()) / max(freedom, _TINY) + _TINY
    separation = float(means.var(axis=0).sum()) / within
    fading = 1 + min(separation / _AMPLE_SEPARATION, 10) ** 4
    return _LEAST_SHRINKAGE * max(1, narrowness) * fading


def _compressed(residuals: np.ndarray) -> np.ndarray:
    """At most `_MOST_RESIDUALS` rows with about the same scatter matrix, by CountSketch."""
    rows = residuals[squared_norms(residuals) > 0]
    if len(rows) <= _MOST_RESIDUALS:
        return rows
    from scipy import linalg

    sketch = linalg.clarkson_woodruff_transform(rows, _MOST_RESIDUALS, rng=0)
    return np.asarray(sketch, np.float32)


def _nuisance(residuals: np.ndarray, shrinkage: float) -> np.ndarray:
    """N [rank, width] with I - NᵀN = (I + RᵀR / λ)⁻¹, for the residuals R.

    By Woodbury's identity that inverse is I - Rᵀ(RRᵀ + λI)⁻¹R, so N = L⁻¹R for the Cholesky
    factor L of RRᵀ + λI.
    """
    from scipy import linalg

    rows = _compressed(residuals)
    if not len(rows):
        return np.zeros((1, residuals.shape[1]), np.float32)
    gram = rows @ rows.T
    gram[np.diag_indices_from(gram)] += shrinkage * np.trace(gram) + _TINY**2
    factor = linalg.cholesky(gram, lower=True, check_finite=False)
    return np.ascontiguousarray(
        linalg.solve_triangular(factor, rows, lower=True, check_finite=False)
    )


@dataclasses.dataclass(frozen=True)
class Metric:
    """The inner product of two codes is xᵀ(I - NᵀN)y, after centring and weighting both.

    Attributes:
        centre: [width].
        gains: [width].
        nuisance: N [rank, width], the directions in which images of one class differ.
    """

    centre: np.ndarray
    gains: np.ndarray
    nuisance: np.ndarray

    @classmethod
    def fit(cls, classes: Classes, blocks: Sequence[Block]) -> Self:
        """A lone class has nothing to be told from, so it is not centred."""
        centre, gains = _centre_and_gains(classes, blocks)
        residuals = classes.residuals * gains
        shrinkage = _shrinkage(classes.means * gains, residuals, classes.freedom)
        return cls(centre, gains, _nuisance(residuals, shrinkage))

    def weighted(self, codes: Array) -> Array:
        """Centres and weights [..., width]."""
        return (codes - self.centre) * self.gains

    def dual(self, weighted: np.ndarray) -> np.ndarray:
        """The vectors whose plain inner products are the metric's with `weighted`."""
        return np.asarray(weighted - (weighted @ self.nuisance.T) @ self.nuisance)

    def lengths(self, weighted: Array) -> Array:
        """Maps [..., width] to [..., 1]."""
        xp = namespace(weighted)
        squares = squared_norms(weighted) - squared_norms(products(weighted, self.nuisance))
        return xp.sqrt(xp.maximum(squares, _TINY**2))[..., None]
