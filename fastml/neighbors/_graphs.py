"""Graphs of neighbours, as functions."""

from collections.abc import Mapping
from typing import Any

from fastml._base import params
from fastml.neighbors._search import NeighborsBase
from fastml.neighbors._unsupervised import NearestNeighbors

_METRIC = ("metric", "p", "metric_params")
_RULES = {"include_self": params.BOOLEAN | params.one_of("auto")}


def _estimator_and_queries(X: Any, arguments: Mapping[str, Any]) -> tuple[Any, Any]:
    mode, include_self = arguments["mode"], arguments["include_self"]
    params.check_params("a neighbours graph", _RULES, arguments)
    estimator = NearestNeighbors(**{name: arguments[name] for name in (*_METRIC, "n_jobs")})
    if isinstance(X, NeighborsBase):
        for name in _METRIC:
            requested, fitted = getattr(estimator, name), getattr(X, name)
            if requested != fitted:
                raise ValueError(f"Got {requested} for {name}, while the estimator has {fitted}.")
    estimator.fit(X)
    with_self = mode == "connectivity" if include_self == "auto" else include_self
    if not with_self:
        return estimator, None
    return estimator, estimator._fit_X if isinstance(X, NeighborsBase) else X


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Return the graph that joins each row to its k nearest.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features), or a fitted `NearestNeighbors`
        The rows.
    n_neighbors : int
        The edges that leave each row.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether an edge holds 1 or the distance.
    metric : str, callable or ValueDifferenceMetric, default="minkowski"
        Any metric of `fastml.metrics.pairwise_distances`. With "precomputed", X holds the
        distances. If X is a fitted estimator, this, `p` and `metric_params` must be its own.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
        The metric's parameters, such as the Minkowski weights ``{"w": ...}``.
    include_self : bool or "auto", default=False
        Whether a row is its own neighbour. "auto" is True for "connectivity".
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable metric.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
        The edges that leave each row, nearest first.

    Examples
    --------
    >>> from fastml.neighbors import kneighbors_graph
    >>> kneighbors_graph([[0], [3], [1]], 1, mode="distance").toarray()
    array([[0., 0., 1.],
           [0., 0., 2.],
           [1., 0., 0.]])
    """
    estimator, queries = _estimator_and_queries(X, locals())
    return estimator.kneighbors_graph(queries, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Return the graph that joins each row to those within a radius.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features), or a fitted `NearestNeighbors`
        The rows.
    radius : float
        The longest edge.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether an edge holds 1 or the distance.
    metric : str, callable or ValueDifferenceMetric, default="minkowski"
        Any metric of `fastml.metrics.pairwise_distances`. With "precomputed", X holds the
        distances. If X is a fitted estimator, this, `p` and `metric_params` must be its own.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
        The metric's parameters, such as the Minkowski weights ``{"w": ...}``.
    include_self : bool or "auto", default=False
        Whether a row is its own neighbour. "auto" is True for "connectivity".
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable metric.

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)
        The edges that leave each row.

    Examples
    --------
    >>> from fastml.neighbors import radius_neighbors_graph
    >>> radius_neighbors_graph([[0], [3], [1]], 1.5).toarray()
    array([[0., 0., 1.],
           [0., 0., 0.],
           [1., 0., 0.]])
    """
    estimator, queries = _estimator_and_queries(X, locals())
    return estimator.radius_neighbors_graph(queries, radius, mode)
