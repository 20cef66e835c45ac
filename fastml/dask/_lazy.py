"""Lazy answers: a fitted model's method, applied to each chunk when it is computed."""

import copy
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml_kernels.runtime.thread_limits import thread_limit


class _Question:
    """A copy of the model, so that a later fit changes no earlier answer."""

    def __init__(self, model: Any, method: str, args: Any, kwargs: Any) -> None:
        self._asked = copy.copy(model), method, args, kwargs

    def ask(self, X: Any) -> Any:
        model, method, args, kwargs = self._asked
        with thread_limit(1):
            return getattr(model, method)(X, *args, **kwargs)


def _answer(X: Any, question: _Question, output: int | None, empty: np.ndarray) -> np.ndarray:
    if not len(X):
        return empty
    return np.asarray(question.ask(X) if output is None else question.ask(X)[output])


def _stand_in(X: Any, model: Any) -> Any:
    """Return a row like X's, made without computing any."""
    categories = model._schema.categories if hasattr(model, "_schema") else {}
    if not hasattr(X, "columns"):
        first = [categories[j][0] if categories.get(j) else 0 for j in range(X.shape[1])]
        return np.array([first], X.dtype)
    row = X._meta_nonempty.iloc[:1].copy()
    for j in (j for j in categories if categories[j] and j < row.shape[1]):
        row.isetitem(j, [categories[j][0]])
    return row


def lazy_answer(model: Any, method: str, X: Any, args: Any, kwargs: Any) -> Any:
    """Return a Dask array with X's chunks of rows, or a list of them for several outputs."""
    import dask
    import dask.array

    check_is_fitted(model)
    if X.ndim < 2:
        raise ValueError("Expected a 2D Dask array or a frame, got one dimension instead.")
    if hasattr(X, "rechunk"):
        X = X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
        chunks, lengths = X.to_delayed().ravel(), X.chunks[0]
    else:
        chunks, lengths = X.to_delayed(), [np.nan] * X.npartitions
    question, example = _Question(model, method, args, kwargs), None
    with suppress(ValueError):
        example = question.ask(_stand_in(X, model))
    if example is None:  # a real row gives the shape, or else the error
        example = question.ask(
            next(own for own in (chunk[:1].compute() for chunk in chunks) if len(own))
        )
    shared = dask.delayed(question, pure=False)

    def lazily(output: int | None, row: np.ndarray) -> Any:
        tasks = (
            dask.delayed(_answer, pure=False)(chunk, shared, output, row[:0]) for chunk in chunks
        )
        shapes = ((n, *row.shape[1:]) for n in lengths)
        return dask.array.concatenate(
            [dask.array.from_delayed(*pair, row.dtype) for pair in zip(tasks, shapes, strict=True)]
        )

    return (
        [lazily(*pair) for pair in enumerate(example)]
        if isinstance(example, list)
        else lazily(None, np.asarray(example))
    )
