"""Least squares: the shortest W that minimises |T − Z·W|² + ridge·|W|².

Call it inside `single_threaded_blas`.
"""

from contextlib import closing
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linalg.cholesky import EPS, MAX_GRAM_CONDITION, pivoted_cholesky
from fastml_kernels.linalg.gram import square_of
from fastml_kernels.linalg.qr import QRFactor, column_norms, rank_revealing_qr, tall_qr
from fastml_kernels.linear.centred import Centred
from fastml_kernels.linear.elastic import Elastic, elastic_net
from fastml_kernels.linear.quadratic import MOST_COLUMNS
from fastml_kernels.linear.shortcuts import ridge_by_passes
from fastml_kernels.runtime.arrays import Floats

# A Gram matrix's answer is mended by one more pass if its condition number is above the first
# number, or if there are so few values that the pass costs nothing.
MENDED_CONDITION, FEW_VALUES = 1e3, 2**16
# Factorising d columns takes as long as d³/FACTOR_SPEED sparse values do in a pass, and starting a
# pass as long as PASS_VALUES. Fewer passes than the last number seldom reach the answer.
FACTOR_SPEED, PASS_VALUES, FEWEST_PASSES = 100, 20_000, 30


class Settings(NamedTuple):
    """`cutoff` drops the singular values below that share of the first, as if they were zero."""

    ridge: float = 0.0
    is_positive: bool = False
    precision: float = EPS  # of X's values
    cutoff: float | None = None
    tol: float = 1e-10  # these two are for sparse rows of many columns, which are solved by steps
    max_iter: int = 100
    needs_factor: bool = False


class Solution(NamedTuple):
    """W is (columns, targets). `root` has Z's singular values, unless W was found by steps."""

    W: Floats
    root: Floats | None
    found: QRFactor | None = None
    n_iter: int | None = None
    converged: bool = True


def _shortest(A: Floats, right: Floats) -> Floats:
    """Return the shortest W with A·W = right. Sorting keeps small columns' digits."""
    order = np.argsort(-abs(A).max(axis=0), kind="stable")
    Q, R, pivots = linalg.qr(A.T[order], mode="economic", pivoting=True, check_finite=False)
    return (Q @ linalg.solve_triangular(R, right[pivots], 1))[order.argsort()]


def _positive(R: Floats, targets: Floats) -> Floats:
    from scipy.optimize import nnls  # slow to import

    scales = np.where(R.any(axis=0), column_norms(R), 1)
    return np.array(
        [nnls(R / scales, t, maxiter=30 * len(scales))[0] / scales for t in targets.T]
    ).T


def _solved(found: QRFactor, settings: Settings) -> Floats:
    rank, d = found.R.shape
    if not rank:
        return np.zeros((d, found.targets.shape[1]))
    if settings.is_positive:
        W = _positive(found.R, found.targets)
    elif settings.cutoff is not None:
        W = linalg.lstsq(found.R, found.targets, settings.cutoff)[0]
    else:
        W = found.solve(found.targets)
        W = W if rank == d else _shortest(np.hstack([np.eye(rank), found.dependence()]), W)
    return W[found.pivots.argsort()]


def _tall(rows: Centred, settings: Settings) -> Solution:
    found = tall_qr(rows, settings.ridge, settings.precision)
    W = _solved(found, settings)
    if found.gram_condition > MENDED_CONDITION or (
        found.gram_condition and rows.source.size < FEW_VALUES
    ):
        pulls = (rows.residual_products(W)[0] - settings.ridge * W)[found.pivots[: len(found.R)]]
        found = found._replace(targets=found.R @ W[found.pivots] + found.solve(pulls, True))
        W = _solved(found, settings)
    return Solution(W, found.R, found)


def _wide(rows: Centred, settings: Settings) -> Solution:
    """With more columns than rows, W = Zᵀ·(Z·Zᵀ + ridge·I)⁻¹·T."""
    lines, (n_rows, d), ridge = rows.to_dense(), rows.source.shape, settings.ridge
    Z, T = lines[:, :d], lines[:, d:]
    if settings.cutoff is None and not settings.is_positive:
        gram = square_of(Z, rows.n_jobs) + ridge * np.eye(n_rows)
        R, order, condition = pivoted_cholesky(gram, np.sqrt(gram.diagonal()))
        # Centring takes one from the rank.
        if condition < MAX_GRAM_CONDITION and len(R) >= n_rows - (rows.has_mean and not ridge) > 0:
            kept, factor, duals = order[: len(R)], (R[:, : len(R)], False), np.zeros(T.shape)
            for _ in range(2):
                duals[kept] += linalg.cho_solve(
                    factor, (T - Z @ (Z.T @ duals) - ridge * duals)[kept]
                )
            return Solution(Z.T @ duals, R)
    if ridge:  # the residuals over √ridge are more unknowns, and the equations then hold exactly
        return Solution(_shortest(np.hstack([Z, ridge**0.5 * np.eye(n_rows)]), T)[:d], None)
    found = rank_revealing_qr(rows, lines, settings.precision)
    return Solution(_solved(found, settings), found.R, found)


def _by_passes(rows: Centred, settings: Settings) -> Solution | None:
    """Try conjugate gradients, for as long as factorising would take."""
    source, n_targets, found = rows.source, rows.Y.shape[1], []
    most = int(source.shape[1] ** 3 / (FACTOR_SPEED * (source.size + PASS_VALUES) * n_targets))
    is_plain = not (settings.is_positive or settings.needs_factor) and settings.cutoff is None
    if not (is_plain and most >= FEWEST_PASSES and isinstance(source, ArrayRows)):
        return None
    for t in range(n_targets):
        with closing(rows.data_term(t)) as data, np.errstate(all="ignore"):
            found.append(ridge_by_passes(data, rows.has_mean, settings.ridge, most))
        if found[-1] is None:
            return None
    return Solution(np.array(found).T, None)


def least_squares(rows: Centred, settings: Settings) -> Solution:
    """Return the coefficients. The intercepts are `rows.y_mean - rows.mean @ W`."""
    (n_rows, d), source = rows.source.shape, rows.source
    if d <= (MOST_COLUMNS if source.is_sparse else n_rows):
        return (source.is_sparse and _by_passes(rows, settings)) or _tall(rows, settings)
    if not source.is_sparse and not (settings.is_positive and settings.ridge):
        return _wide(rows, settings)
    tol = min(settings.tol, 1)
    goal = Elastic(0.0, settings.ridge, settings.is_positive, tol, settings.max_iter)
    W, _, n_iters, converged = elastic_net(rows, goal)
    return Solution(W, None, None, max(n_iters), converged)


def variances(found: QRFactor, mean: Floats) -> tuple[Floats, float]:
    """Return the diagonal of (Zᵀ·Z)⁻¹, and meanᵀ·(Zᵀ·Z)⁻¹·mean. Undetermined ones are infinite."""
    (rank, d), shares, mean = found.R.shape, found.dependence(), mean[found.pivots]
    inverse, out = found.solve(np.eye(rank)), np.full(d, np.inf)
    out[found.pivots[:rank]] = np.where(shares.any(axis=1), np.inf, (inverse**2).sum(axis=1))
    is_known = abs(mean[rank:] - mean[:rank] @ shares) <= 1e-8 * (abs(mean[:rank]) @ abs(shares))
    return out, float(np.square(mean[:rank] @ inverse).sum()) if is_known.all() else np.inf
