"""Choosing among eight lanes of 32 bits by numbers that are known only at run time."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from fastml_kernels.runtime.simd.target import HAS_AVX2
from fastml_kernels.runtime.simd.vector import I32, Emitter, Plan, Value, VectorType, primitive

N_LANES = 8


@primitive
def take_lanes(vector: Any, indices: Any) -> Plan:
    """Return the int32 vector whose lane k is lane `indices[k]` of this one, which must exist."""
    result = VectorType(vector.dtype, 1, indices.lanes)

    def emit_each_lane(e: Emitter, value: Value, chosen: Value) -> Value:
        (source,), (numbers,), row = e.rows(value), e.rows(chosen), e.row_type(result)(None)
        for lane in map(I32, range(indices.lanes)):
            item = e.builder.extract_element(source, e.builder.extract_element(numbers, lane))
            row = e.builder.insert_element(row, item, lane)
        return e.stack([row])

    def emit_permutation(e: Emitter, value: Value, chosen: Value) -> Value:
        (source,), (numbers,) = e.rows(value), e.rows(chosen)
        numbers = e.shuffle(numbers, numbers, [k % indices.lanes for k in range(N_LANES)])
        declared = ir.FunctionType(source.type, [source.type, numbers.type])
        function = cgutils.get_or_insert_function(e.builder.module, declared, "llvm.x86.avx2.permd")
        row = e.builder.call(function, [source, numbers])
        return e.stack([e.shuffle(row, row, range(indices.lanes))])

    return result, emit_permutation if HAS_AVX2 else emit_each_lane
