"""From a matrix to its logistic regression: which rows to solve on, and where to start."""

import numpy as np

from fastml_kernels.linear.labels import Labels
from fastml_kernels.linear.logistic import Fit, Goal, logistic
from fastml_kernels.linear.ridge import FREE
from fastml_kernels.linear.row_space import row_space
from fastml_kernels.linear.scores import linear_outputs
from fastml_kernels.linear.separation import fit_watching
from fastml_kernels.linear.wild import tamed
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.rows import magnitude, rows_of
from fastml_kernels.runtime.spread import per_row


def fit_logistic(
    X: Matrix,
    largest: float,
    labels: Labels,
    goal: Goal,
    start: Floats | None,
    n_jobs: int | None,
    advance: Advance,
) -> tuple[Fit, bool]:
    """Return the fit, and whether an optimum exists. No value of X is beyond `largest` in size.

    Call it inside `single_threaded_blas`.
    """
    if goal.l2 and not goal.l1 and (space := row_space(X, goal.scale == FREE, n_jobs)):
        start = None if start is None else space.inward(start)
        found, _ = fit_logistic(
            space.rows, magnitude(space.rows), labels, goal, start, n_jobs, advance
        )
        return found._replace(points=space.outward(found.points)), True
    codes, k, weights = labels.codes, len(labels.class_weights), labels.row_weights()
    source = rows_of(X, weights, n_jobs)

    def solve(tol: float, max_iter: int, points: Floats | None) -> Fit:
        own = goal._replace(tol=tol, max_iter=max_iter)
        return logistic(source, codes, k, own, points, n_jobs, advance)

    def outputs(points: Floats) -> Floats:
        W, b = points[:, :-1], points[:, -1]
        return per_row(lambda part: linear_outputs(part, W, np.transpose, n_jobs) + b, X)

    if start is None and (clipped := tamed(X, largest)) is not None:
        start = logistic(rows_of(clipped, weights, n_jobs), codes, k, goal, None, n_jobs).points
    return fit_watching(solve, outputs, codes, weights, goal, start)
