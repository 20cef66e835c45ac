"""Logistic regression's paths on one fold of a cross-validation, and their accuracy.

Call these functions inside `single_threaded_blas`.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fastml_kernels.data.labels import Labels
from fastml_kernels.linear.folds import Fold, outputs_of_rows, training_weights
from fastml_kernels.linear.logistic_path import has_outliers, logistic_path
from fastml_kernels.linear.problem import LinearFit, LogisticSettings
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.threads import thread_count

# From so many values, threads share each pass over the rows. Below, each takes a fold.
MIN_SHARED_VALUES = 2**22


def fold_threads(X: Matrix, n_fits: int, n_jobs: int | None) -> int:
    """Return the number of folds to fit side by side."""
    return 1 if X.size >= MIN_SHARED_VALUES else thread_count(n_jobs, 8 * n_fits * X.size)


def paths_on_fold(
    X: Matrix,
    max_abs: float,
    labels: Labels,
    fold: Fold,
    grid: Sequence[Sequence[LogisticSettings]],
    n_jobs: int | None,
    advance: Advance,
) -> list[LinearFit]:
    """Return the fit to the training rows for each of the settings, in the grid's order.

    Those in one row of the grid differ only in the penalty's strength.
    """
    labels = labels._replace(weights=training_weights(fold, labels.weights))
    rows = np.flatnonzero(labels.weights)
    # Dense rows stay where they are, and the others get no weight. But those must not be many, nor
    # have outliers, since the origin and the features' spreads are taken from all the rows.
    is_most = 2 * len(rows) > len(labels.codes)
    n_classes = len(labels.class_weights)
    if sparse.issparse(X) or not is_most or has_outliers(X, max_abs, n_classes, grid[-1]):
        X, labels = X[rows], labels._replace(codes=labels.codes[rows], weights=labels.weights[rows])
    return [
        fit
        for settings in grid
        for fit in logistic_path(X, max_abs, labels, settings, n_jobs, advance=advance)
    ]


def accuracies(
    X: Matrix, rows: Ints, codes: Ints, sample_weight: Floats | None, params: Floats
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
