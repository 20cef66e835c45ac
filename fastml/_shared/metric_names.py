"""From a metric's name and parameters to the strategy that kernels run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml._base import params
from fastml._shared.metric_callables import UNCOMPILED_METRICS
from fastml._warnings import warn
from fastml_kernels.distance import metrics

_POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}
_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}
_NAMES = {
    *_POWERS,
    *_ALIASES,
    *UNCOMPILED_METRICS,
    "minkowski",
    "sqeuclidean",
    "cosine",
    "precomputed",
}
METRIC = (
    params.one_of(*sorted(_NAMES))
    | params.CALLABLE
    | params.Rule("a DistanceMetric", lambda value: hasattr(value, "pairwise"))
)
POWER = params.real(0, np.inf, "(]")


def canonical(metric: Any) -> Any:
    """Return the one name for a metric that has several."""
    return _ALIASES.get(metric, metric) if isinstance(metric, str) else metric


def minkowski_name(p: float) -> str:
    """Return the name of the unweighted Minkowski metric of this power."""
    return next((name for name, power in _POWERS.items() if power == p), "minkowski")


def effective_metric(metric: Any, p: Any, given: Any) -> tuple[Any, dict[str, Any]]:
    """Return the metric that an estimator's `metric`, `p` and `metric_params` mean."""
    options = dict(given or {})
    if canonical(metric) != "minkowski":
        return metric, options
    p, w = options.pop("p", 2 if p is None else p), options.pop("w", None)
    if w is None and minkowski_name(p) != "minkowski":
        return minkowski_name(p), options
    return "minkowski", {**options, "p": p, "w": w}


def warn_if_p_given_twice(p: Any, options: Any) -> None:
    """Warn if the power is given twice."""
    if p is not None and "p" in (options or ()):
        message = "Parameter p is found in metric_params, so the parameter p itself is ignored."
        warn(message, SyntaxWarning)


def check_feature_weights(w: Any, n_features: int, name: str = "w") -> Any:
    """Return None, or one weight for each feature."""
    if w is None:
        return None
    weights = np.array(w, np.float64)
    if weights.shape != (n_features,):
        raise ValueError(
            f"{name} needs one weight for each of {n_features} features: "
            f"its shape is {weights.shape}."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"{name} cannot contain negative weights, NaN or infinity.")
    return weights


def strategy_for(metric: Any, options: Mapping[str, Any], n_features: int) -> metrics.Metric | None:
    """Return the strategy for a metric and its parameters, or None if no kernel computes it."""
    name, given = canonical(metric), set(options)
    if not isinstance(name, str):
        return None
    if name == "euclidean" and given <= {"squared", "X_norm_squared", "Y_norm_squared"}:
        return metrics.Euclidean(1.0 if options.get("squared") else 2.0)
    if name == "sqeuclidean" and not given:
        return metrics.Euclidean(1.0)
    if name == "cosine" and not given:
        return metrics.cosine(n_features)
    if (name in _POWERS and given <= {"w"}) or (name == "minkowski" and given <= {"p", "w"}):
        p = options.get("p", _POWERS.get(name, 2))
        params.check_params("the Minkowski metric", {"p": POWER}, {"p": p})
        return metrics.minkowski(p, n_features, check_feature_weights(options.get("w"), n_features))
    return None


def takes_sparse(strategy: metrics.Metric | None) -> bool:
    """Return whether there is a kernel for this strategy on sparse rows."""
    return isinstance(strategy, metrics.Euclidean | metrics.Manhattan | metrics.Cosine)
