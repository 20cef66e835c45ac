"""A driver's function, packed for the workers with all that it refers to but the rows."""

import ctypes
import functools
import importlib
import io
import os
import pickle
import platform
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn import config_context, get_config

from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.thread_limits import thread_limit

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@functools.cache
def _reuse_freed_memory() -> None:
    """Let a worker keep 128 MiB that it has freed.

    Dask's default makes glibc return every temporary array to the system, and the page faults of
    the next one cost half as much again as the work. Any other setting is the user's, and stays.
    """
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**27)


class _Part:
    """One part of a `DistributedArray`, which is sliced by the rows' numbers in the whole."""

    def __init__(self, values: Any, start: int, n_rows: int) -> None:
        self._values, self._start, self.shape = values, start, (n_rows, *values.shape[1:])

    def __getitem__(self, cut: slice) -> Any:
        return self._values[cut.start - self._start : cut.stop - self._start]


class PackedFunction:
    """The function as it is now, so that Dask may run it again later and get the same.

    Kernels go by name, and so come from each worker's own cache.
    """

    def __init__(self, function: Callable[..., Any], needed: list[DistributedArray]) -> None:
        """Add to `needed` the arrays whose parts the function must be given."""
        import cloudpickle

        def persistent_id(value: Any) -> Any:
            if isinstance(value, DistributedArray):
                if all(value is not known for known in needed):
                    needed.append(value)
                return "part", [value is known for known in needed].index(True), len(value)
            if hasattr(type(value), "is_remote") and not isinstance(value, type):
                return "source", {
                    name: getattr(value, name) for name in ("shape", "size", "dtype", "is_sparse")
                }
            if hasattr(value, "py_func") and value.py_func.__module__.startswith("fastml_kernels"):
                return "kernel", value.py_func.__module__, value.py_func.__name__
            return None

        pickler = type(
            "Pickler", (cloudpickle.Pickler,), {"persistent_id": staticmethod(persistent_id)}
        )
        pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(function)
        self.content, self._errors = file.getvalue(), np.geterr()
        self._config = get_config()

    def run(self, start: int, parts: Sequence[Any], *arguments: Any) -> Any:
        """Call the function on one thread: Dask's own threads fill the cores."""

        def restore(reference: tuple[Any, ...]) -> Any:
            kind, *details = reference
            if kind == "part":
                return _Part(parts[details[0]], start, details[1])
            if kind == "source":
                return SimpleNamespace(**details[0])
            return getattr(importlib.import_module(details[0]), details[1])

        _reuse_freed_memory()
        unpickler = type(
            "Unpickler", (pickle.Unpickler,), {"persistent_load": staticmethod(restore)}
        )
        function = unpickler(io.BytesIO(self.content)).load()
        with (
            thread_limit(1),
            single_threaded_blas,
            np.errstate(**self._errors),
            config_context(**self._config),
        ):
            try:
                return function(*arguments)
            except ValueError as error:
                if start and "row " in str(error):
                    error.args = (f"{error} Rows are counted from that of the chunk, {start:,}.",)
                raise
