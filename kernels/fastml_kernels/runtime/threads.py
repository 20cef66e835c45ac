"""A thread pool that is safe after a fork and under other Python threads.

Kernels are serial and release the GIL. Drivers cut their work into pieces that don't depend on
the number of threads, and combine the results in order, so the bits don't depend on it either.
"""

import contextvars
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fastml_kernels.runtime.thread_limits import default_threads, granted_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# Multiply-adds that outweigh handing work to another thread, which takes about 0.1 ms.
WORK_PER_THREAD = 2_000_000
# Multiply-adds in one call of a kernel. Fewer answer Ctrl-C sooner; more spend less in Python.
WORK_PER_CALL = 200_000_000
# On Windows, Ctrl-C does not end a wait for a lock. So no wait is longer than this.
INTERRUPT_SECONDS = 0.1

_current = threading.local()  # `.job` is the job that this thread works on, if any
_inherited: list[tuple[Callable[[], Any], Callable[[Any], object]]] = []


def inherit_setting(read: Callable[[], Result], adopt: Callable[[Result], object]) -> None:
    """Pass a thread-local setting on: before a job, each helper calls `adopt(caller's read())`.

    Context variables, such as NumPy's `errstate`, are passed on without this.
    """
    _inherited.append((read, adopt))


def thread_count(n_jobs: int | None, work: float = float("inf")) -> int:
    """Return how many threads to use for about `work` multiply-adds.

    A negative `n_jobs` counts back from all cores, as in joblib.
    """
    if work < 2 * WORK_PER_THREAD or getattr(_current, "job", None) is not None:
        return 1
    if n_jobs is None:
        n_jobs = default_threads()
    elif n_jobs < 0:
        n_jobs = granted_cores() + 1 + n_jobs
    return max(1, int(min(n_jobs, work / WORK_PER_THREAD)))


class _Cancelled(BaseException):
    """Unwinds a piece of work whose job was interrupted."""


def check_interrupt() -> None:
    """Stop here if the caller of the job was interrupted. Long pieces call this between kernels."""
    job = getattr(_current, "job", None)
    if job is not None and job.cancelled:
        raise _Cancelled


class _Job:
    """Items that any thread may take, one at a time and in order."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.function: Any = function
        self.items = items
        self.results: list[Any] = [None] * len(items)
        self.errors: dict[int, BaseException] = {}
        self.unstarted = iter(range(len(items)))
        self.cancelled = False
        self.helpers = 0
        self.context = contextvars.copy_context()
        self.settings = [(adopt, read()) for read, adopt in _inherited]
        # Enter the lock, not the condition: Ctrl-C in the condition's Python code would keep it.
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)

    def work(self) -> None:
        _current.job = self
        try:
            while not (self.errors or self.cancelled):
                with self.lock:
                    index = next(self.unstarted, None)
                if index is None:
                    return
                try:
                    self.results[index] = self.function(self.items[index])
                except (Exception, _Cancelled) as error:
                    self.errors[index] = error
        finally:
            _current.job = None

    def help(self) -> None:
        with self.lock:
            self.helpers += 1
        try:
            for adopt, setting in self.settings:
                adopt(setting)
            self.context.copy().run(self.work)
        except BaseException as error:  # such as SystemExit from a user's callable
            self.errors[-1] = error
        finally:
            with self.lock:
                self.helpers -= 1
                self.changed.notify()

    def lead(self, n_helpers: int) -> list[Any]:
        """Work beside the helpers, and return only when none of them is still writing."""
        try:
            _pool.offer(self, n_helpers)
            self.work()
            self._wait()
        finally:
            self.cancelled = True
            self._wait()
            results = self.results
            # A worker may hold the job for long after this: leave no data in it.
            self.function, self.items, self.results = None, (), []
            self.context = contextvars.Context()
        if self.errors:
            raise self.errors.pop(min(self.errors))
        return results

    def _wait(self) -> None:
        with self.lock:
            while self.helpers > 0:
                self.changed.wait(INTERRUPT_SECONDS)


class _Pool:
    """Daemon threads, started when first needed. A forked child starts its own."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.size = 0
        self.lock = threading.Lock()

    def offer(self, job: _Job, n_helpers: int) -> None:
        with self.lock:
            while self.size < n_helpers:
                threading.Thread(target=self._serve, name="fastml", daemon=True).start()
                self.size += 1
        for _ in range(n_helpers):
            self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            self.jobs.get().help()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> list[Result]:
    """Return `[function(item) for item in items]`, computed on `n_threads` threads.

    The calling thread is one of them. Calls made from inside `function` run inline. If items
    fail, the error of the first is raised.
    """
    n_helpers = min(n_threads, len(items)) - 1
    if n_helpers < 1 or getattr(_current, "job", None) is not None:
        results = []
        for item in items:
            check_interrupt()
            results.append(function(item))
        return results
    return _Job(function, items).lead(n_helpers)


def spans(length: int, size: float) -> list[slice]:
    """Cut `range(length)` into consecutive slices of `size` items, but at least one."""
    step = max(1, int(size))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def even_spans(length: int, largest: float, n_threads: int, multiple: int = 1) -> list[slice]:
    """Cut `range(length)` into slices of at most about `largest` that threads share evenly.

    The cuts depend on `n_threads`: use this only where each item's result stands alone.
    """
    rounds = max(1, -(-length // (max(1, int(largest)) * n_threads)))
    return spans(length, -(-length // (rounds * n_threads * multiple)) * multiple)
