"""A path of the elastic net by coordinate descent, on working sets.

Penalties go from the strongest to the weakest, in batches that are swept together. The lasso's
path is piecewise linear, so the line through the last two answers gives each batch its start, and
predicts which features will enter: a strong rule. Every answer is then checked on all the
features, by its duality gap. Call it inside `single_threaded_blas`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.linalg.cholesky import EPS
from fastml_kernels.linear.sweeps import N_LANES, LanePenalties, accelerated_sweeps
from fastml_kernels.linear.working_sets import WorkingSet
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, aligned_empty
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# The strong rule admits a feature whose predicted correlation is above this fraction of l1. A lower
# one makes sweeps dearer, and a higher one needs more rounds.
ADMITTED_FRACTION = 0.8
# A round may add so many features, or so many times those of the working set.
MIN_GROWTH, GROWTH_RATIO = 128, 2
# Sweeps of so much work take less time than the Python around them, so they go on to rounding.
FREE_WORK = 2**18
# A batch has stalled after so many sweeps, if they have taken so much work: by then, Newton's
# method would have solved it.
MAX_SWEEPS, MIN_STALLED_WORK = 3000, 2**24
# The sweeps' last gain is divided by this whenever the duality gap is still too large.
TIGHTENING = 100
# A sweep's gain below this fraction of the targets' squares is rounding.
ROUNDING_GAIN = 1e-28


class PathTolerance(NamedTuple):
    """When a penalty is solved. These are fractions of ‖t‖², but for the last."""

    gain: float  # of one sweep
    duality_gap: float
    duality_gap_of_value: float  # of the objective, since one outlier may be nearly all of ‖t‖²


class PathPoint(NamedTuple):
    """The answer under one penalty."""

    l1: float
    coef: Floats
    correlations: Floats  # of each feature with the residual
    duality_gap: float


def _predicted(points: Sequence[PathPoint], l1: Floats) -> tuple[Floats, Floats]:
    """Return the coefficients and correlations on the line through the last two points."""
    before, last = points[0], points[-1]
    steps = np.zeros(len(l1))
    if before.l1 > last.l1:
        steps = np.clip((last.l1 - l1) / (before.l1 - last.l1), 0, N_LANES)
    coef = last.coef[:, None] + np.outer(last.coef - before.coef, steps)
    coef[coef * last.coef[:, None] <= 0] = 0
    changes = last.correlations - before.correlations
    return coef, last.correlations[:, None] + np.outer(changes, steps)


class _Batch:
    """The descent under up to `N_LANES` penalties. Spare lanes repeat the last."""

    def __init__(self, loss: WorkingSet, penalties: Sequence[Penalty], tol: PathTolerance) -> None:
        self._loss, self._penalties, self._tol = loss, penalties, tol
        padded = [*penalties, *[penalties[-1]] * (N_LANES - len(penalties))]
        self.lanes = LanePenalties(
            l1=np.array([penalty.l1 for penalty in padded]),
            l2=np.array([penalty.l2 for penalty in padded]),
            lower_bound=0.0 if penalties[0].positive else -np.inf,
        )
        self._n_sweeps = 0

    def _violations(self, correlations: Floats, fraction: float = 1) -> Floats:
        """Return how far above a fraction of l1 each feature outside the working set reaches."""
        descent_rates = correlations if self._penalties[0].positive else abs(correlations)
        violations = (descent_rates - fraction * self.lanes.l1).max(axis=1)
        violations[self._loss.features] = 0
        return np.where((violations > 0) & (self._loss.squares > 0), violations, 0)

    def _admit(self, violations: Floats) -> None:
        """Add the features of the largest violations to the working set."""
        entering = np.flatnonzero(violations)
        if len(entering):
            max_entering = max(MIN_GROWTH, GROWTH_RATIO * len(self._loss.features))
            worst_first = entering[np.argsort(-violations[entering], kind="stable")]
            self._loss.add(worst_first[:max_entering])

    def _sweep(self, coef: Floats, max_gain: float) -> float:
        """Improve the coefficients until they stall or a sweep gains so little. Return that."""
        loss = self._loss
        problem, state = loss.start(coef)
        previous = aligned_empty(state.shape, np.float64)
        work = loss.sweep_work()
        gain = np.inf
        if n_free := int(FREE_WORK / work):
            rounding = ROUNDING_GAIN * loss.total_squares
            _, gain = accelerated_sweeps(problem, self.lanes, state, previous, rounding, n_free)
        max_sweeps = max(MAX_SWEEPS, int(MIN_STALLED_WORK / work))
        while gain > max_gain and self._n_sweeps < max_sweeps:
            check_interrupt()
            limit = min(max_sweeps - self._n_sweeps, 1 + int(WORK_PER_CALL / work))
            n_sweeps, gain = accelerated_sweeps(
                problem, self.lanes, state, previous, max_gain, limit
            )
            self._n_sweeps += n_sweeps
        coef[loss.features] = state[: len(loss.features)]
        return gain

    def _solved(self, coef: Floats, losses: Floats, correlations: Floats) -> list[PathPoint]:
        """Return the answers up to the first whose duality gap is too large."""
        total_squares, points = self._loss.total_squares, []
        lanes = zip(self._penalties, coef.T.copy(), losses, correlations.T.copy(), strict=False)
        for penalty, w, loss, lane_correlations in lanes:
            gap = penalty.duality_gap(w, loss, -lane_correlations)
            max_gap = min(
                self._tol.duality_gap * total_squares,
                self._tol.duality_gap_of_value * (loss + penalty.value(w)),
            )
            if not gap + EPS * total_squares <= max_gap < np.inf:
                break
            points.append(PathPoint(penalty.l1, w, lane_correlations, gap))
        return points

    def solve(self, coef: Floats, correlations: Floats, max_working: int) -> list[PathPoint]:
        """Return the answers from this start, which are fewer than the penalties if it stalls."""
        loss = self._loss
        max_gain = self._tol.gain * loss.total_squares
        self._admit(self._violations(correlations, ADMITTED_FRACTION * (len(coef) > MIN_GROWTH)))
        while len(loss.features) <= max_working:
            gain = self._sweep(coef, max_gain)
            if not gain <= max_gain:
                break
            losses, correlations = loss.evaluate(coef)
            violations = self._violations(correlations)
            outside = np.flatnonzero(violations)
            if violations[outside] ** 2 @ (1 / loss.squares[outside]) <= max_gain:
                points = self._solved(coef, losses, correlations)
                is_rounding = gain <= ROUNDING_GAIN * loss.total_squares and not len(outside)
                if len(points) == len(self._penalties) or is_rounding:
                    return points
                max_gain = max(gain / TIGHTENING, ROUNDING_GAIN * loss.total_squares)
            self._admit(violations)
        return []


def coordinate_path(
    loss: WorkingSet, penalties: Sequence[Penalty], tol: PathTolerance, max_working: int
) -> Iterator[PathPoint]:
    """Yield the answer under each penalty, all of which have an L1 term.

    It ends early if the descent stalls, or would need a working set of over `max_working` features.
    """
    points = [PathPoint(0.0, np.zeros(len(loss.cross)), loss.cross, np.inf)]
    n_penalties = len(penalties)
    # A batch that does not fill the lanes comes first, where sweeps are cheap.
    for from_end in reversed(spans(n_penalties, N_LANES)):
        span = slice(n_penalties - from_end.stop, n_penalties - from_end.start)
        batch = _Batch(loss, penalties[span], tol)
        with np.errstate(all="ignore"):  # an overflow ends as a stall
            found = batch.solve(*_predicted(points, batch.lanes.l1), max_working)
        yield from found
        if len(found) < span.stop - span.start:
            return
        points = [*points, *found][-2:]
