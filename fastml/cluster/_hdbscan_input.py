"""From the user's X and metric to HDBSCAN's hierarchy."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._base import params
from fastml._base.checks import check_finite, check_non_negative
from fastml._base.schema import Schema, learn
from fastml._shared.learned_metrics import LearnedMetric
from fastml._shared.metric_input import MetricInput, check_graph_format, read_space
from fastml._shared.metric_names import canonical, effective_metric
from fastml.cluster._dbscan import on_sphere
from fastml.cluster._hdbscan_spaces import quickest_space
from fastml_kernels.cluster.hdbscan.hierarchy import Hierarchy, hierarchy_of
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.space import dense_space, precomputed_space
from fastml_kernels.distance.spanning_tree import ReachabilityTree, reachability_tree
from fastml_kernels.distance.spanning_tree_of_graph import reachability_tree_of_graph
from fastml_kernels.linalg.symmetry import is_symmetric
from fastml_kernels.runtime.arrays import Ints, Matrix
from fastml_kernels.runtime.threads import thread_count

# The labels of the rows that are left out.
INFINITE, MISSING = -2, -3
# D[i, j] and D[j, i] may differ by rounding: by these amounts, as in scikit-learn.
RTOL, ATOL = 1e-7, 1e-9
_KD_TREE_METRICS = ("euclidean", "manhattan", "chebyshev", "minkowski")
_BALL_TREE_METRICS = (
    *_KD_TREE_METRICS,
    *("braycurtis", "canberra", "hamming", "haversine", "mahalanobis", "pyfunc", "seuclidean"),
    *("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalmichener", "sokalsneath"),
)
_TREES = {"kd_tree": ("KDTree", _KD_TREE_METRICS), "ball_tree": ("BallTree", _BALL_TREE_METRICS)}


class HDBSCANInput(NamedTuple):
    """The finite rows, and for every row 0 if it is among them, or else INFINITE or MISSING."""

    finite: MetricInput
    row_labels: Ints


class HierarchySettings(NamedTuple):
    """The estimator's parameters that decide the hierarchy."""

    metric: Any
    metric_params: Mapping[str, Any]
    min_samples: int
    alpha: float
    algorithm: str
    verbose: int


def check_algorithm(algorithm: str, metric: Any, X: Any) -> None:
    """Raise ValueError if a tree is asked for that cannot hold such rows."""
    if algorithm not in _TREES:
        return
    tree, metrics = _TREES[algorithm]
    if canonical(metric) not in metrics:
        raise ValueError(
            f"{metric} is not a valid metric for a {tree}-based algorithm. "
            "Please select a different metric. Every metric works with algorithm='auto'."
        )
    if sparse.issparse(X):
        raise ValueError("Sparse data matrices only support algorithm `brute`. So does 'auto'.")


def _read_distances(D: Matrix, schema: Schema, n_jobs: int | None) -> MetricInput:
    if sparse.issparse(D):
        check_finite(D, schema, n_jobs)
    elif np.isnan(D.min()):
        row, column = np.argwhere(np.isnan(D))[0]
        raise ValueError(
            f"np.nan values found in precomputed-dense distances, first in "
            f"{schema.column(column)}, row {row}. Give an unknown distance as infinity."
        )
    if D.shape[0] != D.shape[1]:
        raise ValueError(
            f"The precomputed distance matrix must be square, but has shape {D.shape}."
        )
    check_non_negative(D, "precomputed distances")
    n_threads = thread_count(n_jobs, (100 if sparse.issparse(D) else 10) * D.size)
    if not is_symmetric(D, RTOL, ATOL, n_threads):
        raise ValueError(
            "The precomputed distance matrix must be symmetric, but its values are not. "
            "Take the larger of it and its transpose."
        )
    return MetricInput(D, schema, precomputed_space(D, n_jobs))


def _row_labels(X: Matrix) -> Ints:
    labels = np.zeros(X.shape[0], np.int64)
    values = X.data if sparse.issparse(X) else X
    if np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
        return labels
    for label, is_bad in ((INFINITE, np.isinf), (MISSING, np.isnan)):
        if sparse.issparse(X):
            labels[X.tocoo().row[is_bad(values)]] = label
        else:
            labels[is_bad(values).any(axis=1)] = label
    return labels


def read_input(
    X: Any, y: Any, metric: Any, options: Mapping[str, Any] | None, n_jobs: int | None
) -> HDBSCANInput:
    """Validate X, and set aside its rows with NaN or infinity."""
    check_graph_format(X, metric)
    if isinstance(metric, LearnedMetric):
        data = read_space(X, metric, options or {}, n_jobs, y)
        return HDBSCANInput(data, np.zeros(data.space.n_rows, np.int64))
    matrix, schema = learn(X)
    if metric == "precomputed":
        data = _read_distances(matrix, schema, n_jobs)
        return HDBSCANInput(data, np.zeros(data.space.n_rows, np.int64))
    row_labels = _row_labels(matrix)
    if row_labels.all():
        raise ValueError(
            "Every row of X has NaN or infinity, and HDBSCAN leaves such rows out. "
            "Impute the values, or drop their columns."
        )
    if row_labels.any():
        matrix = matrix[row_labels == 0]
    data = read_space(matrix, *effective_metric(metric, None, options), n_jobs)
    return HDBSCANInput(data._replace(schema=schema), row_labels)


def _tree_of_graph(
    graph: Matrix, settings: HierarchySettings, n_jobs: int | None
) -> ReachabilityTree:
    k, max_distance = settings.min_samples, settings.metric_params.get("max_distance", 0)
    rules = {"max_distance": params.real(0, np.inf, "[]")}
    params.check_params("HDBSCAN", rules, {"max_distance": max_distance})
    counts = np.diff(graph.indptr)
    if counts.min() < k and not max_distance:
        raise ValueError(
            f"There exists points with fewer than {k} stored distances, such as row "
            f"{counts.argmin()}. Store more, lower min_samples, or give the weight of their edges "
            "as metric_params={'max_distance': ...}."
        )
    return reachability_tree_of_graph(
        graph, k, settings.alpha, max_distance or np.inf, n_jobs, settings.verbose
    )


def find_hierarchy(data: MetricInput, settings: HierarchySettings) -> Hierarchy:
    """Return single linkage under mutual reachability."""
    matrix, _, space = data
    metric, k, alpha = settings.metric, settings.min_samples, settings.alpha
    if metric == "precomputed" and sparse.issparse(matrix):
        return hierarchy_of(_tree_of_graph(matrix, settings, space.n_jobs))
    if metric == "haversine" and alpha == 1:  # chords are in the order of their angles
        chords = dense_space(Euclidean(), on_sphere(matrix), space.n_jobs)
        tree = reachability_tree(chords, k, verbose=settings.verbose)
        for lengths in (tree.edges.weights, tree.cores):
            lengths[:] = 2 * np.arcsin(np.minimum(lengths / 2, 1))
    else:
        space = quickest_space(data, metric, settings.metric_params, settings.verbose)
        may_be_infinite = metric == "precomputed"
        tree = reachability_tree(space, k, alpha, may_be_infinite, settings.verbose)
    is_brute = settings.algorithm == "brute" or canonical(metric) not in _BALL_TREE_METRICS
    return hierarchy_of(tree, as_path=is_brute)
