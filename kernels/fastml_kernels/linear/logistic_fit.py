"""From a matrix to its logistic regression: which rows to solve on, and where to start."""

import numpy as np

from fastml_kernels.data.distributed import per_row
from fastml_kernels.data.labels import Labels
from fastml_kernels.data.rows import rows_of
from fastml_kernels.linear.logistic import Fit, Goal, logistic
from fastml_kernels.linear.outliers import (
    MILDLY_OUTLYING,
    OUTLYING,
    columns_of,
    find_outliers,
    fit_by_stages,
)
from fastml_kernels.linear.prediction import linear_outputs
from fastml_kernels.linear.ridge import FREE
from fastml_kernels.linear.row_space import row_space
from fastml_kernels.linear.separation import fit_watching
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.progress import Advance


def fit_logistic(
    X: Matrix,
    largest: float,
    labels: Labels,
    goal: Goal,
    start: Floats | None,
    n_jobs: int | None,
    advance: Advance,
) -> Fit:
    """Fit rows with no value beyond `largest` in size. Call it inside `single_threaded_blas`."""
    codes, k, weights = labels.codes, len(labels.class_weights), labels.row_weights()
    has_hessian = goal.method == "newton" and not (goal.l1 and k > 2)
    limit = OUTLYING if has_hessian and goal.is_penalised else MILDLY_OUTLYING
    outliers = find_outliers(X, largest, limit)

    def on_rows(rows: Matrix, goal: Goal, start: Floats | None) -> Fit:
        source = rows_of(rows, weights, n_jobs)

        def solve(tol: float, max_iter: int, points: Floats | None) -> Fit:
            own = goal._replace(tol=tol, max_iter=max_iter)
            return logistic(source, codes, k, own, points, n_jobs, advance)

        def outputs(points: Floats) -> Floats:
            W, b = points[:, :-1], points[:, -1]
            return per_row(lambda part: linear_outputs(part, W, np.transpose, n_jobs) + b, rows)

        return fit_watching(solve, outputs, codes, weights, goal, start)

    def fit(rows: Matrix, start: Floats | None) -> Fit:
        if goal.l2 and not goal.l1 and (space := row_space(rows, goal.scale == FREE, n_jobs)):
            found = on_rows(space.rows, goal, None if start is None else space.inward(start))
            return found._replace(points=space.outward(found.points))
        return on_rows(rows, goal._replace(outlying=columns_of(outliers)), start)

    return fit_by_stages(fit, X, outliers, start)
