"""The problem of non-negative matrix factorisation, and what its solvers have in common.

    minimise    D(X, W·H) + penalty(W) + penalty(H)    over W ≥ 0 and H ≥ 0

D sums the β-divergence over the entries: ½·(x − y)² for β = 2, Kullback-Leibler's for β = 1, and
Itakura-Saito's for β = 0. The *error* is √(2·D), which for β = 2 is the Frobenius norm of X − W·H.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.runtime.arrays import Floats, Matrix

# The multiplicative updates divide by entries of W·H, which they take to be at least a *floor*. It
# is this, as in scikit-learn, unless X's positive values come within the second number of it.
USUAL_FLOOR, FLOOR_MARGIN = float(np.finfo(np.float32).eps), 1e3
# The floor is at least this fraction of the largest value, so that its powers stay finite.
MIN_RELATIVE_FLOOR = 1e-40


class FactorPenalty(NamedTuple):
    """l1·ΣF + ½·l2·|F|² for a factor F."""

    l1: float = 0.0
    l2: float = 0.0


class Objective(NamedTuple):
    """What is minimised."""

    beta: float
    on_W: FactorPenalty = FactorPenalty()
    on_H: FactorPenalty = FactorPenalty()
    floor: float = USUAL_FLOOR

    @property
    def exponent(self) -> float:
        """The power of a multiplicative step that makes it descend (Févotte and Idier, 2011)."""
        if self.beta < 1:
            return 1 / (2 - self.beta)
        return 1 / (self.beta - 1) if self.beta > 2 else 1.0

    @property
    def negligible(self) -> float:
        """An entry of a factor below this becomes zero, where the divergence drives it there."""
        return float(np.finfo(float).eps) * self.floor / USUAL_FLOOR


class Alternation(Protocol):
    """Factors that are improved in turn, and in place."""

    W: Floats
    H: Floats

    def iterate(self) -> None:
        """Update W, and then H."""

    def error(self) -> float:
        """Return √(2·D)."""


def floor_for(X: Matrix, max_abs: float, n_jobs: int | None) -> float:
    """Return the floor under W·H for these rows, whose largest value is `max_abs`."""

    def least_positive(block: Block) -> float:
        values = block.X.data if sparse.issparse(X) else block.X
        return float(np.where(values > 0, values, np.inf).min(initial=np.inf))

    least = min(ArrayRows(X, None, n_jobs).map(least_positive, 8 * X.size))
    return min(USUAL_FLOOR, max(least / FLOOR_MARGIN, max_abs * MIN_RELATIVE_FLOOR))


def error_of(divergence: Floats | float) -> Floats:
    """Return √(2·D), for a D that rounding may have left below zero."""
    return np.sqrt(2 * np.maximum(divergence, 0))
