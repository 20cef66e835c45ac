"""Gaussian components: they weigh rows, and absorb them in given shares.

Here covariances are (k, d) variances or (k, d, d) matrices. `covariances.py` maps the four types
to those. Call all of this inside `single_threaded_blas`.
"""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.mixture.densities import weigh_diagonal, weigh_full
from fastml_kernels.mixture.moments import CHUNK, Moments, add_diagonal, add_full
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, frozen, round_up
from fastml_kernels.runtime.simd import STRIP_BYTES, TILE_ROWS

STRIP = STRIP_BYTES // 8
LOG_ROOT_2_PI = math.log(2 * math.pi) / 2
# If a mean's squared move is more variances than this, sums about the old one are too coarse.
MOST_CANCELLED = 2.0**16


class Scatter(NamedTuple):
    """Each component's total share, weighted mean, and sum of squares or products about that."""

    counts: Floats
    means: Floats
    squares: Floats


def diagonals(squares: Floats) -> Floats:
    """Return the (k, d) variances of either form, as a view that may be written to."""
    return squares if squares.ndim == 2 else np.einsum("kjj->kj", squares)


def products(vectors: Floats, is_full: bool) -> Floats:
    """Return each vector's outer product, or only its squares."""
    return vectors[:, :, None] * vectors[:, None] if is_full else vectors**2


def upper_root(matrix: Floats) -> Floats:
    """Return U, with Uᵀ·U = Σ. SciPy's `cholesky` takes 4 times as long on 16 columns."""
    root, failed = linalg.lapack.dpotrf(matrix.T)  # Σᵀ is already in LAPACK's order
    if failed:
        raise np.linalg.LinAlgError("A covariance is not positive definite.")
    return root


def inverse_roots(covariances: Floats) -> Floats:
    """Return lower triangular W with W·Σ·Wᵀ = 1, or 1/σ. Raise LinAlgError if there is none."""
    if not (diagonals(covariances) > 0).all():
        raise np.linalg.LinAlgError("A variance is not positive.")
    if covariances.ndim == 2:
        return 1 / np.sqrt(covariances)
    inverses = np.empty(covariances.shape)
    for matrix, inverse in zip(covariances, inverses, strict=True):
        inverse.T[:] = linalg.lapack.dtrtri(upper_root(matrix), overwrite_c=True)[0]
    return inverses


def _strips(lines: Floats) -> Floats:
    wide = np.zeros((*lines.shape[:-1], round_up(lines.shape[-1], STRIP)))
    wide[..., : lines.shape[-1]] = lines
    return frozen(wide)


class Gaussians:
    """With `has_gaps`, NaN is a value that was not observed. `factors` are the `inverse_roots`."""

    def __init__(
        self, means: Floats, covariances: Floats, has_gaps: bool = False, factors: Any = None
    ) -> None:
        self.means, self.covariances, self.has_gaps = frozen(means, float), covariances, has_gaps
        self.factors = inverse_roots(covariances) if factors is None else factors
        (self.n_components, d), self.is_full = means.shape, covariances.ndim == 3
        self.row_cost = self.n_components * (32 + d * (d if self.is_full else 4))
        self._anchors = _strips(means)
        heights = np.log(diagonals(self.factors)) - LOG_ROOT_2_PI
        if self.is_full:
            self._heights = frozen(heights.sum(axis=1))
            self._factors = frozen(np.pad(self.factors, ((0, 0), (0, -d % TILE_ROWS), (0, 0))))
        else:
            self._heights = frozen(np.column_stack([heights, heights.sum(axis=1)]))
            self._factors = frozen(self.factors)
            self._gaps = frozen(np.dstack([means, covariances])[..., : 2 * has_gaps], float)

    def _patterns(self, X: Floats) -> Iterator[tuple[Ints, Ints, "Gaussians"]]:
        """Yield rows that have the same columns, those columns, and their marginal Gaussians."""
        patterns, which = np.unique(np.packbits(X == X, axis=1), axis=0, return_inverse=True)
        groups = np.split(which.argsort(kind="stable"), np.bincount(which).cumsum()[:-1])
        for pattern, rows in zip(patterns, groups, strict=True):
            if len(seen := np.flatnonzero(np.unpackbits(pattern))):
                part = Gaussians(self.means[:, seen], self.covariances[:, seen][:, :, seen])
                yield rows, seen, part

    def weigh(self, X: Floats, scratch: Scratch) -> Floats:
        """Return the log-densities as (components, rows padded to strips), in the scratch space."""
        X, table = frozen(X, float), scratch("table", self.n_components, round_up(len(X), STRIP))
        room = scratch("columns", 2, round_up(X.shape[1], STRIP), STRIP)
        if not self.is_full:
            weigh_diagonal(
                X, self.means, self._factors, self._heights, self.has_gaps, table, room[0]
            )
        elif self.has_gaps:
            table[:] = 0
            for rows, seen, part in self._patterns(X):
                table[:, rows] = part.weigh(X[rows][:, seen], Scratch())[:, : len(rows)]
        else:
            weigh_full(X, self.means, self._factors, self._heights, table, room)
        return table

    def new_sums(self) -> Moments:
        """Return the sums of no rows."""
        k, width = self._anchors.shape
        seconds = np.zeros((k, width, width) if self.is_full else (k, width))
        return Moments(np.zeros(k), np.zeros((k, width)), seconds)

    def absorb(self, X: Floats, shares: Floats, sums: Moments, scratch: Scratch) -> None:
        """Add rows to the sums. `shares` is (components, rows), padded or not."""
        if self.is_full and self.has_gaps:
            return self._absorb_by_pattern(X, shares, sums, scratch)
        data = frozen(X, float), frozen(shares), self._anchors
        if not self.is_full:
            room = scratch("centred", self._anchors.shape[1] + 1, CHUNK + STRIP)
            return add_diagonal(*data, self._gaps, sums, room)
        lists = np.empty(CHUNK + 1, int), np.empty(CHUNK + 1)
        room = scratch("centred", 2, self._anchors.shape[1] // STRIP, CHUNK, STRIP)
        return add_full(*data, sums, *lists, room)

    def _absorb_by_pattern(self, X: Floats, shares: Floats, sums: Moments, room: Scratch) -> None:
        """Unseen columns are a linear function of the seen ones, plus noise."""
        d = X.shape[1]
        for rows, seen, part in self._patterns(X):
            own, across = part.new_sums(), self.covariances[:, :, seen]
            part.absorb(X[rows][:, seen], shares.take(rows, axis=1), own, room)
            counts, means, squares = part.scatter(own)
            lift = across @ part.factors.mT @ part.factors
            noise = self.covariances - lift @ across.mT
            lift[:, seen], noise[:, seen], noise[:, :, seen] = np.eye(len(seen)), 0, 0
            moved = (lift @ (means - part.means)[..., None])[..., 0]
            moved += self.means - self._anchors[:, :d]
            sums.counts[:] += counts
            sums.firsts[:, :d] += counts[:, None] * moved
            sums.seconds[:, :d, :d] += lift @ squares @ lift.mT
            sums.seconds[:, :d, :d] += counts[:, None, None] * (noise + products(moved, True))

    def scatter(self, sums: Moments) -> Scatter:
        """Return what the sums say. A component with no share of any row keeps its mean."""
        d = self.means.shape[1]
        moved = sums.firsts[:, :d] / np.where(sums.counts > 0, sums.counts, 1)[:, None]
        seconds = sums.seconds[:, :d]
        if self.is_full:
            seconds = np.triu(seconds[:, :, :d]) + np.triu(seconds[:, :, :d], 1).mT
        squares = seconds - (sums.counts * products(moved, self.is_full).T).T
        diagonals(squares)[:] = np.maximum(0, diagonals(squares))
        return Scatter(sums.counts, self._anchors[:, :d] + moved, squares)

    def measure(
        self, sweep: Callable[["Gaussians"], tuple[Any, Moments]], floor: Any
    ) -> tuple[Any, Scatter]:
        """Return a pass's result and its scatter, exact beside variances as small as `floor`.

        After a long move, the pass is run again with its sums taken about the new means.
        """
        result, sums = sweep(self)
        found = self.scatter(sums)
        spread = diagonals(found.squares) / np.maximum(found.counts, 1e-300)[:, None] + floor
        if not ((found.means - self.means) ** 2 / MOST_CANCELLED > spread).any():
            return result, found
        moved = copy.copy(self)
        moved._anchors = _strips(found.means)
        return result, moved.scatter(sweep(moved)[1])

    def draw(self, labels: Ints, random: Any) -> Floats:
        """Return a random row from each of these components."""
        rows = random.standard_normal((len(labels), self.means.shape[1]))
        if not self.is_full:
            return self.means[labels] + rows / self.factors[labels]
        for k, factor in enumerate(self.factors):
            rows[labels == k] = linalg.solve_triangular(factor, rows[labels == k].T, lower=True).T
        return self.means[labels] + rows
