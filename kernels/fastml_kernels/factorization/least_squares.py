"""NMF's W for a fixed H under the Frobenius norm, which is non-negative least squares.

With H's rows scaled to unit length, a row w minimises ½·w·G·w − w·p over w ≥ 0. Coordinate descent
is quick while G is well conditioned. On raw columns of different units it is not: the components
are nearly parallel, and the gradient is tiny long before w is right.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from fastml_kernels.factorization.problem import FactorPenalty
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.threads import check_interrupt

# A sweep of coordinate descent removes a fraction of the error of about twice G's least eigenvalue.
# Below this, 200 sweeps are too few.
MIN_EIGENVALUE = 0.02
# This times the identity stands under the scaled Hᵀ, so that R has an inverse at any rank.
RIDGE_ROOT = 1e-10
# The active-set method takes about one step for each component, and may take so many.
MAX_STEPS_PER_COMPONENT = 100


def unit_gram(H: Floats, penalty: FactorPenalty) -> tuple[Floats, Floats]:
    """Return H·Hᵀ + l2·I scaled to a unit diagonal, and the scales. A zero component's is zero."""
    gram = H @ H.T + penalty.l2 * np.eye(len(H))
    norms = np.sqrt(gram.diagonal())
    scales = 1 / np.where(norms > 0, norms, np.inf)
    return gram * scales * scales[:, None], scales


def suits_descent(gram: Floats) -> bool:
    """Return whether no eigenvalue of a `unit_gram` is small, but for those of zero components."""
    shifted = gram.copy()
    np.fill_diagonal(shifted, 1 - MIN_EIGENVALUE)
    _, has_failed = linalg.lapack.dpotrf(shifted)
    return not has_failed


class Triangular(NamedTuple):
    """The problem of a row x, as that of minimising |R·w − (x·Q − offset)| over w ≥ 0."""

    Q: Floats  # (n_features, n_components)
    R: Floats
    offset: Floats  # from the L1 penalty


def triangular_form(H: Floats, scales: Floats, penalty: FactorPenalty) -> Triangular:
    """Return the problem by a QR of the scaled Hᵀ, which keeps the digits that G would lose."""
    ridge = np.diag(np.maximum(penalty.l2**0.5 * scales, RIDGE_ROOT))
    Q, R = np.linalg.qr(np.vstack([H.T * scales, ridge]))
    return Triangular(Q[: H.shape[1]], R, np.linalg.solve(R.T, penalty.l1 * scales))


def by_active_set(R: Floats, targets: Floats) -> Floats:
    """Return the w ≥ 0 that minimises |R·w − t| for each row t, by Lawson and Hanson's method."""
    W: Floats = linalg.solve_triangular(R, targets.T, check_finite=False).T
    for i in np.flatnonzero((W < 0).any(axis=1)):  # the others meet the bounds as they are
        check_interrupt()
        W[i], _ = optimize.nnls(R, targets[i], maxiter=MAX_STEPS_PER_COMPONENT * len(R))
    return W
