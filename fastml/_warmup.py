"""Compiling every kernel ahead of its use, by running the registry on all cores."""

import multiprocessing
import warnings
from collections import defaultdict
from concurrent.futures import FIRST_COMPLETED, Future, wait

from joblib.externals.loky import ProcessPoolExecutor

from fastml._base import params
from fastml._warnings import warn
from fastml_kernels.registry import compile_entries, select
from fastml_kernels.runtime.cache import writable_folder
from fastml_kernels.runtime.lifeline import exit_when_closed
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.targets import TARGET, Target, find_target
from fastml_kernels.runtime.threads import INTERRUPT_SECONDS, thread_count

# A process that compiles takes about half a gigabyte. More would only wait for the largest group.
MAX_PROCESSES = 16
_RULES = {"n_jobs": params.N_JOBS, "verbose": params.VERBOSE}


def warmup(
    *names: str, target: str | None = None, n_jobs: int | None = None, verbose: int = 0
) -> None:
    """Compile the kernels now, so that no later call has to, in this process or another.

    Parameters
    ----------
    *names : str
        Kernels such as "nearest.tree.euclidean", or groups such as "nearest". The default is all.
    target : {"x86-64-v4", "x86-64-v3", "x86-64-v2", "armv8", "generic"}, default=None
        The instruction set of the machines that will use the cache. None is this machine's.
    n_jobs : int, default=None
        The number of processes. None uses all the cores that this process may.
    verbose : int, default=0
        1 shows a progress bar.

    Examples
    --------
    >>> import fastml
    >>> fastml.warmup("votes")
    """
    params.check_params("warmup", _RULES, locals())
    chosen = TARGET if target is None else find_target(str(target))
    entries = select(names)
    groups = defaultdict(list)  # the entries of a group share most of their code
    for entry in entries:
        groups[entry.name.partition(".")[0]].append(entry.name)
    n_processes = min(thread_count(n_jobs), len(groups), MAX_PROCESSES)
    if writable_folder() is None:
        problem = "No cache folder is writable, so other processes will compile again. "
        remedy = "Set NUMBA_CACHE_DIR to a writable folder."
        if chosen != TARGET:
            raise ValueError(problem + remedy)
        warn(problem + remedy, RuntimeWarning)
        n_processes = 1
    if multiprocessing.current_process().daemon:  # such as a Dask worker, which may start none
        if chosen != TARGET:
            raise ValueError(
                f"A daemon process cannot compile for {chosen.name}, which takes other processes. "
                f"Start it with FASTML_TARGET={chosen.name}."
            )
        n_processes = 1
    with progress("compiling", len(entries), verbose, "kernel") as advance:
        if n_processes == 1 and chosen == TARGET:
            for entry in entries:
                compile_entries([entry.name])
                advance(1)
        else:
            with warnings.catch_warnings():
                # loky replaces a process that has grown by 300 MB, and takes that for a leak.
                warnings.filterwarnings("ignore", "A worker stopped")
                _compile_in_processes(list(groups.values()), chosen, n_processes, advance)


def _compile_in_processes(
    groups: list[list[str]], target: Target, n_processes: int, advance: Advance
) -> None:
    """The largest groups start first, so that none is left running alone at the end."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    executor = ProcessPoolExecutor(
        n_processes,
        initializer=exit_when_closed,
        initargs=(receiver,),
        env={"FASTML_TARGET": target.name},
    )
    waiting = sorted(groups, key=len)
    running: dict[Future[None], int] = {}  # with the number of entries in each
    try:
        while waiting or running:
            # A queue in the executor could not be dropped cleanly on Ctrl-C.
            while waiting and len(running) < n_processes:
                group = waiting.pop()
                running[executor.submit(compile_entries, group)] = len(group)
            for finished in wait(running, INTERRUPT_SECONDS, FIRST_COMPLETED).done:
                finished.result()
                advance(running.pop(finished))
    finally:
        executor.shutdown(kill_workers=True)
        sender.close()
        receiver.close()
