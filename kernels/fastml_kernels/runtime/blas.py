"""The guard around every call of BLAS and LAPACK."""

import functools
import os
import threading
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController


@functools.cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded first)

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(counts: list[int]) -> list[int]:
    """Set each library's number of threads, and return the old numbers."""
    old = [library.num_threads for library in _libraries()]
    # threadpoolctl obeys only the first thread that sets a limit, and ours may be set by any.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()
    return old


class _SingleThreadedBlas:
    """Holds BLAS to one thread while any thread is inside a `with` block.

    BLAS gives other bits with other thread counts, and its setting is process-wide. So the first
    to enter sets it and the last to leave restores it. Parallelism comes from our own blocks.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: list[int] = []
        self._counts: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._counts = _set_threads([1] * len(_libraries()))
            self._holders.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders.remove(threading.get_ident())
            if not self._holders:
                _set_threads(self._counts)

    def forget_other_threads(self) -> None:
        """Drop the holders that did not survive a fork."""
        self._lock = threading.Lock()
        was_held = bool(self._holders)
        self._holders = [holder for holder in self._holders if holder == threading.get_ident()]
        if was_held and not self._holders:
            _set_threads(self._counts)


single_threaded_blas = _SingleThreadedBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.forget_other_threads)
