"""The two methods of partial dependence: the recursion, and brute force."""

import itertools
import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing

from fastml._base.categories import is_missing
from fastml._base.estimator import Estimator
from fastml._convert import from_sklearn
from fastml._warnings import warn
from fastml.inspection._columns import editable, take, with_column
from fastml.inspection._grid import Axis
from fastml.inspection._summed_trees import (
    SummedTrees,
    has_init_estimator,
    summed_trees,
    summed_trees_for,
)
from fastml.inspection._units import link_of
from fastml_kernels.inspection import dependence
from fastml_kernels.runtime.arrays import Floats, dense
from fastml_kernels.runtime.capacity import require_memory


def _responses(estimator: Any, response: str, X: Any) -> Floats:
    """Return (n_samples, n_outputs) responses. Of two classes, the second stands for both."""
    found = np.asarray(getattr(estimator, response)(X), float)
    found = found.reshape(len(found), -1)
    is_binary = is_classifier(estimator) and len(estimator.classes_) == 2
    return found[:, -1:] if is_binary else found


def _product(coordinates: list[Floats]) -> Floats:
    """Return the (n_points, n_axes) points of a grid. The last axis changes fastest."""
    return np.stack(np.meshgrid(*coordinates, indexing="ij"), axis=-1).reshape(-1, len(coordinates))


def _encoded_grid(summed: SummedTrees, X: Any, axes: list[Axis]) -> dependence.Grid:
    """Return the grid as the model reads it, from rows of X that hold its values."""
    coordinates = []
    for axis in axes:
        rows = _safe_indexing(X, np.zeros(len(axis.values), int))
        matrix = summed.matrix(with_column(rows, axis.feature, axis.column))
        coordinates.append(dense(matrix[:, [axis.feature]])[:, 0].astype(float))
    features = np.array([axis.feature for axis in axes])
    return dependence.grid_of(features, _product(coordinates), X.shape[1])


def _scikit_learn_misreads(estimator: Any, axes: list[Axis]) -> bool:
    """Return whether scikit-learn's own recursion would be wrong.

    It takes category splits for thresholds, sends all missing values right, and reads the leaves
    of several outputs as if they had one.
    """
    has_categories = getattr(estimator, "is_categorical_", None) is not None
    has_missing = any(is_missing(value) for axis in axes for value in axis.values)
    return has_categories or has_missing or getattr(estimator, "n_outputs_", 1) > 1


def recursion(estimator: Any, X: Any, axes: list[Axis]) -> Floats:
    """Return the (n_outputs, n_points) means over the training samples, without any baseline."""
    if not isinstance(estimator, Estimator) and _scikit_learn_misreads(estimator, axes):
        estimator = from_sklearn(estimator)
    summed = summed_trees(estimator)
    if summed is None:
        return _scikit_learn_recursion(estimator, X, axes)
    if has_init_estimator(estimator):
        warn(
            "Using recursion method with a non-constant init predictor leaves out that predictor's "
            "part of the dependence. Use method='brute'."
        )
    grid = _encoded_grid(summed, X, axes)
    return dependence.recursion_sums(summed.trees, grid, estimator.n_jobs) / summed.divisor


def _scikit_learn_recursion(estimator: Any, X: Any, axes: list[Axis]) -> Floats:
    estimator.predict(_safe_indexing(X, [0]))  # its recursion does not check the columns
    points = _product([axis.values.astype(float) for axis in axes])
    features = np.array([axis.feature for axis in axes])
    return estimator._compute_partial_dependence_recursion(points, features)


def _is_linear_in_sums(estimator: Any, response: str) -> bool:
    """Return whether the response of the trees' mean sums is the mean of their responses."""
    if response == "predict":
        return link_of(estimator) == "identity"
    if response == "predict_proba":
        return not hasattr(estimator, "decision_function")
    return True


def brute(
    estimator: Any, X: Any, axes: list[Axis], response: str, weights: Floats, keeps_rows: bool
) -> tuple[Floats, Floats | None]:
    """Return the (n_outputs, n_points) means over the rows of X, and each row's own if it is kept.

    Those are (n_outputs, n_samples, n_points).
    """
    n_samples = X.shape[0]
    n_points = math.prod(len(axis.values) for axis in axes)
    fractions = weights / weights.sum()

    def new_individual(n_outputs: int) -> Floats | None:
        if not keeps_rows:
            return None
        advice = "Pass fewer rows, or a lower grid_resolution."
        require_memory(8 * n_outputs * n_samples * n_points, "A curve for each row", advice)
        return np.empty((n_outputs, n_samples, n_points))

    if (summed := summed_trees_for(estimator, X)) is not None:
        trees, head, n_jobs = summed.trees, summed.head, estimator.n_jobs
        matrix, grid = summed.matrix(X), _encoded_grid(summed, X, axes)

        def respond(sums: Floats) -> Floats:
            return _responses(head, response, sums)

        if not keeps_rows and _is_linear_in_sums(estimator, response):
            return respond(dependence.mean_sums(trees, matrix, grid, fractions, n_jobs).T).T, None
        individual = new_individual(respond(np.zeros((1, trees.n_sums))).shape[1])
        means = dependence.mean_responses(
            trees, matrix, grid, fractions, respond, individual, n_jobs
        )
        return means, individual

    table, by_point, individual = editable(X), [], None
    for p, point in enumerate(itertools.product(*(range(len(axis.values)) for axis in axes))):
        for axis, place in zip(axes, point, strict=True):
            table = with_column(table, axis.feature, take(axis.column, np.full(n_samples, place)))
        responses = _responses(estimator, response, table)
        if p == 0:
            individual = new_individual(responses.shape[1])
        if individual is not None:
            individual[:, :, p] = responses.T
        by_point.append(np.einsum("i,ik->k", fractions, responses))
    return np.transpose(by_point), individual
