"""Where Dask's arrays and frames enter an estimator. Dask is imported only if one does."""

import abc
import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fastml import _dask
from fastml._dask import any_dask, has_rows, is_dask

Class = TypeVar("Class", bound=type)
Method = TypeVar("Method", bound=Callable[..., Any])
ROW_WISE = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "transform",
    "score_samples",
)
# A method that takes one of these beside X needs them from the same computation.
PER_ROW = frozenset({"y", "sample_weight", "offset"})


def in_memory(X: Any) -> Any:
    """Return a Dask collection computed, and anything else as it is."""
    return compute_together(X=X)[0]


def compute_together(**given: Any) -> tuple[Any, ...]:
    """Return arguments that describe the same rows, with the Dask ones from one computation.

    Messages call them by their keywords.
    """
    if any(map(is_dask, given.values())):
        given = _dask.compute_arguments(given)
    return tuple(given.values())


def predictions_and_targets(model: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
    """Return `model.predict(X)`, y and the weights in memory, where a Dask X need not fit."""
    if is_dask(X) and getattr(model, "_is_row_wise", True):
        arguments = {"X": X, "y": y, "sample_weight": sample_weight}
        return _dask.predict_by_chunk(_snapshot(model), arguments)
    X, y, sample_weight = compute_together(X=X, y=y, sample_weight=sample_weight)
    return model.predict(X), y, sample_weight


def _snapshot(model: Any) -> Any:
    """Return a copy of a fitted model that no later fit or `set_output` changes."""
    check_is_fitted(model)
    snapshot = copy.copy(model)
    if outputs := getattr(model, "_sklearn_output_config", None):
        snapshot._sklearn_output_config = dict(outputs)
    return snapshot


def reads_dask(method: Method) -> Method:
    """Mark a method that sees to its own Dask arguments, so that it is not wrapped."""
    method.reads_dask = True  # type: ignore[attr-defined]
    return method


def _computing(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not any_dask(args, kwargs):
            return method(self, *args, **kwargs)
        return _dask.call_in_memory(method, self, args, kwargs)

    return wrapper


def _lazy(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dask(X) and not ((args or kwargs) and any_dask(args, kwargs)):
            return method(self, X, *args, **kwargs)
        if any(map(has_rows, (*args, *kwargs.values()))):
            return _dask.call_in_memory(method, self, (X, *args), kwargs)
        categories = self._schema.categories if hasattr(self, "_schema") else {}
        return _dask.lazy_result(_snapshot(self), name, X, args, kwargs, categories)

    return wrapper


def _fit_then_transform(method: Callable[..., Any]) -> Callable[..., Any]:
    """Go round `set_output`'s wrapper of `fit_transform`, which would compute a lazy result."""

    @functools.wraps(method)
    def wrapper(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dask(X):
            return method(self, X, *args, **kwargs)
        return self.fit(X, *args, **kwargs).transform(X)

    return wrapper


def _takes_per_row(method: Callable[..., Any]) -> bool:
    code = inspect.unwrap(method).__code__
    names = PER_ROW.intersection(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    return any(method.__annotations__.get(name, Any) is not None for name in names)  # `y: None`


def _for_dask(cls: type, name: str, method: Any, is_ours: bool) -> Callable[..., Any] | None:
    """Return the method made to take Dask collections, or None if it needs no change."""
    if name in ROW_WISE and getattr(cls, "_is_row_wise", True):
        return _lazy(name, method)
    if name == "fit_transform":
        return _fit_then_transform(method) if hasattr(cls, "transform") else _computing(method)
    if name == "fit_predict":  # it calls `fit`
        return None
    return _computing(method) if is_ours and _takes_per_row(method) else None


def make_lazy_on_dask(cls: Class) -> Class:
    """Wrap a class's public methods: ours where they are defined, scikit-learn's in it.

    Row-wise methods become lazy, and those that take targets or weights compute them with X.
    """
    for base in cls.__mro__:
        is_ours = base.__module__.startswith("fastml.")
        if not is_ours and not base.__module__.startswith("sklearn."):
            continue
        for name, found in list(vars(base).items()):
            method = None if name[0] == "_" else getattr(found, "fn", found)  # in `available_if`
            if not inspect.isfunction(method) or hasattr(method, "reads_dask"):
                continue
            if not is_ours and inspect.getattr_static(cls, name) is not found:
                continue
            if wrapped := _for_dask(cls, name, method, is_ours):
                reads_dask(wrapped)
                wrapped = wrapped if method is found else available_if(found.check)(wrapped)
                setattr(base if is_ours else cls, name, wrapped)
    return cls


class AcceptsDask(abc.ABCMeta):
    """Wraps each class's methods, after `__init_subclass__` has added `set_output`'s wrappers.

    Those must be the inner ones, to see a chunk's result and not the lazy whole.
    """

    def __init__(cls, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        make_lazy_on_dask(cls)
