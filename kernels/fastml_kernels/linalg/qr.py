"""The triangular factor R of Z = Q·R, for tall centred rows, truncated at its numerical rank.

Cholesky QR takes R from the Gram matrix in one quick pass, but squares the condition number. Where
that would cost digits, TSQR (tall-skinny QR: Demmel, Grigori, Hoemmen and Langou, 2012) factorises
each block of rows by Householder reflections, and then the stacked factors. Q is never formed. Both
judge each column by its own scale, so the rank does not depend on the columns' units.

Call these functions inside `single_threaded_blas`.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import Block
from fastml_kernels.linalg.cholesky import EPS, MAX_GRAM_CONDITION, MIN_SQUARE, pivoted_cholesky
from fastml_kernels.linalg.scatter import Scatter, scatter_of
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream

# Rows in one Householder QR: at least the first number, and the second for each column. More rows
# spend less on factorising the running R again with them; fewer stay in cache.
MIN_QR_ROWS, QR_ROWS_PER_COLUMN = 512, 4


class QRFactor(NamedTuple):
    """A least-squares problem, reduced to as many rows as its rank.

    |T − Z·coef|² + ridge·|coef|²  =  |targets − R·coef[pivots]|² + a constant
    """

    R: Floats  # (rank, n_features), upper trapezoidal
    pivots: Ints  # the feature in each column of R
    targets: Floats  # Qᵀ·T, (rank, n_targets)
    gram_condition: float = 0  # of the scaled Gram matrix, or 0 if R did not come from it

    @property
    def rank(self) -> int:
        """The number of linearly independent columns."""
        return len(self.R)

    @property
    def unpermuted(self) -> Floats:
        """R with its columns in the features' order."""
        return self.R[:, self.pivots.argsort()]

    def solve(self, b: Floats, transpose: bool = False) -> Floats:
        """Solve with the leading square of R, or with its transpose."""
        square = self.R[:, : self.rank]
        return linalg.solve_triangular(square, b, trans=int(transpose), check_finite=False)

    def dependence(self) -> Floats:
        """Return the B with R[:, rank:] = R[:, :rank]·B, which expresses the dependent columns."""
        rank = self.rank
        norms = column_norms(self.R)
        B = self.solve(self.R[:, rank:])
        # Entries that are only rounding are zeroed, or the columns' units would magnify them.
        is_significant = abs(B) * norms[:rank, None] > 1e3 * EPS * len(norms) * norms[rank:]
        return B * is_significant


def column_norms(matrix: Floats) -> Floats:
    """Return each column's Euclidean norm, even where its squares would underflow."""
    peaks = abs(matrix).max(axis=0, initial=0)
    return peaks * np.linalg.norm(matrix / np.where(peaks > 0, peaks, 1), axis=0)


def _rank_tolerances(rows: CentredRows, norms: Floats, precision: float) -> Floats:
    """Return the largest pivot that rounding, ours and the data's, leaves a dependent column."""
    n_samples, n_features = rows.source.shape
    uncentred_norms = np.hypot(norms, rows.total_weight**0.5 * rows.mean)
    return EPS * (8 + n_features + n_samples**0.5) * norms + 2 * precision * uncentred_norms


def _has_null_space(rows: CentredRows, factor: QRFactor, tolerances: Floats) -> bool:
    """Return whether the columns beyond the rank really depend on the others.

    The Gram matrix cannot tell a small pivot from zero. So one pass multiplies Z by a random vector
    of the supposed null space, whose dependent entries are scaled by their tolerances.
    """
    n_dependent = len(tolerances) - factor.rank
    mix = stream(0).uniform(1, 2, n_dependent) / np.where(tolerances, tolerances, 1)[factor.rank :]
    probe = np.append(-factor.dependence() @ mix, mix)[factor.pivots.argsort(), None]
    return not rows.residual_products(probe, with_targets=False).squared_norms[0] > n_dependent


def cholesky_qr(
    rows: CentredRows, scatter: Scatter, ridge: float, precision: float
) -> QRFactor | None:
    """Return the factor from Zᵀ·Z + ridge·I = RᵀR, or None if that would not be accurate."""
    squares = scatter.second_moments + ridge
    may_have_underflowed = squares < MIN_SQUARE
    if rows.with_mean:  # a column that equals the origin throughout is truly constant
        may_have_underflowed &= rows.offset != 0
    if may_have_underflowed.any():
        return None
    R, pivots, condition = pivoted_cholesky(
        scatter.gram + ridge * np.eye(len(squares)), np.sqrt(squares)
    )
    rank = len(R)
    tolerances = _rank_tolerances(rows, np.sqrt(scatter.second_moments), precision)[pivots]
    if condition > MAX_GRAM_CONDITION or (R.diagonal() <= tolerances[:rank]).any():
        return None
    factor = QRFactor(R=R, pivots=pivots, targets=scatter.cross, gram_condition=condition)
    drops_varying_columns = scatter.second_moments[pivots[rank:]].any()
    if drops_varying_columns and (ridge or not _has_null_space(rows, factor, tolerances)):
        return None
    return factor._replace(targets=factor.solve(scatter.cross[pivots[:rank]], transpose=True))


class _PartialQR:
    """The R factor of some rows. Adding two gives that of all their rows, as a row source needs."""

    def __init__(self, rows: Floats) -> None:
        self.R: Floats = np.linalg.qr(rows, "r")  # type: ignore[assignment]

    def __add__(self, other: "_PartialQR") -> "_PartialQR":
        return _PartialQR(np.vstack([self.R, other.R]))


def tsqr(rows: CentredRows) -> Floats:
    """Return the R factor of [Z, T], without pivoting, from one pass over the blocks."""
    width = len(rows.offset) + rows.Y.shape[1]

    def of_block(block: Block) -> _PartialQR:
        partial = _PartialQR(np.empty((0, width)))
        for chunk in rows.dense_chunks(block, max(MIN_QR_ROWS, QR_ROWS_PER_COLUMN * width)):
            partial = _PartialQR(np.vstack([partial.R, chunk]))
        return partial

    return rows.source.total(of_block, 4 * rows.source.shape[0] * width**2).R


def rank_revealing_qr(rows: CentredRows, augmented: Floats, precision: float) -> QRFactor:
    """Return the factor by QR with column pivoting, up to the first pivot that is only rounding.

    `augmented` is the rows' [Z, T], or any matrix with the same products, such as its R factor.
    """
    Z, T = np.hsplit(augmented, [len(rows.origin)])
    tolerances = _rank_tolerances(rows, column_norms(Z), precision)
    _, exponents = np.frexp(tolerances)
    units = np.ldexp(1.0, exponents)  # dividing by powers of two rounds nothing
    Q, R, pivots = linalg.qr(Z / units, mode="economic", pivoting=True, check_finite=False)
    rank = int(np.logical_and.accumulate(abs(R.diagonal()) > 1).sum())
    return QRFactor(R[:rank] * units[pivots], pivots, Q[:, :rank].T @ T)


def tall_qr(
    rows: CentredRows, ridge: float = 0, precision: float = EPS, scatter: Scatter | None = None
) -> QRFactor:
    """Return the factor of Z stacked on √ridge·I, by Cholesky QR if it is accurate, or else TSQR.

    `precision` is the relative rounding error of X's values. Pass `scatter` if it is at hand.
    """
    if ridge:  # no column of the stacked matrix depends on others, however X was rounded
        precision = 0
    factor = cholesky_qr(rows, scatter or scatter_of(rows), ridge, precision)
    if factor is not None:
        return factor
    augmented = tsqr(rows)
    if ridge:
        penalty_rows = ridge**0.5 * np.eye(len(rows.origin), augmented.shape[1])
        augmented = np.vstack([augmented, penalty_rows])
    return rank_revealing_qr(rows, augmented, precision)
