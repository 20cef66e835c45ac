"""A team of spinning threads that share steps of a few microseconds, inside one kernel call.

The leader starts a step, does every part of it that it can claim, and waits for the rest. Helper p
waits for each step, and tries to claim part p. So a helper that is late, or never comes, only
leaves the leader more to do. They synchronise through `signals`, an array of atomic counters of
steps, each on a cache line of its own.
"""

import os
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastml_kernels.runtime.arrays import CACHE_LINE, Ints
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd.vector import I32, Emitter, Plan, Value, primitive
from fastml_kernels.runtime.threads import start_aside

POSTED, CLAIMED, DONE = range(3)
DISMISSED = 2**62
# A waiting thread yields its core after so many spins. A helper leaves after so many yields.
SPINS_PER_YIELD, MAX_YIELDS = 2**8, 2**12


def _address(e: Emitter, counter: Any, value: Value) -> Value:
    return e.context.make_array(counter)(e.context, e.builder, value).data


def _call(e: Emitter, name: str, returned: Any) -> None:
    declared = ir.FunctionType(returned, [])
    e.builder.call(cgutils.get_or_insert_function(e.builder.module, declared, name), [])


@primitive
def raise_to(counter: Any, number: Any) -> Plan:
    """Atomically raise `counter[0]` to the number if it is less, and return what it was."""

    def emit(e: Emitter, value: Value, minimum: Value) -> Value:
        return e.builder.atomic_rmw("max", _address(e, counter, value), minimum, "seq_cst")

    return types.int64, emit


@primitive
def _atomic_load(counter: Any) -> Plan:
    """Return `counter[0]`, and see all that was written before it was raised."""
    return types.int64, lambda e, value: e.builder.load_atomic(
        _address(e, counter, value), "acquire", 8
    )


@primitive
def _pause() -> Plan:
    """Leave the core to its other hardware thread for a moment: that may be the one awaited."""

    def emit(e: Emitter) -> None:
        if platform.machine() in ("x86_64", "AMD64"):
            _call(e, "llvm.x86.sse2.pause", ir.VoidType())

    return types.none, emit


@primitive
def _yield_core() -> Plan:
    def emit(e: Emitter) -> None:
        if os.name == "posix":
            _call(e, "sched_yield", I32)

    return types.none, emit


@inline
def _spin_until(counter: Ints, minimum: int, max_yields: int) -> int:
    for _ in range(max_yields):
        for _ in range(SPINS_PER_YIELD):
            found = _atomic_load(counter)
            if found >= minimum:
                return found
            _pause()
        _yield_core()
    return DISMISSED


@inline
def post(signals: Ints) -> int:
    """Start the next step, and return its number."""
    step = signals[0, POSTED, 0] + 1
    raise_to(signals[0, POSTED], step)
    return step


@inline
def next_turn(signals: Ints, last: int) -> int:
    """Wait for a later step, and return its number or `DISMISSED`."""
    return _spin_until(signals[0, POSTED], last + 1, MAX_YIELDS)


@inline
def claim(signals: Ints, part: int, step: int) -> bool:
    """Return whether the caller is the one to do this part, and then to `report` it."""
    return raise_to(signals[part, CLAIMED], step) < step


@inline
def report(signals: Ints, part: int, step: int) -> None:
    """Say that a part is done."""
    raise_to(signals[part, DONE], step)


@inline
def await_parts(signals: Ints, step: int) -> None:
    """Return when every part is reported."""
    for part in range(len(signals)):
        _spin_until(signals[part, DONE], step, DISMISSED)


@inline
def join_turn(signals: Ints, part: int, last: int) -> tuple[int, int]:
    """Return the next step, and the end of the parts from its own that this thread may claim."""
    if part:
        return next_turn(signals, last), part + 1
    return post(signals), len(signals)


def with_crew(function: Callable[..., Any], n_threads: int, *arguments: Any) -> Any:
    """Return the leader's `function(signals, 0, *given)`, while helpers call it with other parts.

    Nobody waits for the helpers to leave: without a claim they write nothing.
    """
    signals = np.zeros((n_threads, 3, 2 * CACHE_LINE // 8), np.int64)
    try:
        start_aside(lambda part: function(signals, part, *arguments), range(1, n_threads))
        return function(signals, 0, *arguments)
    finally:
        signals[0, POSTED, 0] = DISMISSED
