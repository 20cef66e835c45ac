"""The vector type, and the means to write operations on it in LLVM."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

Vector: TypeAlias = Any  # for annotations: a value of `VectorType`, which exists only in kernels
Value: TypeAlias = Any  # an LLVM value
I32 = ir.IntType(32)


class VectorType(types.Type):
    """`rows` LLVM vectors of `lanes` numbers. LLVM splits one that is wider than a register."""

    def __init__(self, dtype: Any, rows: int, lanes: int) -> None:
        self.dtype, self.rows, self.lanes = dtype, rows, lanes
        super().__init__(name=f"Vector({dtype}, {rows}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        row = ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes)
        super().__init__(manager, vector, ir.ArrayType(row, vector.rows))


class Emitter(NamedTuple):
    """Writes LLVM instructions at one place in a kernel."""

    context: Any
    builder: Any

    def field(self, kind: Any, value: Value, name: str) -> Value:
        """Return a field of a structure, such as an array's `data` or `shape`."""
        return self.context.data_model_manager[kind].get(self.builder, value, name)

    def row_type(self, vector: VectorType) -> Any:
        return self.context.get_value_type(vector).element

    def rows(self, value: Value) -> list[Value]:
        return [self.builder.extract_value(value, row) for row in range(value.type.count)]

    def stack(self, rows: Iterable[Value]) -> Value:
        return cgutils.pack_array(self.builder, list(rows))

    def shuffle(self, first: Value, second: Value, order: Iterable[int]) -> Value:
        picks = list(order)
        return self.builder.shuffle_vector(first, second, ir.VectorType(I32, len(picks))(picks))

    def splat(self, scalar: Value, lanes: int) -> Value:
        single = self.builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
        return self.shuffle(single, single, [0] * lanes)

    def broadcast(self, value: Value, source: Any, target: VectorType) -> list[Value]:
        """Return the rows of a scalar or a vector, stretched to the shape of `target`."""
        if not isinstance(source, VectorType):
            scalar = self.context.cast(self.builder, value, source, target.dtype)
            return [self.splat(scalar, target.lanes)] * target.rows
        rows = self.rows(value)
        if source.lanes != target.lanes:
            rows = [self.shuffle(row, row, [0] * target.lanes) for row in rows]
        return rows * (target.rows // source.rows)

    def call(self, name: str, variant: Any, result: Any, arguments: Sequence[Value]) -> Value:
        """Call the variant of an LLVM intrinsic for the vector type `variant`."""
        element = variant.element.intrinsic_name
        declared = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(
            self.builder.module, declared, f"llvm.{name}.v{variant.count}{element}"
        )
        return self.builder.call(function, arguments)


Plan: TypeAlias = tuple[Any, Callable[..., Value]] | None


def primitive(plan: Callable[..., Plan]) -> Callable[..., Any]:
    """Define an operation for kernels.

    `plan` gets the arguments' types. It returns the result's type and a function that emits the
    code from an `Emitter` and the arguments' values, or None to refuse these types.
    """

    @functools.wraps(plan)
    def define(_: Any, *arguments: Any) -> Any:
        planned = plan(*arguments)
        if planned is None:
            return None
        result, emit = planned

        def generate(context: Any, builder: Any, _: Any, values: Sequence[Value]) -> Value:
            value = emit(Emitter(context, builder), *values)
            return context.get_dummy_value() if result is types.none else value

        return result(*arguments), generate

    context = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(plan).parameters.values()
    define.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
    return intrinsic(prefer_literal=True)(define)
