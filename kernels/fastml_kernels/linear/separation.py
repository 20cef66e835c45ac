"""The test of whether an unpenalised classifier's optimum is at infinity.

A row's *margin* over another class is its own class's output less that class's. The classes are
separable, wholly or in part, if some direction lowers no margin and raises one. When there is such
a direction, a coarse fit and a fine one differ by it, since all else has converged by then.
"""

from collections.abc import Callable

import numpy as np

from fastml_kernels.data.distributed import by_part
from fastml_kernels.linear.problem import LinearFit, LogisticSettings
from fastml_kernels.runtime.arrays import Floats, Ints

# The coarse fit's tolerance is this multiple of the fine one's, and at least the second number.
COARSE_TOL_RATIO, MIN_COARSE_TOL = 30, 3e-3
# The coefficients diverge if a margin rises by more than the first number between the fits, and
# none falls by more than the second fraction of that rise.
MIN_RISE, MAX_FALL_RATIO = 0.3, 3e-3
# A margin beyond this is an outlier's, and its change counts only in proportion.
OUTLIER_MARGIN = 100
# The memory that comparing the two fits takes, for each row and class.
BYTES_PER_OUTPUT = 48


def _margins(outputs: Floats, codes: Ints, sample_weight: Floats) -> Floats:
    """Return all the margins of the rows that have weight, given (n_samples, n_outputs) outputs."""
    if outputs.shape[1] == 1:
        outputs = np.hstack([np.zeros_like(outputs), outputs])
    is_counted = (codes[:, None] != np.arange(outputs.shape[1])) & (sample_weight[:, None] > 0)
    return (np.take_along_axis(outputs, codes[:, None], axis=1) - outputs)[is_counted]


def _margin_extremes(
    coarse_outputs: Floats, fine_outputs: Floats, codes: Ints, sample_weight: Floats
) -> list[float]:
    """Return the largest rise of a margin, the largest fall, and the largest negated margin."""
    before = _margins(coarse_outputs, codes, sample_weight)
    after = _margins(fine_outputs, codes, sample_weight)
    change = (after - before) / np.maximum(1, abs(before) / OUTLIER_MARGIN)
    return [values.max(initial=-np.inf) for values in (change, -change, -after)]


def fit_and_check_separation(
    solve: Callable[[float, int, Floats | None], LinearFit],
    outputs: Callable[[Floats], Floats],
    codes: Ints,
    sample_weight: Floats,
    settings: LogisticSettings,
    start: Floats | None = None,
) -> LinearFit:
    """Return the fit, with whether an optimum exists.

    `solve` takes (tol, max_iter, start), and `outputs` returns the rows' outputs for some params.
    """
    if not settings.penalty.is_zero:
        return solve(settings.tol, settings.max_iter, start)
    coarse = solve(max(COARSE_TOL_RATIO * settings.tol, MIN_COARSE_TOL), settings.max_iter, start)
    fine = solve(settings.tol, settings.max_iter - coarse.n_iter, coarse.params)
    extremes = by_part(
        _margin_extremes, outputs(coarse.params), outputs(fine.params), codes, sample_weight
    )
    rise, fall, worst_error = np.max(extremes, axis=0)
    is_diverging = rise > MIN_RISE and fall < MAX_FALL_RATIO * rise
    is_separated = worst_error < 0
    return fine._replace(
        n_iter=coarse.n_iter + fine.n_iter, has_optimum=not (is_diverging or is_separated)
    )
