"""Lazy answers: a fitted model's method, applied to each chunk when it is computed."""

import copy
import itertools
import uuid
from contextlib import suppress
from typing import Any

import dask
import dask.array
import numpy as np
from sklearn import config_context, get_config
from sklearn.utils.validation import check_is_fitted

from fastml.dask._graphs import is_frame, plans_of
from fastml_kernels.runtime.thread_limits import thread_limit


class Question:
    """A method of a copy of the model, under scikit-learn's configuration as it is now.

    So a later fit or setting changes no earlier answer.
    """

    def __init__(self, model: Any, method: str, args: Any = (), kwargs: Any = None) -> None:
        check_is_fitted(model)
        self._model, self._method = copy.copy(model), method
        self._args, self._kwargs = args, kwargs or {}
        self._config, self._token = get_config(), uuid.uuid4().hex
        if outputs := getattr(model, "_sklearn_output_config", None):  # `set_output` changes it
            self._model._sklearn_output_config = dict(outputs)

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, X: Any) -> Any:
        """Return the answer for a chunk, or None if it has no rows."""
        if not X.shape[0]:
            return None
        with thread_limit(1), config_context(**self._config):
            return getattr(self._model, self._method)(X, *self._args, **self._kwargs)


def _answer(X: Any, question: Question, output: int | None, empty: np.ndarray) -> np.ndarray:
    if (answer := question(X)) is None:
        return empty
    return np.asarray(answer if output is None else answer[output])


def _frame_answer(X: Any, question: Question, empty: Any, start: float = np.nan) -> Any:
    if (answer := question(X)) is None:
        return empty
    return answer if np.isnan(start) else answer.set_axis(answer.index + int(start))


class _OfPartition:
    """Holds the arguments that Dask would take for partitions to align."""

    def __init__(self, question: Question, empty: Any) -> None:
        self._question, self._empty = question, empty

    def __dask_tokenize__(self) -> str:
        return self._question.__dask_tokenize__()

    def __call__(self, X: Any) -> Any:
        return _frame_answer(X, self._question, self._empty)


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
    """Return a Dask array with X's chunks of rows, or a list of them for several outputs.

    Where the method gives a pandas frame, as after `set_output`, return a Dask frame.
    """
    question, example = Question(model, method, args, kwargs), None
    if X.ndim < 2:
        raise ValueError("Expected a 2D Dask array or a frame, got one dimension instead.")
    chunks = plans_of({"X": X})["X"].chunks
    lengths = [np.nan] * len(chunks) if is_frame(X) else X.chunks[0]
    with suppress(ValueError):
        example = question(_stand_in(X, model))
    if example is None:  # a real row gives the shape, or else the error
        example = question(
            next(own for own in (chunk[:1].compute() for chunk in chunks) if len(own))
        )
    shared = dask.delayed(question, pure=False)
    if hasattr(example, "iloc"):
        empty = example.iloc[:0]
        if is_frame(X):
            empty = empty.set_axis(X._meta.index)
            return X.map_partitions(_OfPartition(question, empty), meta=empty)
        from dask.dataframe import from_delayed

        task = dask.delayed(_frame_answer, pure=False)
        starts = itertools.accumulate(lengths[:-1], initial=0)
        pairs = zip(chunks, starts, strict=True)
        return from_delayed([task(chunk, shared, empty, start) for chunk, start in pairs], empty)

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
