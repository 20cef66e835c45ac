"""What UMAP's parameters may be, alone and together."""

from typing import Any

from fastml._base import params
from fastml._shared.metric_names import METRIC
from fastml_kernels.runtime.capacity import require_memory

BYTES_PER_NEIGHBOUR = 48  # at the peak of a fit
_POSITIVE = params.real(0, ends="()")
RULES = {
    "n_neighbors": params.integer(2),
    "n_components": params.integer(1),
    "metric": METRIC,
    "metric_kwds": params.DICT | params.NONE,
    "n_epochs": params.integer(0) | params.NONE,
    "learning_rate": params.real(0),
    "init": params.one_of("auto", "spectral", "pca", "random") | params.ARRAY,
    "min_dist": params.real(0),
    "spread": _POSITIVE,
    "n_jobs": params.N_JOBS,
    "set_op_mix_ratio": params.real(0, 1, "[]"),
    "local_connectivity": params.real(0),
    "repulsion_strength": params.real(0),
    "negative_sample_rate": params.integer(0),
    "a": _POSITIVE | params.NONE,
    "b": _POSITIVE | params.NONE,
    "random_state": params.RANDOM_STATE,
    "target_n_neighbors": params.integer(2)
    | params.Rule("-1", lambda value: params.integer(-1).accepts(value) and value == -1),
    "target_metric": params.one_of("categorical") | METRIC | params.NONE,
    "target_metric_kwds": params.DICT | params.NONE,
    "target_weight": params.real(0, 1, "[]"),
    "transform_seed": params.integer(0),
    "verbose": params.VERBOSE,
}


def check_settings(model: Any, n_samples: int) -> None:
    """Refuse parameters that contradict each other, or do not suit so many rows."""
    for name in ("n_neighbors", "target_n_neighbors"):
        if (k := getattr(model, name)) > n_samples:
            raise ValueError(
                f"{name}={k} is more than the rows of X: n_samples = {n_samples}. Lower it."
            )
    if (model.a is None) != (model.b is None):
        raise ValueError("Give both a and b, or neither: then min_dist and spread set them.")
    if model.min_dist > model.spread:
        raise ValueError(f"min_dist={model.min_dist} must be at most spread={model.spread}.")
    if model.metric == "precomputed" and model.metric_kwds:
        raise ValueError("metric_kwds needs a metric other than 'precomputed'.")
    if model.target_metric == "precomputed":
        raise ValueError("target_metric cannot be 'precomputed'. Give the targets themselves.")
    if model.target_metric in ("categorical", None) and model.target_metric_kwds:
        raise ValueError("target_metric_kwds needs a target_metric for numeric targets.")
    n_bytes = BYTES_PER_NEIGHBOUR * int(model.n_neighbors) + 32 * int(model.n_components)
    require_memory(n_samples * n_bytes, "UMAP", "Lower n_neighbors or n_components.")
