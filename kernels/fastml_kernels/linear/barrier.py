"""The primal-dual log barrier that keeps a generalised linear model's means in their range.

Some links reach the end of the range at a finite linear predictor: μ = exp η is a probability only
while η ≤ 0. The optimum may lie on that bound. So an interior-point method adds −τ·ln(slack) to
each row's loss, where the slack is η's distance from the bound, and lowers the barrier parameter τ
towards zero. Each slack has a Lagrange multiplier, which tends to τ / slack (Nocedal and Wright,
chapter 19).
"""

import numpy as np

from fastml_kernels.losses.families import Family
from fastml_kernels.losses.links import Link
from fastml_kernels.runtime.arrays import Floats

# A step goes at most this fraction of the way to a bound. Nearer 1 is faster, but may jam there.
FRACTION_TO_BOUNDARY = 0.99
# The first τ, as a fraction of a row's loss. A larger one is safer, and takes more iterations.
INITIAL_TAU = 0.1
# The factor by which a full step lowers τ. A smaller one may leave the central path.
TAU_REDUCTION = 0.02
# Slacks stay above this fraction of the median |η|, so that rounding does not close them.
MIN_SLACK = 1e-12


class LogBarrier:
    """The barrier terms of all the rows. Its arrays are (n_bounds, n_samples).

    With no bound it changes nothing. `eta` is the first linear predictor, which must be strictly
    feasible. τ starts in proportion to `loss_scale`, a row's typical loss, and ends at `min_tau`.
    """

    def __init__(
        self, family: Family, link: Link, y: Floats, eta: Floats, loss_scale: float, min_tau: float
    ) -> None:
        ends = link.link(np.array([family.min_mean, family.max_mean], float))
        bounds = ends[np.isfinite(ends) & np.isfinite(family.min_mean)]
        self._bounds = bounds[:, None]
        self._signs = np.sign(eta[0] - bounds)[:, None]  # +1 for a lower bound, −1 for an upper
        # A row whose best η is infinite needs no barrier, which would push it away for ever.
        self._has_barrier = np.isfinite(link.link(y))
        self._tau = max(INITIAL_TAU * loss_scale, min_tau)
        self._min_tau = min_tau
        self._row_taus = np.tile(self._tau * self._has_barrier, (len(bounds), 1))
        self._multipliers = self._row_taus / self._slacks(eta)

    @property
    def is_final(self) -> bool:
        """Whether τ is as small as it will get."""
        return self._tau <= self._min_tau or not len(self._bounds)

    def _slacks(self, eta: Floats) -> Floats:
        return self._signs * (eta - self._bounds)

    def value(self, eta: Floats) -> float:
        """Return −Σ τ·ln(slack)."""
        return -float((self._row_taus * np.log(self._slacks(eta))).sum())

    def derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return each row's gradient in η, and its primal-dual Hessian, multiplier / slack."""
        slacks = self._slacks(eta)
        gradient = -(self._signs * self._row_taus / slacks).sum(axis=0)
        return gradient, (self._multipliers / slacks).sum(axis=0)

    def max_step_length(self, eta: Floats, eta_step: Floats) -> float:
        """Return the longest step, up to 1, that the fraction-to-the-boundary rule allows."""
        closing_rates = -self._signs * eta_step / self._slacks(eta)
        return FRACTION_TO_BOUNDARY / max(FRACTION_TO_BOUNDARY, float(closing_rates.max(initial=0)))

    def update(self, eta: Floats, eta_step: Floats, length: float) -> None:
        """Update the multipliers and τ, after a step of this length from `eta`."""
        if not len(self._bounds):
            return
        multipliers = self._multipliers
        # Newton's step for the complementarity condition, multiplier·slack = τ.
        linearised = self._row_taus - multipliers * self._signs * eta_step
        multiplier_step = linearised / self._slacks(eta) - multipliers
        self._multipliers = np.maximum(
            multipliers + multiplier_step, (1 - FRACTION_TO_BOUNDARY) * multipliers
        )
        self._tau = max(self._tau * max(TAU_REDUCTION, 1 - length), self._min_tau)
        min_slack = MIN_SLACK * np.median(abs(eta))
        self._row_taus = np.maximum(self._tau, self._multipliers * min_slack) * self._has_barrier
