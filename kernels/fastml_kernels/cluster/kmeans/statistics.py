"""The sufficient statistics of k-means, taken about each cluster's own centre.

Rows join a cluster with their weight and leave it with the negative, so a round costs only as much
as the rows that move. The *flux* is all that has ever been added or taken away. It bounds the
rounding in what is left, and tells when a cluster must be counted afresh.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, SparseRows
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    convert,
    fma,
    lane_sum,
    lanes,
    load_masked,
    prefetch,
    store_masked,
    zeros,
)

# A sum is trusted while its flux is at most this many times larger: it keeps twelve digits.
MOST_FLUX = 1e4
# Scattered rows are asked for this many rows ahead, and this many cache lines of each.
ROWS_AHEAD, LINES_AHEAD = 8, 4


class Members(NamedTuple):
    """Row `rows[i]` joins cluster `labels[i]` with `weights[i]`, or leaves if it is negative."""

    rows: Ints  # int64
    labels: Ints  # int32
    weights: Floats


class Tally(NamedTuple):
    """Sums over the rows of each cluster, whose centre is c."""

    residuals: Floats  # Σ w·(x − c): (k, n_columns)
    weights: Floats  # Σ w
    squares: Floats  # Σ w·|x − c|²
    weight_flux: Floats
    square_flux: Floats

    def worn(self) -> Ints:
        """Return the mask of the clusters whose sums have lost too many digits."""
        return (self.weight_flux / MOST_FLUX > self.weights) | (
            self.square_flux / MOST_FLUX > self.squares
        )

    def steps(self) -> Floats:
        """Return the step from each centre to its cluster's mean, or zeros if it is empty."""
        return self.residuals / np.where(self.weights > 0, self.weights, np.inf)[:, None]

    def shifted(self, steps: Floats) -> "Tally":
        """Return the same rows' sums, about centres that have taken these steps."""
        residuals = self.residuals - self.weights[:, None] * steps
        squares = self.squares - np.einsum("ij,ij->i", steps, self.residuals + residuals)
        return self._replace(residuals=residuals, squares=squares)


def empty_tally(k: int, n_columns: int) -> Tally:
    """Return the sums of no rows."""
    return Tally(np.zeros((k, n_columns)), *np.zeros((4, k)))


@inline
def _look_ahead(X: Floats, rows: Ints, i: int) -> None:
    line, ahead = CACHE_LINE // X.itemsize, rows[min(i + ROWS_AHEAD, len(rows) - 1)]
    for j in range(0, min(X.shape[1], LINES_AHEAD * line), line):
        prefetch(X, (ahead, j))


@kernel
def add_members(X: Floats, members: Members, centres: Floats, tally: Tally) -> None:
    """Add rows of X to the tally."""
    n_columns, width = X.shape[1], lanes(centres)
    for i in range(len(members.rows)):
        _look_ahead(X, members.rows, i)
        row, c, weight = members.rows[i], np.uint32(members.labels[i]), members.weights[i]
        square = zeros(centres, width)
        for j in range(0, n_columns, width):
            left = n_columns - j
            x = convert(load_masked(X, (row, j), width, left), centres)
            residual = x - load_masked(centres, (c, j), width, left)
            square = fma(residual, residual, square)
            so_far = load_masked(tally.residuals, (c, j), width, left)
            store_masked(tally.residuals, (c, j), fma(residual, weight, so_far), left)
        weighted_square = weight * lane_sum(square)
        tally.weights[c] += weight
        tally.squares[c] += weighted_square
        tally.weight_flux[c] += abs(weight)
        tally.square_flux[c] += abs(weighted_square)


@kernel
def add_stored(X: SparseRows, members: Members, centres: Floats, sums: Floats) -> None:
    """Add w·(x − c), and beside it w, for each value that the members store."""
    for i in range(len(members.rows)):
        row, c, weight = members.rows[i], members.labels[i], members.weights[i]
        for place in range(X.starts[row], X.starts[row + 1]):
            j = X.columns[place]
            sums[c, 2 * j] += weight * (X.values[place] - centres[c, j])
            sums[c, 2 * j + 1] += weight


@kernel
def own_squares(X: Floats, rows: Ints, labels: Ints, centres: Floats, squares: Floats) -> None:
    """Write |X[rows[i]] − centres[labels[i]]|² for each i."""
    n_columns, width = X.shape[1], lanes(centres)
    for i in range(len(rows)):
        _look_ahead(X, rows, i)
        square = zeros(centres, width)
        for j in range(0, n_columns, width):
            x = convert(load_masked(X, (rows[i], j), width, n_columns - j), centres)
            residual = x - load_masked(centres, (labels[i], j), width, n_columns - j)
            square = fma(residual, residual, square)
        squares[i] = lane_sum(square)
