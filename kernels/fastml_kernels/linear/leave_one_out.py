"""Ridge regression's leave-one-out residuals, under many ridges, without a fit for each row.

With the hat matrix H, which maps the weighted targets T to their fitted values, row i's residual
under the fit to all the other rows is

    ((I − H)·T)ᵢ / (I − H)ᵢᵢ

Tall rows get H from the features' Gram matrix, and wide rows from their own. Either way it is
A = RᵀR that is factorised, where A is that matrix plus the least of a group of ridges: unlike an
eigendecomposition, a triangular factor is accurate in any units. For a ridge larger by δ,

    (A + δ·I)⁻¹ = B·diag(1 / (1 + δ·μ))·Bᵀ,      where R⁻ᵀ·R⁻¹ = V·diag(μ)·Vᵀ and B = R⁻¹·V

Call it inside `single_threaded_blas`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from fastml_kernels.data.centring import CHUNK_VALUES, MIN_CHUNK_ROWS, CentredRows, shifted_chunks
from fastml_kernels.data.rows import ArrayRows, Block, all_weights
from fastml_kernels.linalg.cholesky import EPS, MAX_GRAM_CONDITION, upper_cholesky
from fastml_kernels.linalg.gram import row_gram
from fastml_kernels.linalg.qr import MIN_QR_ROWS, tall_qr
from fastml_kernels.linalg.scatter import scatter_of
from fastml_kernels.linear.least_squares import (
    REFINEMENT_CONDITION,
    LeastSquaresOptions,
    dense_copy,
    least_squares,
    ridge_path,
)
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense, shifted
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import check_interrupt, spans

# The ridges that share a factor are within this ratio, which is what μ's rounding is magnified by.
MAX_RIDGE_RATIO = 1e8
# An eigendecomposition takes as long as factorising and inverting so many times.
EIGEN_COST = 8
# The residuals that are held at once. More take fewer passes.
MAX_RESIDUALS = 2**23
# A row is left out by a fit of its own if (I − H)ᵢᵢ is less than so many times its rounding error.
MIN_DENOMINATOR = 1e4
# Beyond this condition number, the largest features stay out of the rows' Gram matrix.
MAX_WIDE_CONDITION = 1e11
# The (n_samples, n_samples) matrices that wide rows need at once.
N_WIDE_MATRICES = 6
# A product of two sparse values takes as long as so many of dense ones.
SPARSE_PRODUCT_COST = 200


class _Quotients(NamedTuple):
    """The residuals under some of the ridges, by the formula above."""

    positions: Ints  # of the ridges
    residuals: Floats  # (n_ridges, n_samples, n_targets)
    is_doubtful: Ints  # (n_ridges, n_samples): whether the denominator is mostly rounding


def _groups(ridges: Floats) -> Iterator[Ints]:
    """Yield the positions of rising ridges that can share a factor."""
    order = np.argsort(ridges, kind="stable")
    while len(order):
        count = np.count_nonzero(ridges[order] / MAX_RIDGE_RATIO <= ridges[order[0]])
        yield order[:count]
        order = order[count:]


def _diagonalised(R: Floats, ridges: Floats, right: Floats) -> tuple[Floats, Floats, Floats]:
    """Return B, Vᵀ·right, and a row of 1 / (1 + δ·μ) for each ridge. R is the first's factor."""
    inverse, _ = lapack.dtrtri(R)
    if len(ridges) == 1:
        return inverse, right, np.ones((1, len(R)))
    eigenvalues, V = np.linalg.eigh(inverse.T @ inverse)
    shrinkages = 1 / (1 + np.outer(ridges - ridges[0], np.maximum(eigenvalues, 0)))
    return inverse @ V, V.T @ right, shrinkages


def _residuals_of(X: Matrix, Y: Floats, rows: CentredRows, coef: Floats) -> Floats:
    """Return Y less the outputs for X of a fit to some centred rows."""
    return Y - rows.y_mean - (shifted(X, rows.origin) @ coef - rows.offset @ coef)


class LeaveOneOut(ABC):
    """The ridge regressions of some rows, which are those of the matrix X."""

    def __init__(self, X: Matrix, rows: CentredRows) -> None:
        self._X, self._rows = X, rows

    @abstractmethod
    def _quotients(self, ridges: Floats) -> Iterator[_Quotients]:
        """Yield the residuals under all the ridges, a few at a time."""

    @abstractmethod
    def coef(self, ridge: float) -> Floats:
        """Return the (n_features, n_targets) coefficients of the fit to all the rows."""

    def _by_refitting(self, row: int, ridges: Floats) -> Floats:
        """Return a row's residuals, (n_ridges, n_targets), from fits to the other rows."""
        rows, weights = self._rows, all_weights(self._rows.source).copy()
        weights[row] = 0
        if not weights.any():
            return np.full((len(ridges), rows.Y.shape[1]), np.nan)
        source = ArrayRows(self._X, weights, rows.n_jobs)
        others = CentredRows(source, rows.Y, rows.with_mean, n_jobs=rows.n_jobs)
        fits = ridge_path(others, LeastSquaresOptions(), ridges.tolist())
        x, y = self._X[[row]], rows.Y[[row]]
        return np.vstack([_residuals_of(x, y, others, fit.coef) for fit in fits])

    def residuals(self, ridges: Floats) -> Iterator[tuple[int, Floats]]:
        """Yield each ridge's position, and its unweighted (n_samples, n_targets) residuals.

        The ridges must be above zero. They come in any order.
        """
        for positions, residuals, is_doubtful in self._quotients(ridges):
            for row in np.flatnonzero(is_doubtful.any(axis=0)).tolist():
                doubtful = np.flatnonzero(is_doubtful[:, row])
                residuals[doubtful, row] = self._by_refitting(row, ridges[positions[doubtful]])
            yield from zip(positions.tolist(), residuals, strict=True)


class _TallLeaveOneOut(LeaveOneOut):
    """H = Z·(Zᵀ·Z + ridge·I)⁻¹·Zᵀ, plus the intercept's part."""

    def __init__(self, X: Matrix, rows: CentredRows) -> None:
        super().__init__(X, rows)
        self._scatter = scatter_of(rows)

    def coef(self, ridge: float) -> Floats:
        return least_squares(self._rows, LeastSquaresOptions(ridge), self._scatter).coef

    def _pass(self, basis: Floats, projected: Floats, shrinkages: Floats) -> tuple[Floats, Floats]:
        """Return the residuals and (I − H)ᵢᵢ, given B, Bᵀ·Zᵀ·T and the ridges' shrinkages."""
        rows = self._rows
        n_samples, n_targets = rows.Y.shape
        n_ridges, rank = shrinkages.shape
        residuals = np.empty((n_ridges, n_targets, n_samples))
        denominators = np.empty((n_ridges, n_samples))
        coef_in_basis = (shrinkages[:, None] * projected.T).reshape(-1, rank)
        mean_coordinates = rows.offset @ basis
        intercept_leverage = rows.with_mean / rows.total_weight
        chunk_rows = max(4 * MIN_CHUNK_ROWS, CHUNK_VALUES / (rank + n_ridges * n_targets))

        def fill(block: Block) -> None:
            targets = rows.targets(block)
            for span, chunk in shifted_chunks(block, rows.origin, chunk_rows):
                own = slice(block.start + span.start, block.start + span.stop)
                coordinates = chunk @ basis
                coordinates -= mean_coordinates
                fitted = (coef_in_basis @ coordinates.T).reshape(n_ridges, n_targets, -1)
                leverages = shrinkages @ np.square(coordinates, out=coordinates).T
                leverages += intercept_leverage
                leverages *= block.sample_weight[span]
                np.subtract(1, leverages, out=denominators[:, own])
                errors = np.subtract(targets[span].T, fitted, out=fitted)
                np.divide(errors, denominators[:, None, own], out=residuals[:, :, own])

        with np.errstate(all="ignore"):
            rows.source.map(fill, rank * (rows.source.size + residuals.size))
        return residuals.transpose(0, 2, 1), denominators

    def _quotients(self, ridges: Floats) -> Iterator[_Quotients]:
        for group in _groups(ridges):
            factor = tall_qr(self._rows, ridges[group[0]], scatter=self._scatter)
            square = factor.R[:, : factor.rank]
            reduced, projected, shrinkages = _diagonalised(square, ridges[group], factor.targets)
            basis = np.zeros((len(factor.pivots), factor.rank))
            basis[factor.pivots[: factor.rank]] = reduced
            least = MIN_DENOMINATOR * EPS * max(factor.gram_condition, len(basis))
            for span in spans(len(group), MAX_RESIDUALS / self._rows.Y.size):
                residuals, denominators = self._pass(basis, projected, shrinkages[span])
                yield _Quotients(group[span], residuals, ~(denominators > least))


class _WideLeaveOneOut(LeaveOneOut):
    """I − H = ridge·(Z·Zᵀ + ridge·I)⁻¹, less the intercept's part.

    It keeps a copy of the rows that have weight, as Z = A − √sample_weight·meansᵀ. Centring makes
    √sample_weight a null vector of Z·Zᵀ. That eigenvalue is raised, to keep the matrix well
    conditioned, and the intercept takes its whole part of the inverse away.
    """

    def __init__(self, X: Matrix, rows: CentredRows) -> None:
        super().__init__(X, rows)
        weights = all_weights(rows.source)
        self._weighted, self._unweighted = np.flatnonzero(weights), np.flatnonzero(weights == 0)
        n_samples = len(self._weighted)
        require_memory(
            8 * (N_WIDE_MATRICES * n_samples**2 + X.size),
            f"Leaving out each of {n_samples:,} long rows",
            "Set cv to a number of folds.",
        )
        self._roots = np.sqrt(weights[self._weighted])
        self._targets = self._roots[:, None] * (rows.Y[self._weighted] - rows.y_mean)
        self._null_vector = rows.with_mean * self._roots / rows.total_weight**0.5
        if rows.source.is_sparse:
            self._A, self._means = shifted(X[self._weighted], rows.origin), rows.offset
            self._A.data *= np.repeat(self._roots, np.diff(self._A.indptr))
        else:
            self._A, self._means = dense_copy(rows)[:, : X.shape[1]], np.zeros(X.shape[1])
            self._A = self._A[self._weighted] if len(self._unweighted) else self._A
        self._gram = self._gram_of(self._A, self._means)

    def _gram_of(self, A: Matrix, means: Floats) -> Floats:
        """Return Z·Zᵀ for some of the features."""
        if not sparse.issparse(A):
            return row_gram(A, self._rows.n_jobs)
        counts = np.bincount(A.indices, minlength=len(means))
        is_common = SPARSE_PRODUCT_COST * counts**2 > A.shape[0] ** 2
        common = A[:, is_common].toarray() - np.outer(self._roots, means[is_common])
        gram = row_gram(common, self._rows.n_jobs)
        A, means = A[:, ~is_common], means[~is_common]
        gram += (A @ A.T).toarray()
        sides = np.column_stack([A @ means - self._roots * (means @ means / 2), self._roots])
        gram -= sides @ sides[:, ::-1].T
        return gram

    def _regularised(self, gram: Floats, ridge: float) -> Floats:
        """Return gram + ridge·I, with the null vector's eigenvalue raised by the mean diagonal."""
        matrix = np.outer(gram.diagonal().mean() * self._null_vector, self._null_vector)
        matrix += gram
        np.fill_diagonal(matrix, matrix.diagonal() + ridge)
        return matrix

    def _cholesky(self, ridge: float) -> tuple[Floats, float]:
        """Return R, and an estimate of the condition number, which is infinite on failure."""
        matrix = self._regularised(self._gram, ridge).T
        norm = lapack.dlange("1", matrix)
        R, failed = lapack.dpotrf(matrix, overwrite_a=True)
        return R, np.inf if failed else 1 / max(lapack.dpocon(R, norm)[0], EPS)

    def _factor(self, ridge: float) -> tuple[Floats, float]:
        """Return R, and the null vector's eigenvalue. Features that swamp the ridge join by QR."""
        R, condition = self._cholesky(ridge)
        if condition <= MAX_WIDE_CONDITION:
            return R, self._gram.diagonal().mean() + ridge
        squares = (self._A * self._A).sum(axis=0)
        order = np.argsort(squares, kind="stable")
        light, heavy = np.split(
            order, [np.searchsorted(squares[order].cumsum(), MAX_GRAM_CONDITION * ridge)]
        )
        gram = self._gram_of(self._A[:, light], self._means[light])
        R = upper_cholesky(self._regularised(gram, ridge))
        for span in spans(len(heavy), max(MIN_QR_ROWS, len(R))):
            check_interrupt()
            features = heavy[span][::-1]  # the largest rows go first, so the others keep digits
            columns = dense(self._A[:, features]) - np.outer(self._roots, self._means[features])
            R = linalg.qr(np.vstack([columns.T, R]), mode="r", check_finite=False)[0][: len(R)]
        return R, gram.diagonal().mean() + ridge

    def _primal(self, dual_coef: Floats) -> Floats:
        return self._A.T @ dual_coef - np.outer(self._means, self._roots @ dual_coef)

    def coef(self, ridge: float) -> Floats:
        R, condition = self._cholesky(ridge)
        if condition > MAX_GRAM_CONDITION:
            return least_squares(self._rows, LeastSquaresOptions(ridge)).coef
        dual_coef = linalg.cho_solve((R, False), self._targets, check_finite=False)
        if condition > REFINEMENT_CONDITION:
            coef = self._primal(dual_coef)
            fitted = self._A @ coef - np.outer(self._roots, self._means @ coef)
            residuals = self._targets - fitted - ridge * dual_coef
            dual_coef += linalg.cho_solve((R, False), residuals, check_finite=False)
        return self._primal(dual_coef)

    def _quotients(self, ridges: Floats) -> Iterator[_Quotients]:
        rows, weighted, unweighted = self._rows, self._weighted, self._unweighted
        groups: list[Ints] = []
        for group in _groups(ridges):
            groups += [group] if len(group) > EIGEN_COST else list(group[:, None])
        for group in groups:
            check_interrupt()
            R, null_eigenvalue = self._factor(ridges[group[0]])
            half_solved = linalg.solve_triangular(R, self._targets, trans="T", check_finite=False)
            basis, projected, shrinkages = _diagonalised(R, ridges[group], half_solved)
            diagonals = shrinkages @ np.square(basis).T
            for position, shrinkage, diagonal in zip(group, shrinkages, diagonals, strict=True):
                ridge = ridges[position]
                eigenvalue = null_eigenvalue + (ridge - ridges[group[0]])
                denominators = diagonal - self._null_vector**2 / eigenvalue
                dual_coef = basis @ (shrinkage[:, None] * projected)
                residuals, is_doubtful = np.empty(rows.Y.shape), np.zeros(len(rows.Y), bool)
                with np.errstate(all="ignore"):
                    residuals[weighted] = dual_coef / (self._roots * denominators)[:, None]
                rounding = EPS * len(R) * np.maximum(diagonal, np.median(diagonal))
                is_doubtful[weighted] = ~(denominators > MIN_DENOMINATOR * rounding)
                if len(unweighted):
                    X, Y = self._X[unweighted], rows.Y[unweighted]
                    residuals[unweighted] = _residuals_of(X, Y, rows, self.coef(ridge))
                yield _Quotients(position[None], residuals[None], is_doubtful[None])


def leave_one_out(X: Matrix, rows: CentredRows) -> LeaveOneOut:
    """Return the ridge regressions of X's centred rows, by the smaller Gram matrix."""
    is_wide = np.count_nonzero(all_weights(rows.source)) <= X.shape[1] + 1
    return _WideLeaveOneOut(X, rows) if is_wide else _TallLeaveOneOut(X, rows)
