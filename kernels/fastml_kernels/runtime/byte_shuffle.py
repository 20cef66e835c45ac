"""Rearranging 16 bytes in an order that is known only at run time."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from fastml_kernels.runtime.simd.target import VECTOR_BYTES
from fastml_kernels.runtime.simd.vector import Emitter, Plan, Value, primitive

# Arm and AVX2 have an instruction for it. Without one, this takes ten times as long as a copy.
CAN_SHUFFLE = VECTOR_BYTES >= 32


@primitive
def shuffle_bytes(vector: Any, order: Any) -> Plan:
    """Return the vector whose lane k is lane `order[k]` of this one.

    Unless `CAN_SHUFFLE`, the order must leave each lane that matters where it is.
    """

    def emit(e: Emitter, value: Value, chosen: Value) -> Value:
        if not CAN_SHUFFLE:
            return value
        (source,), (indices,) = e.rows(value), e.rows(chosen)
        declared = ir.FunctionType(source.type, [source.type, indices.type])
        function = cgutils.get_or_insert_function(
            e.builder.module, declared, "fastml.shuffle_bytes"
        )
        return e.stack([e.builder.call(function, [source, indices])])

    return vector, emit
