"""Operations across the lanes or rows of a vector."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastml_kernels.runtime.simd.arithmetic import RowOperation, choice
from fastml_kernels.runtime.simd.vector import I32, Emitter, Plan, Value, VectorType, primitive


@intrinsic
def fold_rows(typing: Any, visit: Any, state: Any, tile: Any, extra: Any) -> Any:
    """Return the state after `state = visit(state, row r of the tile, r, extra)` for each r.

    This is a loop written out, which keeps the tile in registers. `visit` is an `@inline` function.
    """
    row = VectorType(tile.dtype, 1, tile.lanes)
    step = typing.resolve_function_type(visit, (state, row, types.int64, extra), {})

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Value:
        e, call, folded = Emitter(context, builder), context.get_function(visit, step), values[1]
        for r, lanes in enumerate(e.rows(values[2])):
            folded = call(builder, [folded, e.stack([lanes]), ir.IntType(64)(r), values[3]])
        return folded

    return step.return_type(visit, step.return_type, tile, extra), generate


@intrinsic
def map_rows(typing: Any, change: Any, tile: Any, column: Any, extra: Any) -> Any:
    """Return the tile of `change(row r of the tile, row r of the column, extra)`.

    Each row is finished before the next begins, so a change of several steps spills no register.
    """
    row, cell = (VectorType(vector.dtype, 1, vector.lanes) for vector in (tile, column))
    step = typing.resolve_function_type(change, (row, cell, extra), {})

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Value:
        e, call = Emitter(context, builder), context.get_function(change, step)
        pairs = zip(e.rows(values[1]), e.rows(values[2]), strict=True)
        changed = (call(builder, [e.stack([a]), e.stack([b]), values[3]]) for a, b in pairs)
        return e.stack(e.rows(own)[0] for own in changed)

    return tile(change, tile, column, extra), generate


def _fold(vector: VectorType, combine: RowOperation) -> Plan:
    def emit(e: Emitter, value: Value) -> Value:
        (row,) = e.rows(value)
        while (count := row.type.count) > 1:
            low, high = range(count // 2), range(count // 2, count)
            row = combine(e, vector.dtype, e.shuffle(row, row, low), e.shuffle(row, row, high))
        return e.builder.extract_element(row, I32(0))

    return vector.dtype, emit


@primitive
def lane_sum(vector: Any) -> Plan:
    """Return the sum of the lanes."""
    return _fold(vector, lambda e, _, a, b: e.builder.fadd(a, b))


@primitive
def lane_min(vector: Any) -> Plan:
    """Return the least of the lanes."""
    return _fold(vector, choice("<"))


@primitive
def lane_max(vector: Any) -> Plan:
    """Return the greatest of the lanes."""
    return _fold(vector, choice(">"))


@primitive
def first_lane(vector: Any) -> Plan:
    """Return lane 0 as a scalar."""
    return _fold(vector, lambda _, __, low, ___: low)


@primitive
def column_min(tile: Any) -> Plan:
    """Return, for each lane, the least of the tile's rows."""

    def emit(e: Emitter, value: Value) -> Value:
        rows = e.rows(value)
        while len(rows) > 1:
            rows = [*rows[2:], choice("<")(e, tile.dtype, rows[0], rows[1])]
        return e.stack(rows)

    return VectorType(tile.dtype, 1, tile.lanes), emit


@primitive
def lane_numbers(vector: Any) -> Plan:
    """Return 0, 1, 2, ... as int32, one for each lane of the vector."""
    result = VectorType(types.int32, 1, vector.lanes)
    return result, lambda e, _: e.stack([e.row_type(result)(list(range(vector.lanes)))])


@primitive
def bits(mask: Any) -> Plan:
    """Return an integer whose bit i is lane i of the mask: zero if no lane is true."""

    def emit(e: Emitter, value: Value) -> Value:
        (row,) = e.rows(value)
        return e.builder.zext(e.builder.bitcast(row, ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64, emit


@primitive
def lowest_bit(number: Any) -> Plan:
    """Return the position of the lowest set bit."""
    return types.int64, lambda e, value: e.builder.cttz(value, cgutils.false_bit)


@primitive
def highest_bit(number: Any) -> Plan:
    """Return the position of the highest set bit of an int64, or −1."""

    def emit(e: Emitter, value: Value) -> Value:
        return e.builder.sub(value.type(63), e.builder.ctlz(value, cgutils.false_bit))

    return types.int64, emit


@primitive
def count_bits(number: Any) -> Plan:
    """Return the number of set bits."""
    return types.int64, lambda e, value: e.builder.ctpop(value)


@primitive
def transpose(square: Any) -> Plan:
    """Swap the rows and lanes of a square vector."""
    size = square.lanes

    def emit(e: Emitter, value: Value) -> Value:
        # Each round swaps the off-diagonal quarters of every block of side 2·half.
        rows, half = e.rows(value), size // 2
        while half:
            upper = [size + lane - half if lane & half else lane for lane in range(size)]
            lower = [size + lane if lane & half else lane + half for lane in range(size)]
            rows = [
                e.shuffle(rows[r & ~half], rows[r | half], lower if r & half else upper)
                for r in range(size)
            ]
            half //= 2
        return e.stack(rows)

    return (square, emit) if square.rows == size else None
