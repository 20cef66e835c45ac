"""scikit-learn's parallel loops over fastml's estimators, without their processes.

`CalibratedClassifierCV(model, n_jobs=-1)` and its like start a process for each core, and each then
imports fastml and loads its kernels. Our fits use all the cores by themselves. So they run in turn,
in this process, until the cores' idle time would have paid for starting the others.
"""

import functools
import itertools
import time
from collections.abc import Iterable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from fastml._patch.hooks import replace

# About what a worker takes to start, import scikit-learn and fastml, and load its kernels
WORKER_START_SECONDS = 4.0


def defines_parallel(module: str) -> bool:
    """Return whether `delay_workers` must change the module."""
    return module == "sklearn.utils.parallel"


def _is_our_task(arguments: Iterable[Any]) -> bool:
    from fastml._base.foreign import is_own  # scikit-learn is still loading when the patch is made

    estimators = [argument for argument in arguments if hasattr(argument, "get_params")]
    return bool(estimators) and all(map(is_own, estimators))


def _would_start_workers(loop: Any) -> bool:
    """Return whether it has joblib's default processes, and returns a list in silence."""
    has_processes = type(loop._backend).__name__ == "LokyBackend" and loop.n_jobs != 1
    return has_processes and loop.return_as == "list" and not loop.verbose


def delay_workers(module: ModuleType, undo: ExitStack) -> None:
    """Make scikit-learn's `Parallel` start with our tasks in turn."""
    call = module.Parallel.__call__
    idle_seconds = 0.0  # of the average core, over all loops, since joblib keeps its workers

    @functools.wraps(call)
    def in_turn_first(loop: Any, iterable: Iterable[Any]) -> Any:
        nonlocal idle_seconds
        if not _would_start_workers(loop):
            return call(loop, iterable)
        n_workers = module.joblib.effective_n_jobs(loop.n_jobs)
        results: list[Any] = []
        tasks = iter(iterable)
        for task in tasks:
            _, arguments, _ = task
            if idle_seconds > WORKER_START_SECONDS or not _is_our_task(arguments):
                return results + call(loop, itertools.chain([task], tasks))
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            results += call(module.Parallel(n_jobs=1), [task])
            busy_seconds = (time.process_time() - cpu_start) / n_workers
            idle_seconds += max(0.0, time.perf_counter() - wall_start - busy_seconds)
        return results

    replace(module.Parallel, "__call__", in_turn_first, undo)
