"""Logistic regression's paths on the folds of a cross-validation, and their accuracy.

Call these functions inside `single_threaded_blas`.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fastml_kernels.data.labels import Labels
from fastml_kernels.linear import plan
from fastml_kernels.linear.folds import Fold, is_k_fold, outputs_of_rows, training_weights
from fastml_kernels.linear.joint_folds import joint_path
from fastml_kernels.linear.logistic_path import logistic_path, needs_separate_fits, strongest_first
from fastml_kernels.linear.problem import FREE_INTERCEPT, LinearFit, LogisticSettings
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.threads import parallel_map, thread_count

# From so many values, threads share each pass over the rows. Below, each takes a fold.
MIN_SHARED_VALUES = 2**22


def _joint_fits(
    X: Matrix,
    labels: Labels,
    folds: Sequence[Fold],
    path: Sequence[LogisticSettings],
    n_jobs: int | None,
    advance: Advance,
) -> list[list[LinearFit]]:
    """Return each fold's fits under as many of the falling penalties as they can take together."""
    shape, n_classes = plan.shape_of(X), len(labels.class_weights)
    suited = [
        settings
        for settings in path
        if plan.logistic_folds_solver(shape, settings.penalty, n_classes, len(folds))
        is plan.Solver.JOINT_FOLDS_TRIAL
    ]
    is_plain = path[0].method == "newton" and path[0].intercept_scale == FREE_INTERCEPT
    fits: list[list[LinearFit]] = [[] for _ in folds]
    if suited and is_plain and is_k_fold(folds, shape.n_samples):
        test_folds = np.empty(shape.n_samples, np.int64)
        for k, fold in enumerate(folds):
            test_folds[fold.test] = k
        for found in joint_path(X, labels, test_folds, suited, n_jobs):
            for own, fit in zip(fits, found, strict=True):
                own.append(fit)
            advance(len(folds))
    return fits


def paths_on_folds(
    X: Matrix,
    max_abs: float,
    labels: Labels,
    folds: Sequence[Fold],
    path: Sequence[LogisticSettings],
    n_jobs: int | None,
    advance: Advance,
) -> list[list[LinearFit]]:
    """Return what `logistic_path` does, for the training rows of each fold."""
    order = strongest_first(path)
    path = [path[position] for position in order]
    is_clean = not needs_separate_fits(X, max_abs, len(labels.class_weights), path)
    fits: list[list[LinearFit]] = [[] for _ in folds]
    if is_clean:
        fits = _joint_fits(X, labels, folds, path, n_jobs, advance)

    def finish(k: int) -> None:
        rows, own = X, labels._replace(weights=training_weights(folds[k], labels.weights))
        weighted = np.flatnonzero(own.weights)
        # Dense rows stay where they are, and the test rows get no weight. But those must be few,
        # and have no outliers, since the origin and the spreads are taken from all the rows.
        if sparse.issparse(X) or not is_clean or 2 * len(weighted) < len(own.codes):
            rows = X[weighted]
            own = own._replace(codes=own.codes[weighted], weights=own.weights[weighted])
        start = fits[k][-1].params if fits[k] else None
        fits[k] += logistic_path(rows, max_abs, own, path[len(fits[k]) :], n_jobs, start, advance)

    if len(fits[0]) < len(path):
        n_threads = thread_count(n_jobs, 8 * len(folds) * len(path) * X.size)
        parallel_map(finish, range(len(folds)), 1 if X.size >= MIN_SHARED_VALUES else n_threads)
    return [[own[rank] for rank in order.argsort()] for own in fits]


def accuracies(
    X: Matrix, rows: Ints, params: Floats, codes: Ints, sample_weight: Floats | None
) -> Floats:
    """Return the accuracy on some rows of each model in (..., n_outputs, n_features + 1) params."""
    n_outputs = params.shape[-2]
    stacked = params.reshape(-1, params.shape[-1])
    coef = np.ascontiguousarray(stacked[:, :-1].T)
    weights = np.ones(len(codes)) if sample_weight is None else sample_weight
    totals = np.zeros(len(stacked) // n_outputs)
    for part, outputs in outputs_of_rows(X, rows, coef):
        outputs += stacked[:, -1]
        by_model = outputs.reshape(len(part), -1, n_outputs)
        predicted = outputs > 0 if n_outputs == 1 else by_model.argmax(axis=2)
        totals += weights[part] @ (predicted == codes[part, None])
    return (totals / weights[rows].sum()).reshape(params.shape[:-2])
