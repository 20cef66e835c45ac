"""Tasks that each need a copy of all the rows, such as growing some of a forest's trees."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn import config_context, get_config

from fastml._dask._arrays import Parts, joined


def _concatenated(parts: Sequence[Any] | None) -> Any:
    """Return the parts of an array or a frame end to end."""
    if parts is None:
        return None
    if isinstance(parts[0], np.ndarray):
        return joined(parts)
    from dask.dataframe.dispatch import concat

    return concat(parts)  # pandas' own would drop a category dtype whose values differ by part


def _run(function: Callable[..., Any], task: Any, config: dict[str, Any], *arrays: Any) -> Any:
    with config_context(**config):
        return function(task, *map(_concatenated, arrays))


class Workers:
    """The workers that hold the parts of X. A scheduler with no cluster counts as one worker."""

    def __init__(self, X: Parts) -> None:
        self._scheduler = X.scheduler
        resources = X.scheduler.workers()
        self._addresses = list(resources)
        # Each worker's number of threads, which is None if it may use all the cores.
        self.n_threads = [n_threads for n_threads, _ in resources.values()]
        # The bytes of memory of the worker that has least.
        self.min_memory = min(memory for _, memory in resources.values())

    def __len__(self) -> int:
        return len(self._addresses)

    def map(self, function: Callable[..., Any], tasks: Sequence[Any], *arrays: Any) -> list[Any]:
        """Return `function(tasks[i], *whole arrays)` as worker i computes it, for each task.

        Each array is a `Parts` or None. The function runs under the caller's scikit-learn
        configuration, and on another worker if its own is lost.
        """
        parts = [None if array is None else array.handles for array in arrays]
        handles = [
            self._scheduler.call_on(self._addresses[i], _run, function, task, get_config(), *parts)
            for i, task in enumerate(tasks)
        ]
        return self._scheduler.fetch(handles)
