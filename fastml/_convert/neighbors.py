"""Nearest neighbours. The model is its training rows, and each library builds its own index."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import VALID_METRICS

from fastml._convert.conversion import DROP, UNSUPPORTED, Conversion, Fields, attributes, refuse
from fastml._shared.metric_names import canonical
from fastml_kernels.runtime.arrays import Floats

_POWERS = {"manhattan": 1, "euclidean": 2, "chebyshev": np.inf}
# The rounding of a squared distance, relative to a column's variance, that calls for a tree.
MAX_ROUNDING = 1e-9


def _has_fixed_power(metric: Any) -> bool:
    return isinstance(metric, str) and canonical(metric) in _POWERS


def their_params(ours: Any) -> Fields:
    """Return the metric in their terms, and an algorithm of theirs that serves it."""
    if ours.algorithm == "approximate":
        cause = "scikit-learn has no approximate search, so it would find other neighbours"
        refuse(ours, cause, "Call set_params(algorithm='auto') first, to search exactly.")
    metric, p, options = ours.metric, ours.p, ours.metric_params or {}
    if _has_fixed_power(metric) and options:  # they read weights only under the name "minkowski"
        if options.keys() != {"w"}:
            return {"metric_params": UNSUPPORTED}
        metric, p = "minkowski", _POWERS[canonical(metric)]
    if canonical(metric) == "minkowski":
        metric = "minkowski"
        if p is None and "p" not in options:
            p = 2
    # Our trees take more metrics than theirs, and the algorithm is only a hint.
    is_served = metric in VALID_METRICS.get(ours.algorithm, ()) or callable(metric)
    if metric == "minkowski" and ours.algorithm != "brute":
        is_weighted = options.get("w") is not None
        is_served = options.get("p", p) >= 1 and not (is_weighted and ours.algorithm == "kd_tree")
    algorithm = ours.algorithm if is_served else "auto"
    return {"metric": metric, "p": p, "algorithm": algorithm, "recall": DROP}


def our_params(theirs: Any) -> Fields:
    """We would obey options that they ignore."""
    has_options = _has_fixed_power(theirs.metric) and theirs.metric_params
    return {"metric_params": UNSUPPORTED} if has_options else {}


def _is_far_from_zero(X: Floats) -> bool:
    """Return whether |x|² − 2x·y + |y|², which their brute force computes, loses the distances."""
    variances = X.var(axis=0, dtype=np.float64)
    largest = np.maximum(X.max(axis=0), -X.min(axis=0)).astype(np.float64)
    rounding = np.finfo(np.float64).eps * (largest @ largest)
    return rounding > MAX_ROUNDING * variances.min(where=variances > 0, initial=np.inf)


def build_index(ours: Any, theirs: Any, y: Any = None) -> Fields:
    """Fit theirs to copies of the rows, and return the attributes which that has overwritten."""
    X = ours._fit_X.copy()
    is_euclidean = ours.effective_metric_ in ("euclidean", "l2") and not sparse.issparse(X)
    try:
        theirs.fit(X, y)
    except (TypeError, ValueError) as error:
        cause = f"scikit-learn cannot index its rows ({str(error).partition('. ')[0]})"
        refuse(ours, cause, "Use a metric that both libraries take for such rows.")
    if is_euclidean and theirs._fit_method == "brute" and _is_far_from_zero(X):
        theirs.set_params(algorithm="kd_tree").fit(X, y)
    return attributes(ours, "feature_names_in_", "classes_")


def _their_classifier(ours: Any, theirs: Any) -> Fields:
    return build_index(ours, theirs, ours._labels if ours.outputs_2d_ else ours._labels[:, 0])


def _their_regressor(ours: Any, theirs: Any) -> Fields:
    targets = ours._targets[:, 0] if ours._is_flat else ours._targets
    return build_index(ours, theirs, targets.copy())


def our_rows(theirs: Any, ours: Any) -> Fields:
    """Return our fields for the rows that theirs was fitted to."""
    X = theirs._fit_X
    ours._store_samples(X if sparse.issparse(X) else np.asarray(X), None)
    return attributes(ours, "n_samples_fit_", "_fit_X", "_max_abs")


def _our_classifier(theirs: Any, ours: Any) -> Fields:
    classes = theirs.classes_ if theirs.outputs_2d_ else [theirs.classes_]
    labels = theirs._y.reshape(len(theirs._y), -1)
    return our_rows(theirs, ours) | {"_classes": classes, "_labels": labels}


def _our_regressor(theirs: Any, ours: Any) -> Fields:
    y = np.asarray(theirs._y, np.float64)
    return our_rows(theirs, ours) | {"_targets": y.reshape(len(y), -1), "_is_flat": y.ndim == 1}


def _conversion(their_state: Any, our_state: Any) -> Conversion:
    return Conversion((), their_state, our_state, their_params, our_params)


CONVERSIONS = {
    "KNeighborsClassifier": _conversion(_their_classifier, _our_classifier),
    "KNeighborsRegressor": _conversion(_their_regressor, _our_regressor),
    "KNeighborsTransformer": _conversion(build_index, our_rows),
    "NearestNeighbors": _conversion(build_index, our_rows),
}
