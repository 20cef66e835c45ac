"""Lane counts, known at compile time, and new vectors of those shapes."""

from typing import Any

from numba import types

from fastml_kernels.runtime.simd.target import STRIP_BYTES, TILE_ROWS, VECTOR_BYTES
from fastml_kernels.runtime.simd.vector import Plan, VectorType, primitive


def _constant(value: int) -> Plan:
    return types.literal(value), lambda e, _: e.context.get_constant(types.intp, value)


def _zeros(vector: VectorType) -> Plan:
    return vector, lambda e, *_: e.context.get_value_type(vector)(None)


@primitive
def lanes(source: Any) -> Plan:
    """Return the lanes of a vector, or how many of an array's elements fill one register."""
    if isinstance(source, VectorType):
        return _constant(source.lanes)
    return _constant(8 * VECTOR_BYTES // source.dtype.bitwidth)


@primitive
def strip_lanes(array: Any) -> Plan:
    """Return how many of the array's elements fill one row of a tile."""
    return _constant(8 * STRIP_BYTES // array.dtype.bitwidth)


@primitive
def zeros(array: Any, count: Any) -> Plan:
    """Return `count` lanes of zeros in the array's dtype."""
    return _zeros(VectorType(array.dtype, 1, count.literal_value))


@primitive
def zero_tile(array: Any) -> Plan:
    """Return a tile of zeros in the array's dtype: `TILE_ROWS` strips."""
    return _zeros(VectorType(array.dtype, TILE_ROWS, 8 * STRIP_BYTES // array.dtype.bitwidth))
