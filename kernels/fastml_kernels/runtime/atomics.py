"""What compiled threads need to work together: atomic counters, waiting, and calls by address.

A *counter* is the first element of an int64 array. All atomic operations are sequentially
consistent: a thread that reads a value also sees all that was written before it was stored.
"""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastml_kernels.runtime.simd.vector import I32, Emitter, Plan, Value, primitive

I64 = ir.IntType(64)
# A compiled task takes the address of its other arguments, and two integers.
_TASK_ARGUMENTS = types.int64, types.int64, types.int64


def _address(e: Emitter, counter: Any, value: Value) -> Value:
    return e.field(counter, value, "data")


def _call_c(e: Emitter, name: str, returned: Any, *arguments: Value) -> None:
    declared = ir.FunctionType(returned, [argument.type for argument in arguments])
    e.builder.call(cgutils.get_or_insert_function(e.builder.module, declared, name), arguments)


def _read_modify_write(operation: str, counter: Any) -> Plan:
    def emit(e: Emitter, value: Value, operand: Value) -> Value:
        return e.builder.atomic_rmw(operation, _address(e, counter, value), operand, "seq_cst")

    return types.int64, emit


@primitive
def atomic_load(counter: Any) -> Plan:
    """Return the counter."""

    def emit(e: Emitter, value: Value) -> Value:
        return e.builder.load_atomic(_address(e, counter, value), "seq_cst", 8)

    return types.int64, emit


@primitive
def atomic_add(counter: Any, number: Any) -> Plan:
    """Add an int64 to the counter, and return what it was."""
    return _read_modify_write("add", counter)


@primitive
def atomic_exchange(counter: Any, number: Any) -> Plan:
    """Set the counter to an int64, and return what it was."""
    return _read_modify_write("xchg", counter)


@primitive
def compare_exchange(counter: Any, expected: Any, number: Any) -> Plan:
    """Set the counter to the number if it is as expected, and return whether it was."""

    def emit(e: Emitter, value: Value, old: Value, new: Value) -> Value:
        outcome = e.builder.cmpxchg(_address(e, counter, value), old, new, "seq_cst", "seq_cst")
        return e.builder.extract_value(outcome, 1)

    return types.boolean, emit


@primitive
def pause() -> Plan:
    """Leave the core to its other hardware thread for a moment: that may be the one awaited."""

    def emit(e: Emitter) -> None:
        _call_c(e, "fastml.pause", ir.VoidType())

    return types.none, emit


@primitive
def yield_core() -> Plan:
    """Let any other thread that waits for this core run."""

    def emit(e: Emitter) -> None:
        _call_c(e, "SwitchToThread" if os.name == "nt" else "sched_yield", I32)

    return types.none, emit


@primitive
def acquire_lock(lock: Any) -> Plan:
    """Sleep until the lock at this address is free, and take it. Python's locks need no GIL."""

    def emit(e: Emitter, address: Value) -> None:
        pointer = e.builder.inttoptr(address, cgutils.voidptr_t)
        _call_c(e, "PyThread_acquire_lock", I32, pointer, I32(1))

    return types.none, emit


@primitive
def release_lock(lock: Any) -> Plan:
    """Free the lock at this address, whichever thread took it."""

    def emit(e: Emitter, address: Value) -> None:
        pointer = e.builder.inttoptr(address, cgutils.voidptr_t)
        _call_c(e, "PyThread_release_lock", ir.VoidType(), pointer)

    return types.none, emit


@primitive
def address_of(arguments: Any) -> Plan:
    """Copy a tuple to the calling function's stack, and return its address there."""

    def emit(e: Emitter, value: Value) -> Value:
        return e.builder.ptrtoint(cgutils.alloca_once_value(e.builder, value), I64)

    return types.int64, emit


@intrinsic
def compile_task(typing: Any, task: Any, arguments: Any) -> Any:
    """Return the address of code that runs `task(i, j, *arguments)`, for `call_task`.

    Only the types of the arguments matter here. The code is part of the kernel, and cached with it.
    """
    signature = typing.resolve_function_type(task, (types.int64, types.int64, *arguments), {})

    def generate(context: Any, builder: Any, *_: Any) -> Value:
        declared = context.call_conv.get_function_type(types.none, _TASK_ARGUMENTS)
        function = ir.Function(builder.module, declared, builder.module.get_unique_name("task"))
        body = ir.IRBuilder(function.append_basic_block())
        address, i, j = context.call_conv.get_arguments(function)
        packed = body.load(body.inttoptr(address, context.get_value_type(arguments).as_pointer()))
        context.get_function(task, signature)(body, [i, j, *cgutils.unpack_tuple(body, packed)])
        context.call_conv.return_native_none(body)
        context.define(function)
        return builder.ptrtoint(function, I64)

    return types.int64(task, arguments), generate


@primitive
def call_task(code: Any, arguments: Any, i: Any, j: Any) -> Plan:
    """Run a compiled task on the tuple at `arguments`, and return whether it raised an error."""

    def emit(e: Emitter, address: Value, *values: Value) -> Value:
        convention = e.context.call_conv
        declared = convention.get_function_type(types.none, _TASK_ARGUMENTS)
        function = e.builder.inttoptr(address, declared.as_pointer())
        status, _ = convention.call_function(
            e.builder, function, types.none, _TASK_ARGUMENTS, values
        )
        return status.is_error

    return types.boolean, emit


@primitive
def raise_if(has_failed: Any) -> Plan:
    """Pass a task's error on to Python. Only bounds checks raise any."""

    def emit(e: Emitter, value: Value) -> None:
        with e.builder.if_then(value, likely=False):
            message = ("index is out of bounds, in a task of a parallel loop",)
            e.context.call_conv.return_user_exc(e.builder, IndexError, message)

    return types.none, emit
