"""How many threads `n_jobs=None` may use: the cores, the environment, and limits set in code.

`import fastml` loads this module, so that threadpoolctl knows of our threads from then on. Keep
its imports light.
"""

import functools
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

import threadpoolctl

from fastml_kernels.runtime import cgroups

# A Dask nanny writes its workers' variables, OMP_NUM_THREADS=1 among them, into the environment of
# the process that starts a local cluster, and leaves them there. This one is its signature.
DASK_HASH_SEED = "6640"

_own_limit: ContextVar[int] = ContextVar("fastml_thread_limit", default=sys.maxsize)
_threadpoolctl_limit: ContextVar[int] = ContextVar("fastml_pool_limit", default=sys.maxsize)


@contextmanager
def thread_limit(n_threads: int) -> Iterator[None]:
    """Use at most `n_threads` threads inside the block, wherever `n_jobs` is None.

    The limit belongs to the calling thread or asyncio task. Nested limits can only lower it.

    Parameters
    ----------
    n_threads : int
        At least 1.

    Examples
    --------
    >>> import fastml
    >>> with fastml.thread_limit(1):
    ...     fastml.metrics.pairwise_distances([[0, 0]], [[3, 4]])
    array([[5.]])
    """
    if not isinstance(n_threads, Integral) or n_threads < 1:
        raise ValueError(f"thread_limit takes an integer of at least 1, got {n_threads!r}.")
    token = _own_limit.set(min(int(n_threads), _own_limit.get()))
    try:
        yield
    finally:
        _own_limit.reset(token)


@functools.cache
def granted_cores() -> int:
    """Return the least of the cores that the process may run on and its cgroup's quota."""
    import joblib

    return math.ceil(min(joblib.cpu_count(), cgroups.cpu_quota()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=granted_cores.cache_clear)


def _dask_wrote_the_environment() -> bool:
    return os.environ.get("PYTHONHASHSEED") == DASK_HASH_SEED and "distributed" in sys.modules


_OMP_AT_IMPORT = "" if _dask_wrote_the_environment() else os.environ.get("OMP_NUM_THREADS", "")


@functools.cache
def _omp_before_dask() -> str:
    """Return OMP_NUM_THREADS as the user set it. A worker was started with Dask's, and obeys it."""
    import psutil  # which `distributed` requires

    return _OMP_AT_IMPORT or str(psutil.Process().environ().get("OMP_NUM_THREADS", ""))


def _process_limit() -> int:
    """Return the least of the granted cores, NUMBA_NUM_THREADS and OMP_NUM_THREADS."""
    omp = os.environ.get("OMP_NUM_THREADS", "")
    if omp == "1" and _dask_wrote_the_environment():
        omp = _omp_before_dask()
    limit = granted_cores()
    for setting in (os.environ.get("NUMBA_NUM_THREADS", ""), omp):
        outermost = setting.partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost) > 0:
            limit = min(limit, int(outermost))
    return limit


def default_threads() -> int:
    """Return the number of threads that `n_jobs=None` stands for, here and now."""
    return min(_process_limit(), _own_limit.get(), _threadpoolctl_limit.get())


class _Controller(threadpoolctl.LibController):
    """Lets `threadpool_limits` limit our threads as it does OpenMP's, which they stand in for."""

    user_api = "openmp"
    internal_api = "fastml"
    # threadpoolctl finds a pool by its shared library. Ours has none, so it goes by NumPy's.
    filename_prefixes = ("_multiarray_umath",)

    def get_num_threads(self) -> int:
        return min(_process_limit(), _threadpoolctl_limit.get())

    def set_num_threads(self, num_threads: int) -> None:
        is_limit = 0 < num_threads < _process_limit()  # else the default is being restored
        _threadpoolctl_limit.set(num_threads if is_limit else sys.maxsize)

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
