"""Passes over parts that each remember something from one pass to the next."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fastml.dask._arrays import Parts
from fastml.dask._parcels import Parcel
from fastml_kernels.runtime.rows import add_results
from fastml_kernels.runtime.spread import Spread
from fastml_kernels.runtime.threads import spans

# Results that one task adds up. The client adds no more than so many.
FAN_IN = 16
# A guess at what a part remembers of each row, which keeps Dask from moving it lightly.
ROW_BYTES = 64


class _Memory:
    """Each pass changes it in place, and is a task that depends on the last.

    So after a worker's loss, Dask replays the passes of its parts from the first.
    """

    def __init__(self, n_rows: int) -> None:
        self.state: dict[str, Any] = {}
        self.n_rows, self.n_passes, self.result = n_rows, 0, None

    def __sizeof__(self) -> int:
        return ROW_BYTES * self.n_rows


def _pass(
    parcel: Parcel, number: int, n_given: int, start: int, end: int, memory: Any, *parts: Any
) -> _Memory:
    memory = memory or _Memory(end - start)
    if memory.n_passes == number:
        memory.n_passes = -1  # in case it fails half done
        memory.result = parcel.run(start, parts[n_given:], memory.state, start, *parts[:n_given])
        memory.n_passes = number + 1
    if memory.n_passes != number + 1:
        raise RuntimeError("A Dask worker was lost, and its share of the fit with it. Fit again.")
    return memory


class _Sum:
    """Hides results from Dask, which would take their tuples and lists apart."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _result(memory: _Memory) -> _Sum:
    return _Sum(memory.result)


def _added(results: Sequence[_Sum]) -> _Sum:
    values = [own.value for own in results if own.value is not None]
    return _Sum(functools.reduce(add_results, values) if values else None)


class Passes:
    """Runs `function(state, first row, *parts)` on each part. The state is the part's own dict."""

    def __init__(self, X: Parts) -> None:
        self._X, self._n_passes = X, 0
        self._memories: list[Any] = [None] * len(X.handles)

    def total(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """Return the sum of the results, in order.

        Lists join, tuples add by field, None is nothing.
        """
        X, scheduler = self._X, self._X.scheduler
        needed: list[Spread] = []
        shared = X.columns_of([Parcel(function, needed), self._n_passes, len(arrays)])
        own = X.edges[:-1], X.edges[1:], self._memories, *X.columns_of([*arrays, *needed])
        self._memories = scheduler.keep(scheduler.call(_pass, *shared, *own))
        self._n_passes += 1
        if not scheduler.is_cluster:
            return _added([_result(memory) for memory in self._memories]).value
        results = scheduler.call(_result, self._memories)
        while len(results) > FAN_IN:
            results = scheduler.call(_added, [results[cut] for cut in spans(len(results), FAN_IN)])
        return _added(scheduler.fetch(results)).value
