"""The guard around every call of BLAS and LAPACK."""

import ctypes
import functools
import os
import sys
import threading
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

from fastml_kernels.runtime.threads import inherit_setting

ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"


class _Accelerate:
    """Apple's BLAS, which threadpoolctl lacks. A count is 1, or 0 for as many as it chooses."""

    internal_api = "accelerate"

    def __init__(self, framework: Any) -> None:
        self._framework = framework

    @property
    def num_threads(self) -> int:
        return int(self._framework.BLASGetThreading())

    def set_num_threads(self, count: int) -> None:
        self._framework.BLASSetThreading(count)


def _accelerate() -> list[_Accelerate]:
    """Return Apple's BLAS if its threads can be limited, which they can from macOS 15 on."""
    if sys.platform == "darwin":
        framework = ctypes.CDLL(ACCELERATE)
        if hasattr(framework, "BLASSetThreading"):
            return [_Accelerate(framework)]
    return []


def _is_per_thread(library: Any) -> bool:
    """Return whether a library is limited for the calling thread alone."""
    if library.internal_api == "openblas":
        # Microsoft's OpenMP has one limit for the whole process.
        return bool(library.threading_layer == "openmp" and os.name != "nt")
    return library.internal_api in ("mkl", "accelerate")


@functools.cache
def _libraries(*, per_thread: bool) -> list[Any]:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded first)

    loaded = [*ThreadpoolController().select(user_api="blas").lib_controllers, *_accelerate()]
    return [library for library in loaded if _is_per_thread(library) == per_thread]


def _set_threads(counts: list[int] | None, *, per_thread: bool) -> list[int]:
    """Set each library's number of threads, to 1 by default, and return the old numbers."""
    libraries = _libraries(per_thread=per_thread)
    old = [library.num_threads for library in libraries]
    for library, count in zip(libraries, counts or [1] * len(libraries), strict=True):
        # threadpoolctl obeys only the first thread that sets a limit, and ours may be set by any.
        OpenBLASController.clear_controlling_thread(force=True)
        library.set_num_threads(count)
        OpenBLASController.clear_controlling_thread()
    return old


class _SingleThreadedBlas:
    """Holds BLAS to one thread while any thread is inside a `with` block.

    BLAS gives other bits with other thread counts, so parallelism comes from our own blocks.
    OpenBLAS's limit is the process's: the first thread to enter sets it, and the last to leave
    restores it. MKL's and Accelerate's are each thread's own: each sets and restores it, and its
    helpers inherit it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: list[int] = []
        self._counts: list[int] = []
        self._own = threading.local()  # `.counts` of the libraries that are limited per thread

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._counts = _set_threads(None, per_thread=False)
            if not self.is_held_here():
                self._own.counts = _set_threads(None, per_thread=True)
            self._holders.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders.remove(threading.get_ident())
            if not self.is_held_here():
                _set_threads(self._own.counts, per_thread=True)
            if not self._holders:
                _set_threads(self._counts, per_thread=False)

    def is_held_here(self) -> bool:
        """Return whether the calling thread is inside a `with` block."""
        return threading.get_ident() in self._holders

    def forget_other_threads(self) -> None:
        """Drop the holders that did not survive a fork."""
        self._lock = threading.Lock()
        was_held = bool(self._holders)
        self._holders = [holder for holder in self._holders if holder == threading.get_ident()]
        if was_held and not self._holders:
            _set_threads(self._counts, per_thread=False)


def _limit_helper(is_held_by_caller: bool) -> None:
    if is_held_by_caller:
        _set_threads(None, per_thread=True)  # for good: the pool's threads are ours alone


single_threaded_blas = _SingleThreadedBlas()
inherit_setting(single_threaded_blas.is_held_here, _limit_helper)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.forget_other_threads)
