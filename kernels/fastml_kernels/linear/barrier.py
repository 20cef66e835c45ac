"""The primal-dual barrier that keeps a generalised linear model's means in their range.

Some links reach the end of the range at a finite output: μ = exp η is a probability only while
η ≤ 0. The optimum may lie on that edge. So −τ·ln(slack) is added to each row's loss, where the
slack is its output's distance from the edge, and τ falls towards zero. Each slack has a Lagrange
multiplier, which tends to τ / slack (Nocedal and Wright, chapter 19).
"""

import numpy as np

from fastml_kernels.linear.families import Family, Link
from fastml_kernels.runtime.arrays import Floats

# A step goes at most this fraction of the way to an edge.
TO_EDGE = 0.99
# τ at first, as a fraction of a row's weight, and the least fraction of it that a step leaves.
FIRST_STRENGTH, FASTEST_FALL = 0.1, 0.02
# Slacks stay above this fraction of the median output, so that rounding does not close them.
LEAST_SLACK = 1e-12


def _longest(values: Floats, changes: Floats) -> float:
    """Return the length of step, up to 1, that keeps positive values clear of zero."""
    return TO_EDGE / max(TO_EDGE, float((-changes / values).max(initial=0)))


class Barrier:
    """Its arrays are (edges, rows). With no edge, it changes nothing.

    `eta` is the first outputs. τ starts from `unit`, the size of a row's loss, and ends at `least`.
    """

    def __init__(
        self, family: Family, link: Link, y: Floats, eta: Floats, unit: float, least: float
    ) -> None:
        ends = link.output(np.array([family.low, family.high], float))
        edges = ends[np.isfinite(ends) & np.isfinite(family.low)]
        self._edges, self._signs = edges[:, None], np.sign(eta[0] - edges)[:, None]
        # A row whose best output is infinite needs none, and would be pushed away for ever.
        self._has_barrier = np.isfinite(link.output(y))
        self._strength, self._least = max(FIRST_STRENGTH * unit, least), least
        self._strengths = np.tile(self._strength * self._has_barrier, (len(edges), 1))
        self._multipliers = self._strengths / self._slacks(eta)

    @property
    def is_final(self) -> bool:
        """Whether τ is as small as it will get."""
        return self._strength <= self._least or not len(self._edges)

    def _slacks(self, eta: Floats) -> Floats:
        return self._signs * (eta - self._edges)

    def value(self, eta: Floats) -> float:
        """Return the barrier, summed over the rows."""
        return -float((self._strengths * np.log(self._slacks(eta))).sum())

    def derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return each row's gradient and curvature."""
        slacks = self._slacks(eta)
        gradient = -(self._signs * self._strengths / slacks).sum(axis=0)
        return gradient, (self._multipliers / slacks).sum(axis=0)

    def longest_step(self, eta: Floats, change: Floats) -> float:
        """Return the fraction of a change in the outputs that stays inside."""
        return _longest(self._slacks(eta), self._signs * change)

    def update(self, eta: Floats, change: Floats, length: float) -> None:
        """Follow a step from `eta`, of which this fraction was taken. A long one lowers τ."""
        if not len(self._edges):
            return
        slacks, multipliers = self._slacks(eta), self._multipliers
        changes = (self._strengths - multipliers * self._signs * change) / slacks - multipliers
        self._multipliers = np.maximum(multipliers + changes, (1 - TO_EDGE) * multipliers)
        self._strength = max(self._strength * max(FASTEST_FALL, 1 - length), self._least)
        least_slack = LEAST_SLACK * np.median(abs(eta))
        self._strengths = np.maximum(self._strength, self._multipliers * least_slack)
        self._strengths *= self._has_barrier
