"""Moving vectors between registers and C-ordered arrays.

An index is an integer or a tuple of integers, and lanes run along the last axis. Negative indices
do not wrap. With `NUMBA_BOUNDSCHECK=1` every element that is touched is checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastml_kernels.runtime.simd.target import HAS_AVX2, TILE_ROWS
from fastml_kernels.runtime.simd.vector import I32, Emitter, Plan, Value, VectorType, primitive
from fastml_kernels.runtime.targets import TARGET

I64 = ir.IntType(64)


class _Array:
    """An array argument, while code that reads or writes it is emitted."""

    def __init__(self, e: Emitter, kind: Any, value: Value) -> None:
        if kind.layout != "C":
            raise TypeError(f"Vectors need a C-ordered array, not {kind}.")
        self.e, self.kind = e, kind
        self.data = e.field(kind, value, "data")
        self.shape = cgutils.unpack_tuple(e.builder, e.field(kind, value, "shape"))
        self.element = e.context.get_data_type(kind.dtype)
        self.alignment = kind.dtype.bitwidth // 8

    def position(self, kind: Any, index: Value) -> list[Value]:
        """Return an index argument as one int64 for each axis."""
        context, builder = self.e
        several = isinstance(kind, types.BaseTuple)
        parts = zip(kind, cgutils.unpack_tuple(builder, index), strict=True) if several else None
        return [context.cast(builder, v, t, types.int64) for t, v in parts or [(kind, index)]]

    def address(self, position: list[Value], count: Value) -> Value:
        """Return the address of `count` elements that start at `position`."""
        context, builder = self.e
        if context.enable_boundscheck:
            with builder.if_then(builder.icmp_signed(">", count, I64(0))):
                last = builder.add(position[-1], builder.sub(count, I64(1)))
                for index, size in zip(
                    [*position, last], [*self.shape, self.shape[-1]], strict=True
                ):
                    cgutils.do_boundscheck(context, builder, index, size)
        offset = position[0]
        for index, size in zip(position[1:], self.shape[1:], strict=True):
            offset = builder.add(builder.mul(offset, size), index)
        return builder.gep(self.data, [offset])

    def _pointer(self, position: list[Value], count: Value, row_type: Any) -> Value:
        return self.e.builder.bitcast(self.address(position, count), row_type.as_pointer())

    def _first(self, count: Value, lanes: int) -> tuple[Value, Value]:
        """Return min(count, lanes), and the mask of that many lanes."""
        builder = self.e.builder
        count = builder.select(builder.icmp_signed("<", count, I64(lanes)), count, I64(lanes))
        numbers = ir.VectorType(I32, lanes)(list(range(lanes)))
        limit = self.e.splat(builder.trunc(count, I32), lanes)
        return count, builder.icmp_signed("<", numbers, limit)

    def load(self, position: list[Value], lanes: int, count: Value | None = None) -> Value:
        row = ir.VectorType(self.element, lanes)
        if count is None:
            pointer = self._pointer(position, I64(lanes), row)
            return self.e.builder.load(pointer, align=self.alignment)
        if HAS_AVX2:
            return self._load_part(position, row, count)
        # Without the instruction, a masked load has a branch for each lane.
        builder = self.e.builder
        with builder.if_else(builder.icmp_signed(">=", count, I64(lanes)), likely=True) as branches:
            with branches[0]:
                whole = self.load(position, lanes), builder.block
            with branches[1]:
                part = self._load_part(position, row, count), builder.block
        loaded = builder.phi(row)
        loaded.add_incoming(*whole)
        loaded.add_incoming(*part)
        return loaded

    def _load_part(self, position: list[Value], row: Any, count: Value) -> Value:
        count, mask = self._first(count, row.count)
        arguments = [self._pointer(position, count, row), I32(self.alignment), mask, row(None)]
        return self.e.call("masked.load", row, row, arguments)

    def store(self, position: list[Value], row: Value, count: Value | None = None) -> None:
        if not self.kind.mutable or row.type.element != self.element:
            raise TypeError(f"Cannot store {row.type} in {self.kind}.")
        if count is None:
            pointer = self._pointer(position, I64(row.type.count), row.type)
            self.e.builder.store(row, pointer, align=self.alignment)
            return
        # Without AVX-512 a masked store is many times slower than a whole one.
        is_whole = self.e.builder.icmp_signed(">=", count, I64(row.type.count))
        with self.e.builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                self.store(position, row)
            with part:
                count, mask = self._first(count, row.type.count)
                pointer = self._pointer(position, count, row.type)
                arguments = [row, pointer, I32(self.alignment), mask]
                self.e.call("masked.store", row.type, ir.VoidType(), arguments)


def _load(array: Any, index: Any, lanes: Any) -> Plan:
    def emit(e: Emitter, value: Value, at: Value, _: Value, count: Value | None = None) -> Value:
        source = _Array(e, array, value)
        return e.stack([source.load(source.position(index, at), lanes.literal_value, count)])

    return VectorType(array.dtype, 1, lanes.literal_value), emit


def _store(array: Any, index: Any) -> Plan:
    def emit(e: Emitter, value: Value, at: Value, row: Value, count: Value | None = None) -> None:
        target = _Array(e, array, value)
        (only,) = e.rows(row)
        target.store(target.position(index, at), only, count)

    return types.none, emit


@primitive
def load(array: Any, index: Any, lanes: Any) -> Plan:
    """Return `lanes` consecutive elements."""
    return _load(array, index, lanes)


@primitive
def load_masked(array: Any, index: Any, lanes: Any, count: Any) -> Plan:
    """Like `load`, but read no more than `count` elements. The other lanes are zero."""
    return _load(array, index, lanes)


@primitive
def take(array: Any, indices: Any) -> Plan:
    """Return the elements of a one-dimensional array at a vector of indices."""
    result = VectorType(array.dtype, 1, indices.lanes)

    # Lane by lane: many CPUs run their own gather instruction more slowly than that.
    def emit(e: Emitter, value: Value, chosen: Value) -> Value:
        source, (numbers,), row = _Array(e, array, value), e.rows(chosen), e.row_type(result)(None)
        for lane in map(I32, range(indices.lanes)):
            at = e.builder.zext(e.builder.extract_element(numbers, lane), I64)
            row = e.builder.insert_element(row, e.builder.load(source.address([at], I64(1))), lane)
        return e.stack([row])

    return result, emit


@primitive
def store(array: Any, index: Any, vector: Any) -> Plan:
    """Write the vector's lanes to consecutive elements."""
    return _store(array, index)


@primitive
def store_masked(array: Any, index: Any, vector: Any, count: Any) -> Plan:
    """Like `store`, but write no more than `count` elements."""
    return _store(array, index)


@primitive
def add_at(array: Any, indices: Any, vector: Any, count: Any) -> Plan:
    """Add the vector to `array[index:]`, for each of the first `count` lanes of the indices.

    They are all in registers before the first store. Where a CPU lets no load pass a store whose
    address is unknown, as on many cloud machines, a loop over stored indices is slower.
    """

    def emit(e: Emitter, value: Value, chosen: Value, amounts: Value, limit: Value) -> None:
        target, (numbers,), (row,) = _Array(e, array, value), e.rows(chosen), e.rows(amounts)
        for lane in range(indices.lanes):
            at = [e.builder.zext(e.builder.extract_element(numbers, I32(lane)), I64)]
            with e.builder.if_then(e.builder.icmp_signed(">", limit, limit.type(lane))):
                target.store(at, e.builder.fadd(target.load(at, vector.lanes), row))

    return types.none, emit


@primitive
def append(array: Any, length: Any, vector: Any, mask: Any) -> Plan:
    """Write the lanes where the mask is true from `array[length]` on, and return the new length.

    The array needs space for the whole vector: what follows the kept lanes is overwritten.
    """
    # One register at a time: LLVM's own way to split a wider one stores out of alignment.
    width = min(vector.lanes, 8 * TARGET.register_bytes // vector.dtype.bitwidth)

    def emit(e: Emitter, value: Value, end: Value, values: Value, chosen: Value) -> Value:
        target = _Array(e, array, value)
        (end,), (row,), (flags,) = target.position(length, end), e.rows(values), e.rows(chosen)
        for first in range(0, vector.lanes, width):
            part, kept = (e.shuffle(v, v, range(first, first + width)) for v in (row, flags))
            arguments = [part, kept, part.type(ir.Undefined)]
            packed = e.call("experimental.vector.compress", part.type, part.type, arguments)
            target.store([end], packed)
            count = e.builder.ctpop(e.builder.zext(e.builder.bitcast(kept, ir.IntType(width)), I64))
            end = e.builder.add(end, count)
        return end

    return types.int64, emit


@primitive
def load_column(matrix: Any, row: Any, column: Any) -> Plan:
    """Return `matrix[row : row + TILE_ROWS, column]` as a column, which broadcasts over lanes."""

    def emit(e: Emitter, value: Value, i: Value, j: Value) -> Value:
        source = _Array(e, matrix, value)
        return e.stack(source.load([e.builder.add(i, I64(r)), j], 1) for r in range(TILE_ROWS))

    return VectorType(matrix.dtype, TILE_ROWS, 1), emit


@primitive
def load_spaced(array: Any, first: Any, step: Any) -> Plan:
    """Return `TILE_ROWS` elements of `array[first::step]`, as a column."""

    def emit(e: Emitter, value: Value, start: Value, stride: Value) -> Value:
        source = _Array(e, array, value)
        positions = [e.builder.add(start, e.builder.mul(stride, I64(r))) for r in range(TILE_ROWS)]
        return e.stack(source.load([position], 1) for position in positions)

    return VectorType(array.dtype, TILE_ROWS, 1), emit


@primitive
def load_rows(matrix: Any, rows: Any, column: Any, count: Any) -> Plan:
    """Return the square `matrix[rows, column:]`, where `rows` is a vector of int64.

    No more than `count` columns are read. The other lanes are zero.
    """

    def emit(e: Emitter, value: Value, chosen: Value, j: Value, limit: Value) -> Value:
        source = _Array(e, matrix, value)
        (numbers,) = e.rows(chosen)
        picks = [e.builder.extract_element(numbers, I32(r)) for r in range(rows.lanes)]
        return e.stack([source.load([i, j], rows.lanes, limit) for i in picks])

    return VectorType(matrix.dtype, rows.lanes, rows.lanes), emit


@primitive
def store_rows(matrix: Any, row: Any, column: Any, tile: Any) -> Plan:
    """Write a tile with its first element at `matrix[row, column]`."""

    def emit(e: Emitter, value: Value, i: Value, j: Value, rows: Value) -> None:
        target = _Array(e, matrix, value)
        for r, lanes in enumerate(e.rows(rows)):
            target.store([e.builder.add(i, I64(r)), j], lanes)

    return types.none, emit


@primitive
def prefetch(array: Any, index: Any) -> Plan:
    """Ask for an element's cache line ahead of its use. Any index is safe."""

    def emit(e: Emitter, value: Value, at: Value) -> None:
        source = _Array(e, array, value)
        address = source.address(source.position(index, at), I64(0))
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
        function = cgutils.get_or_insert_function(e.builder.module, declared, "llvm.prefetch.p0")
        read, into_second_level, data = I32(0), I32(2), I32(1)
        pointer = e.builder.bitcast(address, cgutils.voidptr_t)
        e.builder.call(function, [pointer, read, into_second_level, data])

    return types.none, emit
