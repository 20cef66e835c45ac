"""Whether an unpenalised classifier's optimum is at infinity.

It is if some direction lowers no row's lead over any rival, and raises one. A rough fit and a fine
one differ by just such a direction, when there is one: all else has settled by then.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml_kernels.data.distributed import by_part
from fastml_kernels.linear.logistic import Fit, Goal
from fastml_kernels.runtime.arrays import Floats, Ints

# The rough fit's tolerance is this multiple of the fine one's, and no finer than the second number.
ROUGHNESS, FINEST_ROUGH = 30, 3e-3
# Leads that fall by less than this share of the greatest rise are still settling.
SETTLING, LEAST_RISE = 3e-3, 0.3
# A lead beyond this is an outlier's, and its change counts only in proportion.
VAST_LEAD = 100
# What comparing the two fits takes, for each row and class.
BYTES_PER_OUTPUT = 48


def _leads(outputs: Floats, codes: Ints, weights: Floats) -> Floats:
    """Return the lead of each row that counts over each rival. Outputs are (rows, classes)."""
    outputs = np.hstack([0 * outputs, outputs]) if outputs.shape[1] == 1 else outputs
    is_rival = (codes[:, None] != np.arange(outputs.shape[1])) & (weights[:, None] > 0)
    return (np.take_along_axis(outputs, codes[:, None], 1) - outputs)[is_rival]


def fit_watching(
    solve: Callable[[float, int, Floats | None], Fit],
    outputs: Callable[[Floats], Floats],
    codes: Ints,
    weights: Floats,
    goal: Goal,
    start: Floats | None = None,
) -> Fit:
    """Return the fit, with whether an optimum exists. `solve` takes (tol, max_iter, start)."""
    if goal.is_penalised:
        return solve(goal.tol, goal.max_iter, start)
    rough = solve(max(ROUGHNESS * goal.tol, FINEST_ROUGH), goal.max_iter, start)
    fine = solve(goal.tol, goal.max_iter - rough.n_iter, rough.points)

    def extremes(first: Floats, second: Floats, *labels: Any) -> list[float]:
        before, after = _leads(first, *labels), _leads(second, *labels)
        change = (after - before) / np.maximum(1, abs(before) / VAST_LEAD)
        return [own.max(initial=-np.inf) for own in (change, -change, -after)]

    found = by_part(extremes, outputs(rough.points), outputs(fine.points), codes, weights)
    rise, fall, worst = np.max(found, axis=0)
    is_running = rise > LEAST_RISE and fall < SETTLING * rise
    has_optimum = not (is_running or worst < 0)
    return fine._replace(n_iter=rough.n_iter + fine.n_iter, has_optimum=has_optimum)
