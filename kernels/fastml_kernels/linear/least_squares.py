"""Least squares and ridge regression: the coef of minimum norm among those that minimise

    |T − Z·coef|² + ridge·|coef|²

where Z and T are the weighted, centred rows and targets of `data/centring.py`. Call these functions
inside `single_threaded_blas`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import ArrayRows, Block, all_weights
from fastml_kernels.linalg.cholesky import EPS, MAX_GRAM_CONDITION, pivoted_cholesky
from fastml_kernels.linalg.gram import row_gram
from fastml_kernels.linalg.qr import QRFactor, column_norms, rank_revealing_qr, tall_qr
from fastml_kernels.linalg.scatter import Scatter, scatter_of
from fastml_kernels.linear import plan
from fastml_kernels.linear.elastic_net import elastic_net_path
from fastml_kernels.linear.first_order import ridge_by_conjugate_gradients
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.threads import check_interrupt

# An answer from the Gram matrix gets a step of iterative refinement if the condition number is
# above the first number, or if X has fewer values than the second, so that the pass costs nothing.
REFINEMENT_CONDITION, ALWAYS_REFINED_SIZE = 1e3, 2**16


class LeastSquaresOptions(NamedTuple):
    """The penalty and constraint, and how accurately to solve."""

    ridge: float = 0.0
    positive: bool = False  # whether coef ≥ 0 is required
    precision: float = EPS  # the relative rounding error of X's values
    rcond: float | None = None  # singular values below this fraction of the largest count as zero
    tol: float = 1e-10  # for Newton-CG
    max_iter: int = 100  # for Newton-CG
    needs_factor: bool = False  # whether the caller wants `LeastSquaresFit.factor`, if there is one

    @property
    def penalty(self) -> Penalty:
        """The ridge and the constraint, as a penalty on half the squared error."""
        return Penalty(l2=float(self.ridge), positive=self.positive)

    @property
    def is_plain(self) -> bool:
        """Whether the answer is the solution of the normal equations."""
        return not self.positive and self.rcond is None


class LeastSquaresFit(NamedTuple):
    """The coefficients, and what the solver found on the way."""

    coef: Floats  # (n_features, n_targets)
    R: Floats | None = None  # a triangular matrix that has Z's singular values, if ridge is 0
    factor: QRFactor | None = None
    n_iter: int | None = None  # of Newton-CG
    converged: bool = True


def _minimum_norm_solution(A: Floats, b: Floats) -> Floats:
    """Return the x of minimum norm with A·x = b, by QR of Aᵀ. A must have full row rank."""
    order = np.argsort(-abs(A).max(axis=0), kind="stable")  # so small columns keep their digits
    Q, R, pivots = linalg.qr(A.T[order], mode="economic", pivoting=True, check_finite=False)
    return (Q @ linalg.solve_triangular(R, b[pivots], trans="T"))[order.argsort()]


def _non_negative_solution(R: Floats, targets: Floats) -> Floats:
    """Return the coef ≥ 0 that minimises |targets − R·coef|², by Lawson and Hanson's NNLS."""
    from scipy.optimize import nnls  # slow to import

    scales = np.where(R.any(axis=0), column_norms(R), 1)
    solutions = [nnls(R / scales, target, maxiter=30 * len(scales))[0] for target in targets.T]
    return (np.array(solutions) / scales).T


def _solve_with_factor(factor: QRFactor, options: LeastSquaresOptions) -> Floats:
    """Return the coefficients of the reduced problem, in the features' order."""
    rank, n_features = factor.R.shape
    if not rank:
        return np.zeros((n_features, factor.targets.shape[1]))
    if options.positive:
        coef = _non_negative_solution(factor.R, factor.targets)
    elif options.rcond is not None:
        coef = linalg.lstsq(factor.R, factor.targets, options.rcond)[0]
    else:
        coef = factor.solve(factor.targets)
        if rank < n_features:
            coef = _minimum_norm_solution(np.hstack([np.eye(rank), factor.dependence()]), coef)
    return coef[factor.pivots.argsort()]


def _solve_tall(
    rows: CentredRows, options: LeastSquaresOptions, scatter: Scatter | None
) -> LeastSquaresFit:
    """Solve with the R factor of Z, and refine an answer that came from the Gram matrix."""
    factor = tall_qr(rows, options.ridge, options.precision, scatter)
    coef = _solve_with_factor(factor, options)
    is_cheap = bool(factor.gram_condition) and rows.source.size < ALWAYS_REFINED_SIZE
    if is_cheap or factor.gram_condition > REFINEMENT_CONDITION:
        # The corrected seminormal equations: RᵀR·correction = the normal equations' residual.
        residual = rows.residual_products(coef).correlations - options.ridge * coef
        correction = factor.solve(residual[factor.pivots[: factor.rank]], transpose=True)
        factor = factor._replace(targets=factor.R @ coef[factor.pivots] + correction)
        coef = _solve_with_factor(factor, options)
    return LeastSquaresFit(coef, R=factor.R, factor=factor)


def dense_copy(rows: CentredRows) -> Floats:
    """Return [Z, T] for dense rows. Rows that are at hand are read once, into their place."""
    source = rows.source
    if not isinstance(source, ArrayRows):
        return rows.to_dense()
    n_samples, n_features = source.shape
    require_memory(32 * source.size, f"Factorising {n_samples:,} rows of {n_features:,} columns")
    rows.check_finite()
    augmented = np.empty((n_samples, n_features + rows.Y.shape[1]))
    Z, T = np.hsplit(augmented, [n_features])

    def shift(block: Block) -> Floats:
        rows.advance(len(block.sample_weight))
        return block.sample_weight @ np.subtract(block.X, rows.origin, out=Z[block.span])

    def centre(block: Block) -> None:
        Z[block.span] -= rows.offset
        T[block.span] = rows.targets(block)
        if (block.sample_weight != 1).any():
            augmented[block.span] *= np.sqrt(block.sample_weight)[:, None]

    rows.set_offset(source.total(shift, 8 * source.size))
    source.map(centre, 8 * source.size)
    return augmented


class _WideRows:
    """A dense copy of rows that are fewer than the features."""

    def __init__(self, rows: CentredRows) -> None:
        self.rows, self.augmented = rows, dense_copy(rows)
        self.Z, self.T = np.hsplit(self.augmented, [rows.source.shape[1]])

    @lazy
    def gram(self) -> Floats:
        """Z·Zᵀ."""
        return row_gram(self.Z, self.rows.n_jobs)


def _solve_dual(wide: _WideRows, ridge: float) -> LeastSquaresFit | None:
    """Return coef = Zᵀ·(Z·Zᵀ + ridge·I)⁻¹·T by Cholesky, or None if that would not be accurate."""
    rows, Z, T = wide.rows, wide.Z, wide.T
    n_samples = len(Z)
    gram = wide.gram + ridge * np.eye(n_samples)
    if ridge and rows.with_mean:
        # Centring makes √sample_weight an eigenvector of eigenvalue `ridge`, which may be tiny. T
        # is orthogonal to it, so raising that eigenvalue changes only the condition number.
        null_vector = np.sqrt(all_weights(rows.source) / rows.total_weight)
        gram += np.outer(gram.diagonal().mean() * null_vector, null_vector)
    R, pivots, condition = pivoted_cholesky(gram, np.sqrt(gram.diagonal()))
    rank = len(R)
    full_rank = n_samples - 1 if rows.with_mean and not ridge else n_samples  # centring takes one
    if not (condition < MAX_GRAM_CONDITION and rank >= full_rank > 0):
        return None
    independent = pivots[:rank]
    dual_coef = np.zeros(T.shape)
    for _ in range(2):  # the second is a step of iterative refinement
        residual = T - Z @ (Z.T @ dual_coef) - ridge * dual_coef
        dual_coef[independent] += linalg.cho_solve((R[:, :rank], False), residual[independent])
    return LeastSquaresFit(Z.T @ dual_coef, R=R)


def _solve_wide(wide: _WideRows, options: LeastSquaresOptions) -> LeastSquaresFit:
    """Solve by the rows' Gram matrix if that is accurate, and else by QR."""
    Z, T = wide.Z, wide.T
    n_samples, n_features = Z.shape
    if options.is_plain and (fit := _solve_dual(wide, options.ridge)) is not None:
        return fit
    if options.ridge:  # with residual / √ridge as more unknowns, the equations hold exactly
        A = np.hstack([Z, options.ridge**0.5 * np.eye(n_samples)])
        return LeastSquaresFit(_minimum_norm_solution(A, T)[:n_features])
    factor = rank_revealing_qr(wide.rows, wide.augmented, options.precision)
    return LeastSquaresFit(_solve_with_factor(factor, options), R=factor.R, factor=factor)


def _try_conjugate_gradients(rows: CentredRows, ridge: float) -> LeastSquaresFit | None:
    """Return CG's answer, or None if it does not converge in the time that a factor would take."""
    n_targets = rows.Y.shape[1]
    max_iter = plan.max_cg_passes(plan.shape_of(rows.source), n_targets)
    solutions = []
    for target in range(n_targets):
        coef = ridge_by_conjugate_gradients(rows, target, ridge, max_iter)
        if coef is None:
            return None
        solutions.append(coef)
    return LeastSquaresFit(np.array(solutions).T)


def _solve_newton_cg(
    rows: CentredRows, path: Sequence[LeastSquaresOptions]
) -> list[LeastSquaresFit]:
    """Solve as a path of elastic nets with no L1 term."""
    penalties = [options.penalty for options in path]
    return [
        LeastSquaresFit(found.coef, n_iter=int(found.n_iter.max()), converged=found.converged)
        for found in elastic_net_path(rows, penalties, min(path[0].tol, 1), path[0].max_iter)
    ]


def _solver_of(rows: CentredRows, options: LeastSquaresOptions) -> plan.Solver:
    return plan.least_squares_solver(
        plan.shape_of(rows.source),
        options.penalty,
        n_targets=rows.Y.shape[1],
        needs_factor=options.needs_factor or options.rcond is not None,
    )


def least_squares(
    rows: CentredRows, options: LeastSquaresOptions, scatter: Scatter | None = None
) -> LeastSquaresFit:
    """Return the coefficients. The intercepts are `rows.y_mean - rows.mean @ coef`.

    Given the rows' `scatter`, it solves with that.
    """
    solver = plan.Solver.TALL_QR if scatter else _solver_of(rows, options)
    if solver is plan.Solver.NEWTON:
        return _solve_newton_cg(rows, [options])[0]
    if solver is plan.Solver.WIDE_GRAM:
        return _solve_wide(_WideRows(rows), options)
    if solver is plan.Solver.CONJUGATE_GRADIENTS_TRIAL:
        return _try_conjugate_gradients(rows, options.ridge) or _solve_tall(rows, options, None)
    return _solve_tall(rows, options, scatter)


def ridge_path(
    rows: CentredRows, options: LeastSquaresOptions, ridges: Sequence[float]
) -> list[LeastSquaresFit]:
    """Return the fit under each ridge, with no factor. They share a Gram matrix, or warm starts."""
    falling = sorted(set(ridges) - {0}, reverse=True)
    path = [options._replace(ridge=ridge) for ridge in falling]
    solver = _solver_of(rows, path[0]) if len(path) > 1 else None
    wide = _WideRows(rows) if solver is plan.Solver.WIDE_GRAM else None
    scatter = scatter_of(rows) if solver is plan.Solver.TALL_QR else None
    fits = {}
    if solver is plan.Solver.NEWTON:
        fits = dict(zip(falling, _solve_newton_cg(rows, path), strict=True))
    for ridge in sorted(set(ridges) - fits.keys()):
        check_interrupt()
        own = options._replace(ridge=ridge)
        fit = _solve_wide(wide, own) if wide else least_squares(rows, own, scatter)
        fits[ridge] = fit._replace(R=None, factor=None)
    return [fits[ridge] for ridge in ridges]


def unscaled_variances(factor: QRFactor, point: Floats) -> tuple[Floats, float]:
    """Return the diagonal of (Zᵀ·Z)⁻¹, and pointᵀ·(Zᵀ·Z)⁻¹·point.

    Times the noise variance, these are the variances of the coefficients and of point·coef. They
    are infinite for what the data does not determine.
    """
    rank, n_features = factor.R.shape
    dependence = factor.dependence()
    inverse = factor.solve(np.eye(rank))
    variances = np.full(n_features, np.inf)
    is_confounded = dependence.any(axis=1)
    variances[factor.pivots[:rank]] = np.where(is_confounded, np.inf, (inverse**2).sum(axis=1))
    independent, dependent = np.split(point[factor.pivots], [rank])
    rounding = 1e-8 * (abs(independent) @ abs(dependence))
    if not (abs(dependent - independent @ dependence) <= rounding).all():
        return variances, np.inf
    return variances, float(np.square(independent @ inverse).sum())
