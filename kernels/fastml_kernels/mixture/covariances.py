"""The four types of covariance, and how each is estimated and kept positive definite."""

from contextlib import suppress
from typing import Any

import numpy as np

from fastml_kernels.data.rows import RowSource
from fastml_kernels.mixture.gaussians import (
    Gaussians,
    Scatter,
    diagonals,
    inverse_roots,
    upper_root,
)
from fastml_kernels.mixture.passes import tally
from fastml_kernels.runtime.arrays import Floats, Scratch
from fastml_kernels.runtime.capacity import require_memory

TYPES = ("full", "tied", "diag", "spherical")
# A column of less variance than this has an automatic amount shrunk in proportion.
USUAL_VARIANCE = 0.1
# What scikit-learn adds to each variance.
USUAL_REG_COVAR = 1e-6
# The rows whose spacing is measured, and the roundings within which two values count as one.
SPACING_ROWS, SAME_VALUE = 2**10, 16
# At least this share of each column's variance is left unexplained by the others.
LEAST_SHARE = 2.0**-40


def shape_of(kind: str, k: int, d: int) -> tuple[int, ...]:
    """Return the shape in which users see a type."""
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[kind]


def n_free(kind: str, k: int, d: int) -> int:
    """Return the number of free parameters of a type."""
    triangle = d * (d + 1) // 2
    return {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}[kind]


def require_room(kind: str, k: int, d: int) -> None:
    """Refuse covariances that cannot fit in memory, with the copies that a fit makes."""
    size = int(k) * d * (d if kind in ("full", "tied") else 1)
    require_memory(96 * size, f"Fitting {k:,} {kind!r} Gaussians of {d:,} columns")


def expanded(given: Floats, kind: str, k: int, d: int) -> Floats:
    """Return a type's own shape as (k, d, d) or (k, d)."""
    if kind in ("full", "tied"):
        return np.array(np.broadcast_to(given, (k, d, d)), float)
    return np.array(np.broadcast_to(np.reshape(given, (k, -1)), (k, d)), float)


def compact(covariances: Floats, kind: str) -> Floats:
    """Undo `expanded`."""
    own = {"tied": covariances[0], "spherical": covariances[:, 0]}.get(kind, covariances)
    return own.copy()


def column_moments(source: RowSource) -> tuple[Floats, Floats]:
    """Return the mean and the variance of each column's values that are not NaN."""
    d = source.shape[1]

    def sweep(gaussian: Gaussians) -> tuple[None, Any]:
        return None, tally(source, gaussian, lambda _, X: (np.ones((1, len(X))), 0.0), Scratch())[1]

    origin = np.nan_to_num(source.take(np.arange(1)).astype(float))
    _, (_, means, squares) = Gaussians(origin, np.ones((1, d))).measure(sweep, 0)
    if not np.isnan(means).any():
        return means[0], squares[0] / source.shape[0]

    def total(term: Any) -> Floats:
        return source.total(lambda block: np.nansum(term(block.X), 0, float), 8 * source.size)

    counts = np.maximum(1, total(lambda X: X == X))
    centre = total(lambda X: X) / counts
    centre += total(lambda X: X - centre) / counts
    return centre, total(lambda X: (X - centre) ** 2) / counts


def local_variances(source: RowSource, variances: Floats) -> Floats:
    """Return the columns' variances, or less where outliers or empty space make up most of them.

    The length that a sample occupies is the number of spacings between its distinct values, times
    their median. For one Gaussian that is about 2.5σ, so its variance stands.
    """
    n_rows = source.shape[0]
    rows = np.linspace(0, n_rows - 1, min(n_rows, SPACING_ROWS)).astype(int)
    sample = np.sort(source.take(rows).T.astype(float), axis=1)
    spacings = np.diff(sample, axis=1)
    is_apart = spacings > SAME_VALUE * np.finfo(float).eps * abs(sample[:, 1:])
    counts = is_apart.sum(axis=1)
    if not counts.any():
        return variances
    spacings = np.sort(np.where(is_apart, spacings, np.inf), axis=1)
    lengths = spacings[np.arange(len(counts)), counts // 2] * np.maximum(1, counts)
    return np.minimum(variances, np.minimum(lengths, 2 * np.sqrt(variances)) ** 2)


def automatic(amount: float, variances: Floats) -> Floats:
    """Return the amount for each column, or less where that would swamp it."""
    usable = variances[variances > 0]
    constant = usable.min() if len(usable) else USUAL_VARIANCE
    return amount * np.minimum(1, np.where(variances > 0, variances, constant) / USUAL_VARIANCE)


def regulariser(reg_covar: Any, source: RowSource) -> Any:
    """Return what is added to the columns' variances: a number, or the "auto" amounts."""
    if reg_covar != "auto":
        return float(reg_covar)
    return automatic(USUAL_REG_COVAR, local_variances(source, column_moments(source)[1]))


def pooled(squares: Floats, counts: Floats, kind: str, earlier: Floats) -> Floats:
    """Return squares over counts, shared as the type says. With no count, keep the earlier."""
    if kind == "tied":
        squares = np.broadcast_to(squares.sum(axis=0), squares.shape)
        counts = 0 * counts + counts.sum()
    elif kind == "spherical":
        squares = np.broadcast_to(squares.mean(axis=1, keepdims=True), squares.shape)
    return np.where(counts > 0, squares.T / np.where(counts > 0, counts, 1), earlier.T).T.copy()


def _are_apart(pivots: Floats, variances: Floats) -> bool:
    return bool((pivots**2 >= LEAST_SHARE / 2 * variances).all())


def definite(covariances: Floats) -> Floats:
    """Raise positive diagonals a little, in place, where the matrices are all but singular."""
    for matrix in covariances if covariances.ndim == 3 else ():
        variances, share = matrix.diagonal().copy(), LEAST_SHARE
        while share < len(matrix):
            with suppress(np.linalg.LinAlgError):
                if _are_apart(upper_root(matrix).diagonal(), variances):
                    break
            np.fill_diagonal(matrix, variances * (1 + share))
            share *= 4
    return covariances


def most_likely(found: Scatter, kind: str, extra: Any, earlier: Floats) -> Gaussians:
    """Return the Gaussians of a scatter, with `extra` added to each column's variance."""
    squares = found.squares.copy()
    diagonals(squares)[:] += found.counts[:, None] * extra
    covariances = pooled(squares, found.counts, kind, earlier)
    with suppress(np.linalg.LinAlgError):  # most matrices need only this one factorisation
        factors = inverse_roots(covariances)
        if _are_apart(1 / diagonals(factors), diagonals(covariances)):
            return Gaussians(found.means, covariances, factors=factors)
    try:
        return Gaussians(found.means, definite(covariances) if np.all(extra) else covariances)
    except np.linalg.LinAlgError:
        raise ValueError(
            "Fitting the mixture model failed because some components have ill-defined empirical "
            "covariance (for instance caused by singleton or collapsed samples). Try to decrease "
            "the number of components, increase reg_covar, or scale the input data."
        ) from None
