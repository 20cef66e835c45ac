"""Coordinates in the space that a few long rows span.

Under the L2 penalty, the best w lies in that space. An orthonormal basis of it changes neither the
outputs nor the penalty, so n columns do the work of all. Call it inside `single_threaded_blas`.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.data.rows import CACHED_VALUES, ordered_total
from fastml_kernels.linear.quadratic import MOST_COLUMNS
from fastml_kernels.linear.triangle import LEAST_SQUARE, cholesky
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, round_up
from fastml_kernels.runtime.threads import spans, thread_count

# Columns for each row, from which the shorter passes repay the rows' products.
WIDE = 3
# The basis is orthonormal to rounding times the products' condition number.
MOST_CONDITION = 1e6
# Values in one product. More spend less on adding products up; fewer share out more evenly.
PIECE_VALUES = 2**20


class RowSpace(NamedTuple):
    """X − mean is `rows`·Q, where Q = factor⁻ᵀ·(X − mean)[kept]. A point is (w, b)."""

    X: Floats
    mean: Floats
    kept: Ints
    factor: Floats
    rows: Floats

    def _cuts(self) -> list[slice]:
        return spans(len(self.mean), CACHED_VALUES / len(self.X))

    def inward(self, points: Floats) -> Floats:
        """Return the points that give `rows` the outputs that these give X."""
        W = points[:, :-1].T
        outputs = sum((self.X[:, cut] - self.mean[cut]) @ W[cut] for cut in self._cuts())
        V = linalg.solve_triangular(self.factor, np.asarray(outputs)[self.kept], 1)
        return np.column_stack([V.T, points[:, -1] + self.mean @ W])

    def outward(self, points: Floats) -> Floats:
        """Return the points that give X the outputs that these give `rows`."""
        shares = np.zeros((len(points), len(self.X)))
        shares[:, self.kept] = linalg.solve_triangular(self.factor, points[:, :-1].T).T
        W = np.hstack([shares @ (self.X[:, cut] - self.mean[cut]) for cut in self._cuts()])
        return np.column_stack([W, points[:, -1] - W @ self.mean])


def row_space(X: Matrix, has_mean: bool, n_jobs: int | None) -> RowSpace | None:
    """Return the space of dense rows, if they are few, long and clearly independent."""
    n, d = X.shape
    if not (isinstance(X, np.ndarray) and n <= MOST_COLUMNS < d and WIDE * n <= d):
        return None
    mean = X.mean(axis=0, dtype=float) if has_mean else np.zeros(d)

    def products(cut: slice) -> Floats:
        return (part := X[:, cut] - mean[cut]) @ part.T

    cuts = spans(d, -(-d // round_up(1 + X.size // PIECE_VALUES, 2)))
    gram = ordered_total(products, cuts, thread_count(n_jobs, n * n * d))
    if not LEAST_SQUARE < gram.diagonal().min() <= gram.diagonal().max() < np.inf:
        return None
    R, order, condition = cholesky(gram, np.sqrt(gram.diagonal()))
    if condition > MOST_CONDITION or len(R) != n - has_mean:  # centring takes one from the rank
        return None
    return RowSpace(X, mean, order[: len(R)], R[:, : len(R)], R.T[order.argsort()])
