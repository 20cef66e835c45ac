"""Lazy results: a fitted model's method, applied to each chunk when it is computed."""

import itertools
import uuid
import warnings
from contextlib import suppress
from typing import Any

import dask
import dask.array
import numpy as np
from scipy import sparse
from sklearn import config_context, get_config

from fastml._dask._graphs import is_frame, plans_of
from fastml_kernels.runtime.thread_limits import thread_limit


class ModelCall:
    """A model's method with its arguments, under scikit-learn's configuration as it is now."""

    def __init__(self, model: Any, method: str, args: Any = (), kwargs: Any = None) -> None:
        self._model, self._method = model, method
        self._args, self._kwargs = args, kwargs or {}
        self._config, self._token = get_config(), uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, X: Any) -> Any:
        """Return the result for a chunk, or None if it has no rows."""
        if not X.shape[0]:
            return None
        with thread_limit(1), config_context(**self._config):
            return getattr(self._model, self._method)(X, *self._args, **self._kwargs)


def _as_chunk(result: Any) -> Any:
    return result if sparse.issparse(result) else np.asarray(result)


def _array_result(X: Any, call: ModelCall, output: int | None, empty: Any) -> Any:
    if (result := call(X)) is None:
        return empty
    return _as_chunk(result if output is None else result[output])


def _frame_result(X: Any, call: ModelCall, empty: Any, start: float = np.nan) -> Any:
    if (result := call(X)) is None:
        return empty
    return result if np.isnan(start) else result.set_axis(result.index + int(start))


class _PartitionCall:
    """Holds the arguments that Dask would take for partitions to align."""

    def __init__(self, call: ModelCall, empty: Any) -> None:
        self._call, self._empty = call, empty

    def __dask_tokenize__(self) -> str:
        return self._call.__dask_tokenize__()

    def __call__(self, X: Any) -> Any:
        return _frame_result(X, self._call, self._empty)


def _example_row(X: Any, categories: dict[int, list[Any]]) -> Any:
    """Return a row like X's, made without computing any."""
    if not hasattr(X, "columns"):
        first = [categories[j][0] if categories.get(j) else 0 for j in range(X.shape[1])]
        return np.array([first], X.dtype)
    row = X._meta_nonempty.iloc[:1].copy()
    for j in (j for j in categories if categories[j] and j < row.shape[1]):
        row.isetitem(j, [categories[j][0]])
    return row


def lazy_result(
    model: Any, method: str, X: Any, args: Any, kwargs: Any, categories: dict[int, list[Any]]
) -> Any:
    """Return a Dask array with X's chunks of rows, or a list of them for several outputs.

    Where the method gives a pandas frame, as after `set_output`, return a Dask frame.
    Where it gives sparse rows, the chunks are sparse.
    `categories` holds the values that the model knows for each categorical column.
    """
    call = ModelCall(model, method, args, kwargs)
    example = None
    if X.ndim < 2:
        raise ValueError("Expected a 2D Dask array or a frame, got one dimension instead.")
    chunks = plans_of({"X": X})["X"].chunks
    lengths = [np.nan] * len(chunks) if is_frame(X) else X.chunks[0]
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # the row is made up
        example = call(_example_row(X, categories))
    if example is None:  # a real row gives the shape, or else the error
        example = call(next(row for row in (chunk[:1].compute() for chunk in chunks) if len(row)))
    shared = dask.delayed(call, pure=False)
    if hasattr(example, "iloc"):
        empty = example.iloc[:0]
        if is_frame(X):
            empty = empty.set_axis(X._meta.index)
            return X.map_partitions(_PartitionCall(call, empty), meta=empty)
        from dask.dataframe import from_delayed

        task = dask.delayed(_frame_result, pure=False)
        starts = itertools.accumulate(lengths[:-1], initial=0)
        pairs = zip(chunks, starts, strict=True)
        return from_delayed([task(chunk, shared, empty, start) for chunk, start in pairs], empty)

    def lazily(output: int | None, row: Any) -> Any:
        tasks = (
            dask.delayed(_array_result, pure=False)(chunk, shared, output, row[:0])
            for chunk in chunks
        )
        shapes = ((n, *row.shape[1:]) for n in lengths)
        pairs = zip(tasks, shapes, strict=True)
        return dask.array.concatenate(
            [dask.array.from_delayed(*pair, row.dtype, meta=row[:0]) for pair in pairs]
        )

    if isinstance(example, list):
        return [lazily(output, row) for output, row in enumerate(example)]
    return lazily(None, _as_chunk(example))
