"""An estimate of a job's time on more cores than this machine has, from its timed pieces.

The job is told that it has the cores, but every piece of every parallel loop runs in turn and is
timed. Pieces are then given, in order, to whichever thread would be free first. All time outside
the loops is serial, and so is the time that holds the GIL inside them. Hand-offs are charged at
the costs below. Memory bandwidth and caches are left out, so a job that they bound will do worse.
"""

import ctypes
import heapq
import signal
import time
from collections import defaultdict
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from fastml_kernels.runtime import parallel, thread_limits, threads
from fastml_kernels.runtime.atomics import call_task, compile_task
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd.vector import I32, primitive

# Seconds. A compiled loop costs a hand-off, and each task a claim, for which threads take turns.
LOOP_COST, CLAIM_COST = 2e-6, 1e-7
# After so long without a loop the workers sleep, and waking each costs the leader this much.
AWAKE_SECONDS, WAKE_COST = 5e-4, 3e-6
# Python's pool: a job, and each thread that joins it.
JOB_COST, JOIN_COST = 1e-4, 1e-5
# The time between looks at whether the GIL is held.
SAMPLE_SECONDS = 2.5e-4

# No worker runs, so the tracer keeps its numbers in their rows of the pool's state.
CLOCK, TOTALS, BUSY_UNTIL = range(parallel.WORKERS, parallel.WORKERS + 3)
SAVED, LAST_END, N_LOOPS, IN_LOOPS = range(4)

_libc = ctypes.CDLL(None)
_holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))


@primitive
def _read_clock(out):
    """Write the monotonic clock's seconds and nanoseconds to two int64."""

    def emit(e, value):
        arguments = [I32(time.CLOCK_MONOTONIC), e.field(out, value, "data")]
        declared = ir.FunctionType(I32, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(e.builder.module, declared, "clock_gettime")
        e.builder.call(function, arguments)

    return numba.types.none, emit


@inline
def _nanoseconds(state):
    _read_clock(state[CLOCK])
    return state[CLOCK, 0] * 10**9 + state[CLOCK, 1]


@inline
def _timed_loop(n_tasks, n_threads, code, arguments, state):
    """Stand in for the scheduler: run the tasks in turn, and add up the time that threads save."""
    if state[parallel.IS_TAKEN, 0]:  # a nested loop has one thread
        for index in range(n_tasks):
            call_task(code, arguments, index, 0)
        return
    state[parallel.IS_TAKEN, 0] = 1
    busy_until, totals = state[BUSY_UNTIL:].reshape(-1), state[TOTALS]
    for thread in range(n_threads):
        busy_until[thread] = 0
    makespan = 0
    start = _nanoseconds(state)
    for index in range(n_tasks):
        thread = 0
        for other in range(n_threads):
            if busy_until[other] < busy_until[thread]:
                thread = other
        before = _nanoseconds(state)
        call_task(code, arguments, index, thread)
        busy_until[thread] += _nanoseconds(state) - before
        makespan = max(makespan, busy_until[thread])
    end = _nanoseconds(state)
    cost = LOOP_COST + CLAIM_COST * n_tasks
    if start - totals[LAST_END] > 1e9 * AWAKE_SECONDS:
        cost += WAKE_COST * min(n_threads, n_tasks)
    totals[SAVED] += end - start - makespan - int(1e9 * cost)
    totals[IN_LOOPS] += end - start
    totals[LAST_END] = end
    totals[N_LOOPS] += 1
    state[parallel.IS_TAKEN, 0] = 0


@kernel
def _install(state):
    state[parallel.SCHEDULER, 0] = compile_task(_timed_loop, (len(state), len(state), state))


_samples = np.zeros(2, np.int64)  # without the GIL, and with it
_SAMPLES_ADDRESS = _samples.ctypes.data


@numba.extending.intrinsic
def _as_pointer(typing, address):
    def generate(context, builder, signature, values):
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.int64)(address), generate


@numba.cfunc("void(int32)")
def _take_sample(signal_number):
    _as_pointer(_SAMPLES_ADDRESS)[1 if _holds_gil() else 0] += 1


@contextmanager
def _sampling_the_gil():
    """A timer interrupts the main thread, and a compiled handler notes whether it has the GIL."""
    _samples[:] = 0
    _libc.signal(signal.SIGALRM, ctypes.c_void_p(_take_sample.address))
    signal.setitimer(signal.ITIMER_REAL, SAMPLE_SECONDS, SAMPLE_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _makespan(seconds, n_threads):
    busy_until = [0.0] * n_threads
    for piece in seconds:
        heapq.heapreplace(busy_until, busy_until[0] + piece)
    return max(busy_until)


class _PoolJobs:
    """Stands in for Python's pool. Jobs of one function share one fraction of time with the GIL."""

    def __init__(self):
        self.jobs = defaultdict(list)
        self.samples = defaultdict(lambda: np.zeros(2))

    def run(self, job, n_helpers):
        name = getattr(job.function, "__qualname__", type(job.function).__name__)
        results, seconds, before = [], [], _samples.copy()
        threads._current.job = job
        try:
            for item in job.items:
                start = time.perf_counter()
                results.append(job.function(item))
                seconds.append(time.perf_counter() - start)
        finally:
            threads._current.job = None
        self.samples[name] += _samples - before
        self.jobs[name].append((seconds, n_helpers + 1))
        return results

    def times(self):
        """Return, for each function, its seconds in turn and its estimated seconds in parallel."""
        found = {}
        for name, jobs in self.jobs.items():
            with_gil = self.samples[name][1] / max(1, self.samples[name].sum())
            estimate = sum(
                with_gil * sum(seconds)
                + (1 - with_gil) * _makespan(seconds, n_threads)
                + (JOB_COST + JOIN_COST * n_threads)
                for seconds, n_threads in jobs
            )
            found[name] = sum(sum(seconds) for seconds, _ in jobs), estimate
        return found


class Estimate(NamedTuple):
    """Seconds are for one run of the job."""

    in_turn: float  # the traced run, in which every piece runs in turn
    seconds: float  # estimated, on all the cores
    gil_fraction: float  # of the traced run
    parts: dict  # seconds in turn and estimated seconds, for each part of the job


def estimate(work, n_cores):
    """Return the estimate for `work()`. Call it on the main thread, after a run that compiles."""
    pool, jobs = parallel._Pool(), _PoolJobs()
    pool.n_threads = parallel.MAX_THREADS
    _install(pool.state)
    with (
        mock.patch.object(thread_limits, "_process_limit", return_value=n_cores),
        mock.patch.object(threads, "granted_cores", return_value=n_cores),
        mock.patch.object(threads._Job, "lead", lambda job, n: jobs.run(job, n)),
        mock.patch.object(parallel, "_pool", pool),
        _sampling_the_gil(),
    ):
        start = time.perf_counter()
        work()
        elapsed = time.perf_counter() - start
    totals = pool.state[TOTALS]
    in_loops = totals[IN_LOOPS] / 1e9
    label = f"{totals[N_LOOPS]} compiled loops"
    parts = {label: (in_loops, in_loops - totals[SAVED] / 1e9), **jobs.times()}
    serial = elapsed - sum(in_turn for in_turn, _ in parts.values())
    parts["serial"] = serial, serial
    return Estimate(
        in_turn=elapsed,
        seconds=sum(seconds for _, seconds in parts.values()),
        gil_fraction=_samples[1] / max(1, _samples.sum()),
        parts=parts,
    )
