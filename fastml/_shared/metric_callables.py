"""Metrics that no kernel computes: through SciPy, NumPy or the user's own function."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import DataConversionWarning

from fastml._base.params import InvalidParameterError
from fastml._shared.boolean_metrics import BOOLEAN_METRICS, boolean_distances
from fastml._warnings import warn
from fastml_kernels.runtime.arrays import Floats, Matrix

DistanceFunction: TypeAlias = Callable[[Matrix, Matrix], Floats]

_NUMERIC = (
    "braycurtis",
    "canberra",
    "correlation",
    "hamming",
    "mahalanobis",
    "matching",
    "seuclidean",
)
UNCOMPILED_METRICS = (*BOOLEAN_METRICS, *_NUMERIC, "haversine", "nan_euclidean", "pyfunc")
_IN_SCIPY = {"manhattan": "cityblock", "matching": "hamming", "sokalmichener": "rogerstanimoto"}
# Any other named metric takes "w", a weight for each feature.
_PARAMETERS = {
    "haversine": (),
    "mahalanobis": ("V", "VI"),
    "minkowski": ("p", "w"),
    "nan_euclidean": ("squared", "missing_values", "copy"),
    "seuclidean": ("V",),
}


def _haversine(X: Floats, Y: Floats) -> Floats:
    """Return the angles between points of the sphere, given as (latitude, longitude) in radians."""
    if X.shape[1] != 2:
        raise ValueError("Haversine distance only valid in 2 dimensions")
    X, Y = X.astype(np.float64), Y.astype(np.float64)
    hav_latitude, hav_longitude = (np.sin((X[:, j, None] - Y[:, j]) / 2) ** 2 for j in range(2))
    hav_angle = hav_latitude + np.cos(X[:, :1]) * np.cos(Y[:, 0]) * hav_longitude
    return 2 * np.arcsin(np.sqrt(np.clip(hav_angle, 0, 1)))


def warn_of_degrees(X: Matrix, metric: Any) -> None:
    """Warn if the metric is haversine, and the rows can only be in degrees."""
    if metric != "haversine" or sparse.issparse(X) or X.shape[1] != 2:
        return
    latitude, longitude = np.abs(X, dtype=np.float64).max(axis=0)
    if latitude > np.pi / 2 + 1e-6 or longitude > 2 * np.pi + 1e-6:
        warn(
            "Some latitudes are beyond ±π/2, or longitudes beyond ±2π. The haversine metric takes "
            "(latitude, longitude) in radians: convert degrees with numpy.radians."
        )


def _nan_euclidean(
    X: Floats, Y: Floats, squared: bool = False, missing_values: float = np.nan, copy: bool = True
) -> Floats:
    """Return Euclidean distances over the features observed in both rows, scaled up to all."""
    X, Y = (np.where(rows == missing_values, np.nan, rows.astype(np.float64)) for rows in (X, Y))
    totals, n_observed = np.zeros((2, len(X), len(Y)))
    for x, y in zip(X.T, Y.T, strict=True):
        squares = (x[:, None] - y) ** 2
        totals += np.fmax(squares, 0)
        n_observed += squares >= 0
    totals *= X.shape[1] / np.where(n_observed, n_observed, np.nan)
    return totals if squared else np.sqrt(totals)


def _rows(X: Matrix) -> Any:
    return [X[i : i + 1] for i in range(X.shape[0])] if sparse.issparse(X) else X


def _each_pair(function: Callable[..., float], X: Matrix, Y: Matrix) -> Floats:
    others = _rows(Y)
    distances = [[function(x, y) for y in others] for x in _rows(X)]
    return np.array(distances, np.float64).reshape(X.shape[0], -1)


def _through_scipy(name: str, options: Mapping[str, Any], X: Matrix, Y: Matrix) -> Floats:
    dtype = bool if name in BOOLEAN_METRICS else np.float64
    return cdist(np.asarray(X, dtype), np.asarray(Y, dtype), _IN_SCIPY.get(name, name), **options)


def estimated_metric_params(
    metric: Any, options: Mapping[str, Any], X: Matrix
) -> dict[str, Floats]:
    """Return the variances or inverse covariance that the metric needs, if they are not given."""
    if metric == "seuclidean" and "V" not in options:
        return {"V": np.var(X, axis=0, ddof=1, dtype=np.float64)}
    if metric == "mahalanobis" and not {"V", "VI"} & set(options):
        return {"V": np.atleast_2d(np.cov(X.T))}
    return {}


def _check_parameter_names(metric: str, options: Mapping[str, Any]) -> None:
    known = _PARAMETERS.get(metric, ("w",))
    if unknown := [name for name in options if name not in known]:
        raise InvalidParameterError(
            f"The metric {metric!r} cannot take {', '.join(map(repr, unknown))}. "
            f"It takes {', '.join(map(repr, known)) or 'no parameters'}."
        )


def distance_function(metric: Any, options: Mapping[str, Any], X: Matrix) -> DistanceFunction:
    """Return the function from two sets of rows, which are like X, to their distance matrix."""
    options = dict(options)
    if metric == "pyfunc":
        metric = options.pop("func", None)
        if not callable(metric):
            raise ValueError("The pyfunc metric needs a callable as its 'func' parameter.")
    if callable(metric):
        return functools.partial(_each_pair, functools.partial(metric, **options))
    if not isinstance(metric, str):
        return metric.pairwise
    _check_parameter_names(metric, options)
    if sparse.issparse(X):
        raise InvalidParameterError(
            f"Metric {metric!r} not valid for sparse input: "
            "scipy distance metrics do not support sparse matrices. "
            "Use euclidean, manhattan, cosine or a callable, or pass a dense array."
        )
    if metric in ("haversine", "nan_euclidean"):
        return functools.partial(_haversine if metric == "haversine" else _nan_euclidean, **options)
    if metric == "mahalanobis" and "V" in options:
        options["VI"] = np.linalg.inv(options.pop("V"))
    needed = {"seuclidean": "V", "mahalanobis": "VI"}.get(metric)
    if needed and needed not in options:
        raise ValueError(
            f"The {needed!r} parameter is required for the {metric} metric when Y is passed."
            " Searches for neighbours need it too. Give it among the metric's parameters."
        )
    if metric in BOOLEAN_METRICS and X.dtype != bool:
        message = f"Data was converted to boolean for metric {metric}"
        warn(message, DataConversionWarning)
    if metric in BOOLEAN_METRICS and not options:  # SciPy takes weights
        return functools.partial(boolean_distances, metric)
    return functools.partial(_through_scipy, metric, options)
