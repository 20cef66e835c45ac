"""The triangle R of Z = Q·R, with the directions that are only rounding left out.

Cholesky's factor of the Gram matrix is R for one pass, but squares the condition number.
Where that would cost digits, blocks of rows are factorised by Householder's QR instead. Both judge
each column by its own scale.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from fastml_kernels.data.rows import Block
from fastml_kernels.linear.centred import Centred
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream

EPS = np.finfo(float).eps
# The scaled Gram matrix's greatest condition number. One more pass then mends what it loses.
MOST_CONDITION = 1e8
# Rows in one QR: a multiple of the columns, since R is factorised again with them.
FEWEST_ROWS, ROWS_PER_COLUMN = 512, 4
# Squares below this have lost digits.
LEAST_SQUARE = 1e-280


class Triangle(NamedTuple):
    """|T − Z·W|² + ridge·|W|² is |targets − R·W[order]|² plus a constant. R is (rank, columns)."""

    R: Floats
    order: Ints
    targets: Floats
    condition: float = 0  # of the Gram matrix, if R came from it

    @property
    def unpermuted(self) -> Floats:
        """R with the columns in their own order."""
        return self.R[:, self.order.argsort()]

    def divided(self, right: Floats, trans: int = 0) -> Floats:
        """Solve with the square part of R, or its transpose."""
        return linalg.solve_triangular(self.R[:, : len(self.R)], right, trans, check_finite=False)

    def dependence(self) -> Floats:
        """Return B, where the columns beyond the rank are the others times B."""
        rank, scales = len(self.R), lengths(self.R)
        shares = self.divided(self.R[:, rank:])
        is_real = abs(shares) * scales[:rank, None] > 1e3 * EPS * len(scales) * scales[rank:]
        return shares * is_real  # rounding here would be blown up by the columns' units


def lengths(matrix: Floats) -> Floats:
    """Return each column's length, even where squares would vanish."""
    peaks = abs(matrix).max(axis=0, initial=0)
    return peaks * np.linalg.norm(matrix / np.where(peaks > 0, peaks, 1), axis=0)


def _noise(rows: Centred, sizes: Floats, precision: float) -> Floats:
    """Return what our rounding and the data's may leave of a column that depends on others."""
    (n_rows, d), raw = rows.source.shape, np.hypot(sizes, rows.weight**0.5 * rows.mean)
    return EPS * (8 + d + n_rows**0.5) * sizes + 2 * precision * raw


def cholesky(matrix: Floats, scales: Floats) -> tuple[Floats, Ints, float]:
    """Return the pivoted factor up to a small pivot, its order, and the scaled condition."""
    scales = np.where(scales > 0, scales, 1)
    scaled = matrix / scales / scales[:, None]
    factor, order, rank, _ = lapack.dpstrf(scaled, 1 / MOST_CONDITION)
    factor = np.triu(factor[:rank])
    inverse = lapack.dpocon(factor[:, :rank], abs(scaled).sum(axis=0).max())[0] if rank else 1.0
    return factor * scales[order - 1], order - 1, 1 / max(inverse, EPS)


def _from_products(rows: Centred, ridge: float, precision: float) -> Triangle | None:
    xx, xy, seconds = rows.products
    if ((seconds + ridge < LEAST_SQUARE) & (rows.offset != 0 if rows.has_mean else True)).any():
        return None
    R, order, condition = cholesky(xx + ridge * np.eye(len(xx)), np.sqrt(seconds + ridge))
    found, rank = Triangle(R, order, xy, condition), len(R)
    noise = _noise(rows, np.sqrt(seconds), precision)[order]
    if condition > MOST_CONDITION or (R.diagonal() <= noise[:rank]).any():
        return None
    if seconds[order[rank:]].any():  # squares cannot tell a small pivot from none, but a pass can
        mix = stream(0).uniform(1, 2, len(xx) - rank) / np.where(noise, noise, 1)[rank:]
        probe = np.append(-found.dependence() @ mix, mix)[order.argsort(), None]
        if ridge or rows.residuals(probe, has_targets=False)[1][0] > mix.size:
            return None
    return found._replace(targets=found.divided(xy[order[:rank]], 1))


class _Stack:
    """Rows of which only the triangle is kept. Stacks add up, as blocks' sums do."""

    def __init__(self, rows: Floats) -> None:
        self.R: Any = np.linalg.qr(rows, "r")

    def __add__(self, other: Any) -> "_Stack":
        return _Stack(np.vstack([self.R, other.R]))


def _stacked(rows: Centred) -> Floats:
    width = len(rows.offset) + rows.Y.shape[1]

    def of_block(block: Block) -> _Stack:
        stack = _Stack(np.empty((0, width)))
        for lines in rows.lines(block, max(FEWEST_ROWS, ROWS_PER_COLUMN * width)):
            stack = _Stack(np.vstack([stack.R, lines]))
        return stack

    return rows.source.total(of_block, 4 * rows.source.shape[0] * width**2).R


def truncated(rows: Centred, lines: Floats, precision: float) -> Triangle:
    """Return the triangle of some lines [Z, T], as far as its pivots stand above the noise."""
    Z, T = np.hsplit(lines, [len(rows.origin)])
    noise = _noise(rows, lengths(Z), precision)
    units = np.ldexp(1.0, np.frexp(noise)[1])  # powers of two, which round nothing
    Q, R, order = linalg.qr(Z / units, mode="economic", pivoting=True, check_finite=False)
    rank = int(np.cumprod(abs(R.diagonal()) > 1).sum())
    return Triangle(R[:rank] * units[order], order, Q[:, :rank].T @ T)


def triangle(rows: Centred, ridge: float = 0, precision: float = EPS) -> Triangle:
    """Return the triangle of Z, over √ridge·I. X's values were rounded to `precision`."""
    if found := _from_products(rows, ridge, 0 if ridge else precision):
        return found
    lines = _stacked(rows)
    penalty = ridge**0.5 * np.eye(len(rows.origin) if ridge else 0, lines.shape[1])
    return truncated(rows, np.vstack([lines, penalty]), 0 if ridge else precision)
