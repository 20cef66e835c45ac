"""The elastic net by feature-sign search (Lee, Battle, Raina and Ng, 2007), with QR factors.

With the signs s of the active coefficients held, the minimum over them is

    R·w = Qᵀ·t − l1·R⁻ᵀ·s,      where Q·R is their columns, above √l2·I

A step goes towards it until a coefficient reaches zero and leaves. At the minimum, the feature that
most violates optimality enters. Each step takes a factorisation, but none squares the condition
number, so it resolves columns that are too alike for a Hessian, such as two time stamps.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.linalg.qr import column_norms
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.threads import check_interrupt

# The rounding error of a column, as a fraction of its norm. Steps are damped by as much, so that
# dependent columns have a factor, and a correlation within it is no violation.
ROUNDING = 1e-13


class TargetFit(NamedTuple):
    """The fit of one target under one penalty."""

    coef: Floats
    duality_gap: float
    n_iter: int
    converged: bool


def _minimum_with_signs(
    Z: Floats, t: Floats, penalty: Penalty, signs: Floats, start: Floats
) -> tuple[Floats, Floats]:
    """Return the minimum w, and t − Z·w by projection, since that difference would cancel."""
    if not len(signs):
        return start, t
    damping = ROUNDING * column_norms(Z)
    diagonal = np.hypot(damping, penalty.l2**0.5)
    targets = np.append(t, start * damping * (damping / diagonal))
    Q, R = linalg.qr(np.vstack([Z, np.diag(diagonal)]), mode="economic", check_finite=False)
    fitted = Q.T @ targets - linalg.solve_triangular(R, penalty.l1 * signs, trans="T")
    return linalg.solve_triangular(R, fitted), t - Q[: len(t)] @ fitted


def sign_search(Z: Floats, t: Floats, penalty: Penalty, start: Floats, max_iter: int) -> TargetFit:
    """Minimise ½·‖t − Z·w‖² plus a penalty that has an L1 term, from a start near the minimum."""
    norms = column_norms(Z)
    coef = np.where(norms > 0, start, 0)
    signs, gap = np.sign(coef), np.inf
    for n_iter in range(1, max_iter + 1):
        check_interrupt()
        active = np.flatnonzero(signs)
        w = coef[active]
        minimum, residuals = _minimum_with_signs(Z[:, active], t, penalty, signs[active], w)
        crossing = np.flatnonzero(minimum * signs[active] < 0)
        if len(crossing):
            lengths = w[crossing] / (w - minimum)[crossing]
            coef[active] = w + lengths.min() * (minimum - w)
            leaving = active[crossing[lengths == lengths.min()]]
            coef[leaving] = signs[leaving] = 0
            continue
        coef[active] = minimum
        correlations = residuals @ Z
        gap = penalty.duality_gap(coef, residuals @ residuals / 2, -correlations)
        descent_rates = correlations if penalty.positive else abs(correlations)
        violations = np.where(signs, 0, descent_rates - penalty.l1) / np.where(norms, norms, 1)
        entering = violations.argmax()
        if violations[entering] <= ROUNDING * np.linalg.norm(t):
            return TargetFit(coef, gap, n_iter, converged=True)
        signs[entering] = np.sign(correlations[entering])
    return TargetFit(coef, gap, max_iter, converged=False)
