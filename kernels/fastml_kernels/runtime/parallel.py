"""A parallel loop inside kernels: threads claim its tasks without Python or the GIL.

    parallel_for(team, n_tasks, task, (X, out))    runs    task(index, thread, X, out)

The calling thread, the *leader*, posts the loop and claims tasks like any other. Workers wait in
compiled code: they spin for about half a millisecond after their last task, yielding the core to
any thread that wants it, and then sleep. So a hand-off takes under a microsecond in a run of
loops, and nothing spins between jobs. A worker that is late only leaves the others more to do.

One loop uses the workers at a time. A loop that finds them taken, by another Python thread or by
the loop that it is nested in, runs on its own thread.
"""

import ctypes
import os
import threading
from typing import Any, NamedTuple

import numba
import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, Ints, aligned_empty
from fastml_kernels.runtime.atomics import (
    acquire_lock,
    address_of,
    atomic_add,
    atomic_exchange,
    atomic_load,
    call_task,
    compare_exchange,
    compile_task,
    pause,
    raise_if,
    release_lock,
    yield_core,
)
from fastml_kernels.runtime.compilation import inline, kernel

MAX_THREADS = 1024
# The rows of the pool's state. Each has cache lines of its own, and its counter comes first.
SCHEDULER = 0  # the address of the compiled `_lead`
IS_TAKEN = 1  # 1 while a loop uses the workers
TICKETS = 2  # unclaimed tasks × TICKET + the threads that may claim them
N_FINISHED = 3
N_FAILED = 4
LOOP = 5  # the posted loop: the columns below
WORKERS = 6  # WORKERS + t belongs to thread t: 1 while it sleeps, and the lock that it sleeps on
CODE, ARGUMENTS, N_TASKS = range(3)
LOCK = 1
TICKET = 2 * MAX_THREADS
# A waiting thread yields its core after so many spins, and a worker sleeps after so many yields.
# More yields keep workers awake through longer serial steps, and waste more after the last loop.
SPINS_PER_YIELD, YIELDS_BEFORE_SLEEP = 64, 256


class Team(NamedTuple):
    """The threads that a kernel's loops may use. Make one with `team_of`."""

    state: Ints
    n_threads: int


@inline
def parallel_for(team: Team, n_tasks: int, task: Any, arguments: tuple[Any, ...]) -> None:
    """Run `task(index, thread, *arguments)` for each index below `n_tasks`, and wait for all.

    `task` is an `@inline` function. Tasks start in order, and `thread` is below `team.n_threads`:
    no two tasks have the same at once, so it can choose a workspace. Results must not depend on it.
    """
    code, address = compile_task(task, arguments), address_of(arguments)
    has_failed = False
    if team.n_threads > 1 and n_tasks > 1:
        loop = address_of((code, address, team.state))
        has_failed = call_task(team.state[SCHEDULER, 0], loop, n_tasks, team.n_threads)
    else:
        for index in range(n_tasks):
            has_failed |= call_task(code, address, index, 0)
    raise_if(has_failed)


@inline
def _may_claim(tickets: int, thread: int) -> bool:
    return tickets >= TICKET and thread < tickets & (TICKET - 1)


@inline
def _run_tasks(state: Ints, thread: int) -> None:
    """Claim and run tasks until none is left."""
    tickets = atomic_load(state[TICKETS])
    while _may_claim(tickets, thread):
        if compare_exchange(state[TICKETS], tickets, tickets - TICKET):
            # Read the loop only now: it cannot be replaced before this task is finished.
            loop = state[LOOP]
            index = loop[N_TASKS] - tickets // TICKET
            if call_task(loop[CODE], loop[ARGUMENTS], index, thread):
                atomic_add(state[N_FAILED], 1)
            atomic_add(state[N_FINISHED], 1)
        tickets = atomic_load(state[TICKETS])


@inline
def _wait_a_moment(n_spins: int) -> None:
    if n_spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1:
        yield_core()
    else:
        pause()


@inline
def _lead(n_tasks: int, n_threads: int, code: int, arguments: int, state: Ints) -> None:
    """Post a loop, wake the workers that it may use, work beside them, and wait for them."""
    n_failed = 0
    if compare_exchange(state[IS_TAKEN], 0, 1):
        loop = state[LOOP]
        loop[CODE], loop[ARGUMENTS], loop[N_TASKS] = code, arguments, n_tasks
        state[N_FINISHED, 0] = state[N_FAILED, 0] = 0
        atomic_exchange(state[TICKETS], n_tasks * TICKET + n_threads)
        for thread in range(1, min(n_threads, n_tasks)):
            worker = state[WORKERS + thread]
            if atomic_load(worker) and atomic_exchange(worker, 0):
                release_lock(worker[LOCK])
        _run_tasks(state, 0)
        n_spins = 0
        while atomic_load(state[N_FINISHED]) < n_tasks:
            _wait_a_moment(n_spins)
            n_spins += 1
        n_failed = state[N_FAILED, 0]
        atomic_exchange(state[IS_TAKEN], 0)
    else:
        for index in range(n_tasks):
            n_failed += call_task(code, arguments, index, 0)
    raise_if(n_failed > 0)


@kernel
def _install_scheduler(state: Ints) -> None:
    """Write the address of `_lead`. Kernels call it there, so that each need not compile it."""
    state[SCHEDULER, 0] = compile_task(_lead, (len(state), len(state), state))


@kernel
def _serve(state: Ints, thread: int) -> None:
    """Be a worker for ever: run tasks, spin for more, and sleep until a leader wakes this one."""
    worker, n_spins = state[WORKERS + thread], 0
    while True:
        if _may_claim(atomic_load(state[TICKETS]), thread):
            _run_tasks(state, thread)
            n_spins = 0
        elif n_spins < SPINS_PER_YIELD * YIELDS_BEFORE_SLEEP:
            _wait_a_moment(n_spins)
            n_spins += 1
        else:
            atomic_exchange(worker, 1)
            # A loop may have been posted just before that. Whoever clears the flag decides: if it
            # is a leader, it also releases the lock.
            has_work = _may_claim(atomic_load(state[TICKETS]), thread)
            if not (has_work and atomic_exchange(worker, 0)):
                acquire_lock(worker[LOCK])
            n_spins = 0


def _new_held_lock() -> int:
    """Return the address of one of Python's C locks, which is taken and is never deleted."""
    api = ctypes.pythonapi
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", api))()
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(("PyThread_acquire_lock", api))(lock, 1)
    return int(lock)


class _Pool:
    """Daemon threads, started when first needed. A forked child starts its own."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.state = aligned_empty((WORKERS + MAX_THREADS, 2 * CACHE_LINE // 8), np.int64)
        self.state[:] = 0
        self.n_threads = 1
        self._lock = threading.Lock()

    def grow(self, n_threads: int) -> None:
        _install_scheduler(self.state)
        # Compile here: a daemon thread must not be compiling when the program ends.
        _serve.compile((numba.typeof(self.state), numba.int64))  # type: ignore[attr-defined]
        with self._lock:
            while self.n_threads < n_threads:
                thread = self.n_threads
                self.state[WORKERS + thread, LOCK] = _new_held_lock()
                self.n_threads += 1  # first, so that Ctrl-C cannot give two workers one number
                arguments = self.state, thread
                threading.Thread(target=_serve, args=arguments, name="fastml", daemon=True).start()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def team_of(n_threads: int) -> Team:
    """Return a team of so many threads, as `thread_count` gives. It is for this process alone."""
    n_threads = min(int(n_threads), MAX_THREADS)
    if n_threads > _pool.n_threads:
        _pool.grow(n_threads)
    return Team(_pool.state, n_threads)
