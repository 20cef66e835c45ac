"""The choice between fastml's engine and scikit-learn's."""

from collections.abc import Mapping
from typing import Any

from joblib.parallel import get_active_backend

from fastml._base.foreign import is_own, is_plain_pipeline, library_of, parts_of


def _models(estimator: Any, grid: Mapping[str, Any]) -> list[Any]:
    """Return what may be fitted last: the estimator, or each choice for a pipeline's last step."""
    if not is_plain_pipeline(estimator):
        return [estimator]
    match estimator.steps:
        case [*_, (str(name), last)]:
            choices = grid.get(name)
            return list(choices) if isinstance(choices, list | tuple) else _models(last, {})
    return [None]


def _model_settings(estimator: Any, grid: Mapping[str, Any]) -> list[Any]:
    """Return the grid's values for the parameters of what is fitted last."""
    prefix = f"{estimator.steps[-1][0]}__" if is_plain_pipeline(estimator) else ""
    return [values for name, values in grid.items() if str(name).startswith(prefix)]


def takes_our_route(estimator: Any, n_jobs: int | None, grids: Any = ()) -> bool:
    """Return whether a search runs on fastml's engine, and not on scikit-learn's.

    It does if some candidate ends in a model of ours, unless `n_jobs` asks for processes and some
    model holds foreign code. Callbacks follow each whole fit, so they too need scikit-learn's, and
    so does a backend of joblib's that leads to a cluster.
    """
    if type(get_active_backend()[0]).__module__ != "joblib._parallel_backends":
        return False
    if any(hasattr(part, "_skl_callbacks") for part in parts_of([estimator, grids])):
        return False
    listed = [grid for grid in grids if isinstance(grid, Mapping)] or [{}]
    models = [model for grid in listed for model in _models(estimator, grid)]
    if not any(library_of(model) == "fastml" for model in models):
        return False
    settings = [_model_settings(estimator, grid) for grid in listed]
    return n_jobs in (None, 1) or is_own([models, settings])
