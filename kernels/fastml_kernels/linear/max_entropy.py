"""The maximum-entropy model, P(y | x) ∝ exp Σⱼ wⱼ·fⱼ(x, y), for features listed one by one.

Its weights maximise the likelihood, less ½·l2·|w|². Without that penalty, each feature's expected
sum then equals its observed one (Li, 6.2).
"""

import numpy as np

from fastml_kernels.linear.logistic import (
    MEMORIES,
    MOST_DENSE_UNKNOWNS,
    MOST_TRIALS,
    SEPARATED,
    Fit,
)
from fastml_kernels.linear.quadratic import scaling_by
from fastml_kernels.linear.softmax import soften
from fastml_kernels.optimize.descent import descend
from fastml_kernels.optimize.directions import Broyden, Guide, Memory
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.progress import Advance

# One step of scaling changes no output by more than this. A feature that is never observed would
# otherwise go to −∞ at once.
LONGEST = 5.0
MOST_SOLVES = 20


class Listed:
    """`F` is CSR, with a row for each class and then each x, and a column for each feature."""

    def __init__(self, F: Matrix, codes: Ints, weights: Floats, l2: float) -> None:
        self.F, self._l2, self._weights = F, l2, frozen(weights)
        self._labels, self._own = frozen(codes, float), codes * len(codes) + np.arange(len(codes))
        self._floor = SEPARATED * weights.sum() * (not l2)

    def outputs(self, w: Floats) -> Floats:
        """Return the sums of weighted features, as (classes, rows)."""
        return (self.F @ w).reshape(-1, len(self._labels))

    def _loss(self, w: Floats) -> tuple[float, Floats, Floats]:
        """Return the objective, its gradient, and weight·P(y | x) for each row of F."""
        value = soften(table := self.outputs(w), self._labels, self._weights)
        masses = table.reshape(-1)
        gradient = masses @ self.F + self._l2 * w
        masses[self._own] += self._weights
        return value + self._l2 * float(w @ w) / 2, gradient, masses

    def _inverse_diagonal(self, masses: Floats) -> Floats:
        curvatures = masses @ self.F.power(2) + self._l2
        return 1 / np.where(curvatures > 1e-300, curvatures, 1)

    def _is_close(self, value: float, gradient: Floats, inverse: Floats, tol: float) -> bool:
        return bool(gradient**2 @ inverse <= tol**2 * value or value <= self._floor)

    def bfgs(self, w: Floats, tol: float, max_iter: int, advance: Advance) -> Fit:
        """Quasi-Newton steps (Li, 6.3.2), with a limited memory if the features are many."""
        inverse = self._inverse_diagonal(self._loss(0 * w)[2])
        guide: Guide = (
            Broyden(0, inverse)
            if len(w) <= MOST_DENSE_UNKNOWNS
            else Memory(MEMORIES, scaling_by(inverse))
        )
        for n_iter, point in enumerate(
            descend(lambda x: self._loss(x)[:2], w, guide, None, MOST_TRIALS)
        ):
            advance(n_iter > 0)
            if self._is_close(point.value, point.gradient, inverse, tol):
                break
            if n_iter == max_iter:
                return Fit(point.x, n_iter, False)
        return Fit(point.x, n_iter, True)

    def iterative_scaling(self, w: Floats, tol: float, max_iter: int, advance: Advance) -> Fit:
        """Each step δ solves Σ weight·P·f·exp(δ·f#) + l2·(w + δ) = the observed sum (Li, 6.3.1).

        f# is the sum of all the features of (x, y).
        """
        F, counts = self.F.tocoo(), self.F.sum(axis=1)
        totals, largest = counts[F.row], np.full(len(w), 1e-300)
        np.maximum.at(largest, F.col, totals)
        observed, limit = self._weights @ self.F[self._own], LONGEST / largest
        is_constant = not self._l2 and totals.min(initial=np.inf) >= (1 - 1e-12) * totals.max(
            initial=0
        )
        inverse = self._inverse_diagonal(self._loss(0 * w)[2])
        for n_iter in range(max_iter + 1):
            value, gradient, masses = self._loss(w)
            if (converged := self._is_close(value, gradient, inverse, tol)) or n_iter == max_iter:
                break
            parts, step = np.maximum(masses, 0)[F.row] * F.data, np.zeros(len(w))
            if is_constant:  # δ = ln(observed / expected) / f#
                expected = np.bincount(F.col, parts, len(w))
                step = (np.log((observed + 1e-300) / (expected + 1e-300)) / largest).clip(
                    -limit, limit
                )
            for _ in range(0 if is_constant else MOST_SOLVES):  # by Newton's method
                grown = parts * np.exp(step[F.col] * totals)
                excess = np.bincount(F.col, grown, len(w)) + self._l2 * (w + step) - observed
                slope = np.bincount(F.col, grown * totals, len(w)) + self._l2
                before, step = step, (step - excess / np.maximum(slope, 1e-290)).clip(-limit, limit)
                if (abs(step - before) * largest).max() < 1e-3:
                    break
            w = w + step
            advance(1)
        return Fit(w, n_iter, converged)
