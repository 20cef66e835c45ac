"""Explicit SIMD for kernels.

A `Vector` is a small block of numbers, `rows` by `lanes`, that lives in registers. Operators and
the functions here work on each element and broadcast as NumPy does. So a *column* (rows by 1)
times a *strip* (1 by lanes) is a *tile*, and the inner step of a matrix product reads

    tile = fma(load_column(A, i, j), load(B, (j, 0), strip_lanes(B)), tile)

Scalars take the vector's dtype. Lane counts are powers of two, known when the kernel compiles.
"""

from fastml_kernels.runtime.simd.arithmetic import (
    convert,
    fma,
    full_like,
    maximum,
    minimum,
    pair_products,
    reinterpret,
    sqrt,
    where,
)
from fastml_kernels.runtime.simd.exponential import LOG2_E, exp, exp2_nonpositive, log
from fastml_kernels.runtime.simd.lanes import (
    bits,
    column_min,
    count_bits,
    first_lane,
    fold_rows,
    highest_bit,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    lowest_bit,
    map_rows,
    transpose,
)
from fastml_kernels.runtime.simd.memory import (
    add_at,
    append,
    load,
    load_column,
    load_masked,
    load_rows,
    load_spaced,
    prefetch,
    store,
    store_masked,
    store_rows,
    take,
)
from fastml_kernels.runtime.simd.shapes import lanes, strip_lanes, zero_tile, zeros
from fastml_kernels.runtime.simd.target import (
    CAN_COMPRESS,
    HAS_AVX2,
    STRIP_BYTES,
    TILE_ROWS,
    VECTOR_BYTES,
)
from fastml_kernels.runtime.simd.vector import Vector

__all__ = [
    "CAN_COMPRESS",
    "HAS_AVX2",
    "LOG2_E",
    "STRIP_BYTES",
    "TILE_ROWS",
    "VECTOR_BYTES",
    "Vector",
    "add_at",
    "append",
    "bits",
    "column_min",
    "convert",
    "count_bits",
    "exp",
    "exp2_nonpositive",
    "first_lane",
    "fma",
    "fold_rows",
    "full_like",
    "highest_bit",
    "lane_max",
    "lane_min",
    "lane_numbers",
    "lane_sum",
    "lanes",
    "load",
    "load_column",
    "load_masked",
    "load_rows",
    "load_spaced",
    "log",
    "lowest_bit",
    "map_rows",
    "maximum",
    "minimum",
    "pair_products",
    "prefetch",
    "reinterpret",
    "sqrt",
    "store",
    "store_masked",
    "store_rows",
    "strip_lanes",
    "take",
    "transpose",
    "where",
    "zero_tile",
    "zeros",
]
