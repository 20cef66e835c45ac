"""Calls of an estimator's methods that have Dask arguments."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, TypeVar

import numpy as np

from fastml._dask._arrays import parts_of
from fastml._dask._detection import is_dask
from fastml._dask._fingerprints import RowsChangedError
from fastml._dask._pairing import computed_together, is_chunked
from fastml._dask._prediction import ModelCall
from fastml._dask._schedulers import active_scheduler

Result = TypeVar("Result")
# Starts of a job whose rows change under it. After the first, only a lost worker changes them.
MAX_STARTS = 4
# Arguments whose names end so are another set of rows, such as `X_val` and `y_val`.
OTHER_ROWS = ("_val", "_dev", "_test")


def _restarting(job: Callable[[bool], Result]) -> Result:
    """Return `job(have the rows changed before)`, from a run in which they did not change."""
    for attempt in range(MAX_STARTS):
        try:
            return job(attempt > 0)
        except RowsChangedError as error:
            reason = str(error)
    raise RuntimeError(
        f"{reason} That happened {MAX_STARTS} times. Write the rows to files, and read those."
    )


def compute_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments in memory, each set of rows from one computation."""
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in given.items():
        groups[next(filter(name.endswith, OTHER_ROWS), "")][name] = value

    def compute(_: bool) -> dict[str, Any]:
        found = dict(given)
        for group in groups.values():
            found |= computed_together(group)
        return found

    return _restarting(compute)


def predict_by_chunk(model: Any, given: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the model's predictions for X, made chunk by chunk, and the other arguments."""
    if not is_chunked(given["X"]):
        X, *others = compute_arguments(given).values()
        return model.predict(X), *others
    predict = ModelCall(model, "predict")
    predictions, *others = _restarting(lambda _: computed_together(given, predict)).values()
    if not (predictions := [value for value in predictions if value is not None]):
        raise ValueError("Found a Dask collection with 0 sample(s), but at least 1 is required.")
    return np.concatenate(predictions), *others


class _Call:
    """A method's arguments by name, those of `**kwargs` among them, but not an ignored y."""

    def __init__(self, method: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> None:
        signature = inspect.signature(method)
        signature.bind(model, *args, **kwargs)
        self._method, self._model = method, model
        names = list(signature.parameters)[1:]
        self.given: dict[str, Any] = dict(zip(names, args, strict=False)) | kwargs
        is_ignored = "y" in self.given and method.__annotations__.get("y", Any) is None
        self._ignored = {"y": self.given.pop("y")} if is_ignored else {}

    def run(self, given: Mapping[str, Any]) -> Any:
        return self._method(self._model, **given, **self._ignored)


def call_in_memory(method: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    """Call the method with its Dask arguments computed."""
    call = _Call(method, model, args, kwargs)
    return call.run(compute_arguments(call.given))


def call_on_parts(
    fit: Callable[..., Any], model: Any, args: Any, kwargs: Any, reset: Callable[[], None]
) -> Any:
    """Call `fit` with X, y and the weights in the same parts, and all else in memory.

    If a part turns out to have changed, no state of its rows is right, and the fit starts again.
    `reset` first puts the model back as it was.
    """
    call = _Call(fit, model, args, kwargs)
    if not is_chunked(call.given["X"]):
        return call.run(compute_arguments(call.given))
    rows = {
        name: call.given[name]
        for name in ("X", "y", "sample_weight")
        if call.given.get(name) is not None
    }
    rows |= compute_arguments(
        {name: value for name, value in rows.items() if is_dask(value) and not is_chunked(value)}
    )
    others = compute_arguments(
        {name: value for name, value in call.given.items() if name not in rows}
    )

    def job(have_changed: bool) -> Any:
        reset()
        with closing(active_scheduler(spills=have_changed)) as scheduler:
            return call.run(parts_of(rows, scheduler) | others)

    return _restarting(job)
