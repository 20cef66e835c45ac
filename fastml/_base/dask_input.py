"""Where Dask's arrays and frames enter an estimator. Dask is imported only if one does."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from sklearn.utils.metaestimators import available_if

Class = TypeVar("Class", bound=type)
ROW_WISE = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "transform",
    "score_samples",
)


def is_dask(X: Any) -> bool:
    """Return whether this is a Dask collection."""
    return hasattr(type(X), "__dask_graph__")


def in_memory(X: Any) -> Any:
    """Return a Dask collection computed, and anything else as it is."""
    return X.compute() if is_dask(X) else X


def spread_arguments(fit: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Return a fit's arguments by name, with X, y and the weights in the same parts."""
    from fastml.dask._arrays import Parts

    given = dict(list(inspect.signature(fit).bind(model, *args, **kwargs).arguments.items())[1:])
    given["X"] = X = Parts.of(given["X"])
    for name in ("y", "sample_weight")[not model.__sklearn_tags__().target_tags.required :]:
        if given.get(name) is not None:
            given[name] = X.beside(given[name], name)
    return given


def _lazy_on_dask(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def answer(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *args, **kwargs)
        from fastml.dask._lazy import lazy_answer

        return lazy_answer(self, name, X, args, kwargs)

    answer.is_lazy_on_dask = True  # type: ignore[attr-defined]
    return answer


def make_lazy_on_dask(cls: Class) -> Class:
    """Wrap a class's row-wise methods: ours where they are defined, scikit-learn's in it."""
    for base in cls.__mro__:
        is_ours = base.__module__.startswith("fastml.")
        for name in vars(base).keys() & set(ROW_WISE):
            method = getattr(found := vars(base)[name], "fn", found)  # inside `available_if`
            is_inherited = base.__module__.startswith("sklearn.") and (
                inspect.getattr_static(cls, name) is found
            )
            if (is_ours or is_inherited) and not hasattr(method, "is_lazy_on_dask"):
                lazy = _lazy_on_dask(name, method)
                wrapped = lazy if method is found else available_if(found.check)(lazy)
                setattr(base if is_ours else cls, name, wrapped)
    return cls
