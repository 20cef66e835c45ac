"""Operations on each element of a vector, with NumPy's broadcasting.

Comparisons give *masks*, which are vectors of booleans. They are false for NaN, except `!=`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing import templates
from numba.extending import lower_builtin

from fastml_kernels.runtime.simd.target import VECTOR_BYTES
from fastml_kernels.runtime.simd.vector import Emitter, Plan, Value, VectorType, primitive
from fastml_kernels.runtime.targets import TARGET, X86

RowOperation = Callable[..., Value]  # (emitter, dtype, one row of each operand) -> row


def _common_type(*operands: Any) -> VectorType | None:
    """Return the type that the operands broadcast to, or None if they don't."""
    vectors = [operand for operand in operands if isinstance(operand, VectorType)]
    if not vectors:
        return None
    rows, lanes = max(v.rows for v in vectors), max(v.lanes for v in vectors)
    dtype = vectors[0].dtype
    if all(v.dtype == dtype and v.rows in (1, rows) and v.lanes in (1, lanes) for v in vectors):
        return VectorType(dtype, rows, lanes)
    return None


def _elementwise(operation: RowOperation, *operands: Any, dtype: Any = None) -> Plan:
    common = _common_type(*operands)
    if common is None:
        return None

    def emit(e: Emitter, *values: Value) -> Value:
        stretched = [e.broadcast(v, t, common) for v, t in zip(values, operands, strict=True)]
        return e.stack(operation(e, common.dtype, *row) for row in zip(*stretched, strict=True))

    return VectorType(dtype or common.dtype, common.rows, common.lanes), emit


def _instruction(for_floats: str, for_integers: str) -> RowOperation:
    def operation(e: Emitter, dtype: Any, *rows: Value) -> Value:
        name = for_floats if isinstance(dtype, types.Float) else for_integers
        return getattr(e.builder, name)(*rows)

    return operation


def _function(name: str) -> RowOperation:
    return lambda e, _, *rows: e.call(name, rows[0].type, rows[0].type, rows)


def _comparison(symbol: str) -> RowOperation:
    def operation(e: Emitter, dtype: Any, a: Value, b: Value) -> Value:
        if not isinstance(dtype, types.Float):
            return (e.builder.icmp_signed if dtype.signed else e.builder.icmp_unsigned)(
                symbol, a, b
            )
        return (e.builder.fcmp_unordered if symbol == "!=" else e.builder.fcmp_ordered)(
            symbol, a, b
        )

    return operation


def choice(symbol: str) -> RowOperation:
    """Return the operation that takes a where `a symbol b` holds, else b."""
    compare = _comparison(symbol)
    return lambda e, dtype, a, b: e.builder.select(compare(e, dtype, a, b), a, b)


def _define_operator(symbol: Any, plan: Callable[..., Plan], *forms: tuple[Any, ...]) -> None:
    """Give a Python operator its meaning for vectors, with operands of one of these forms."""

    class Template(templates.AbstractTemplate):
        key = symbol

        def generic(self, operands: tuple[Any, ...], _: Any) -> Any:
            fits = any(len(f) == len(operands) and all(map(isinstance, operands, f)) for f in forms)
            planned = plan(*operands) if fits else None
            return planned and planned[0](*operands)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Value:
        planned = plan(*signature.args)
        assert planned is not None
        return planned[1](Emitter(context, builder), *values)

    templates.infer_global(symbol)(Template)
    for form in forms:
        lower_builtin(symbol, *form)(generate)


def _define_elementwise(operation: RowOperation, *symbols: Any, dtype: Any = None) -> None:
    binary = (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)
    for symbol in symbols:
        forms = [(VectorType,)] if symbol in (abs, operator.neg) else binary
        _define_operator(symbol, lambda *o: _elementwise(operation, *o, dtype=dtype), *forms)


_define_elementwise(_instruction("fadd", "add"), operator.add, operator.iadd)
_define_elementwise(_instruction("fsub", "sub"), operator.sub, operator.isub)
_define_elementwise(_instruction("fmul", "mul"), operator.mul, operator.imul)
_define_elementwise(_instruction("fdiv", "fdiv"), operator.truediv)
_define_elementwise(_instruction("fneg", "neg"), operator.neg)
_define_elementwise(_instruction("and_", "and_"), operator.and_)
_define_elementwise(_instruction("or_", "or_"), operator.or_)
_define_elementwise(_instruction("shl", "shl"), operator.lshift)
_define_elementwise(_instruction("ashr", "ashr"), operator.rshift)
_define_elementwise(_function("fabs"), abs)
_define_elementwise(_comparison("<"), operator.lt, dtype=types.boolean)
_define_elementwise(_comparison("<="), operator.le, dtype=types.boolean)
_define_elementwise(_comparison(">"), operator.gt, dtype=types.boolean)
_define_elementwise(_comparison(">="), operator.ge, dtype=types.boolean)
_define_elementwise(_comparison("=="), operator.eq, dtype=types.boolean)
_define_elementwise(_comparison("!="), operator.ne, dtype=types.boolean)


@primitive
def fma(a: Any, b: Any, c: Any) -> Plan:
    """Return a·b + c, rounded once if the CPU can."""

    def operation(e: Emitter, dtype: Any, *rows: Value) -> Value:
        if isinstance(dtype, types.Float):
            return _function("fmuladd")(e, dtype, *rows)
        return e.builder.add(e.builder.mul(*rows[:2]), rows[2])

    return _elementwise(operation, a, b, c)


@primitive
def pair_products(a: Any, b: Any) -> Plan:
    """Return a₀·b₀ + a₁·b₁, where each int32 holds two int16. x86 does that in one step."""

    def operation(e: Emitter, _: Any, *rows: Value) -> Value:
        count = 2 * rows[0].type.count
        narrow, wide = (ir.VectorType(ir.IntType(width), count) for width in (16, 32))
        both = e.builder.mul(*(e.builder.sext(e.builder.bitcast(r, narrow), wide) for r in rows))
        return e.builder.add(*(e.shuffle(both, both, range(half, count, 2)) for half in (0, 1)))

    return _elementwise(operation, a, b)


@primitive
def sqrt(a: Any) -> Plan:
    """Return the square roots."""
    return _elementwise(_function("sqrt"), a)


@primitive
def minimum(a: Any, b: Any) -> Plan:
    """Return a where a < b, else b. So the result is b if either is NaN."""
    return _elementwise(choice("<"), a, b)


@primitive
def maximum(a: Any, b: Any) -> Plan:
    """Return a where a > b, else b. So the result is b if either is NaN."""
    return _elementwise(choice(">"), a, b)


@primitive
def full_like(vector: Any, value: Any) -> Plan:
    """Return `value` in every element of a vector of this type."""
    return _elementwise(lambda _, __, ___, row: row, vector, value)


@primitive
def where(mask: Any, a: Any, b: Any) -> Plan:
    """Return a where the mask is true, else b. At least one of the two is a vector."""
    chosen = _common_type(a, b)
    result = chosen and _common_type(chosen, VectorType(chosen.dtype, mask.rows, mask.lanes))
    if result is None:
        return None

    def emit(e: Emitter, *values: Value) -> Value:
        stretched = [e.broadcast(v, t, result) for v, t in zip(values, (mask, a, b), strict=True)]
        return e.stack(map(e.builder.select, *stretched))

    return result, emit


def _cast(vector: VectorType, dtype: Any, cast: Callable[..., Value]) -> Plan:
    result = VectorType(dtype, vector.rows, vector.lanes)

    def emit(e: Emitter, value: Value, *_: Value) -> Value:
        return e.stack(cast(e.builder, row, e.row_type(result)) for row in e.rows(value))

    return result, emit


def _from_int64(b: ir.IRBuilder, row: Value, floats: ir.VectorType) -> Value:
    """Round to float64 without AVX-512's instruction: each half becomes a float's last bits."""
    high = b.xor(b.lshr(row, row.type(32)), row.type(0x4530_0000_8000_0000))  # 2⁸⁴ + 2⁶³ + ...
    low = b.or_(b.and_(row, row.type(2**32 - 1)), row.type(0x4330_0000_0000_0000))  # 2⁵² + ...
    exact = b.fsub(b.bitcast(high, floats), floats(2.0**84 + 2.0**63 + 2.0**52))
    return b.fadd(exact, b.bitcast(low, floats))


@primitive
def convert(vector: Any, like: Any) -> Plan:
    """Return the numbers in the dtype of `like`: an array, a vector or a NumPy scalar class."""
    source, target = vector.dtype, like.dtype
    widens, b = target.bitwidth > source.bitwidth, ir.IRBuilder
    if isinstance(source, types.Float):
        resize = b.fpext if widens else b.fptrunc
        return _cast(vector, target, resize if isinstance(target, types.Float) else b.fptosi)
    lacks_instruction = TARGET.architecture == X86 and VECTOR_BYTES < 64
    if (source, target) == (types.int64, types.float64) and lacks_instruction:
        return _cast(vector, target, _from_int64)
    if isinstance(target, types.Float):
        return _cast(vector, target, b.sitofp if source.signed else b.uitofp)
    return _cast(vector, target, (b.sext if source.signed else b.zext) if widens else b.trunc)


@primitive
def reinterpret(vector: Any) -> Plan:
    """Return the bits of floats as signed integers of the same width, or the reverse."""
    kind = "int" if isinstance(vector.dtype, types.Float) else "float"
    return _cast(vector, getattr(types, f"{kind}{vector.dtype.bitwidth}"), ir.IRBuilder.bitcast)
