"""Short LLVM code for what kernels are made of: variables, indexing and loops over a range.

Numba keeps each variable, array and iterator in memory, and leaves it to LLVM to find them
registers. That takes eight instructions for a statement, and most of the time of a compile. Here
they start in registers. The meaning is Numba's, and so is the code for everything else.
"""

import operator
from collections import Counter
from typing import Any

from llvmlite.ir import IdentifiedStructType
from numba import types
from numba.core import cgutils, ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.lowering import Lower

from fastml_kernels.runtime.compiler.arguments import InMemoryModel, Value

INTP = cgutils.intp_t


def _is_c_array(kind: Any) -> bool:
    return type(kind) is types.Array and kind.layout == "C"


def _alignment(array: Any) -> int | None:
    """Return the alignment of an array's elements, or None for that of their type."""
    return None if array.aligned else 1


def _index_parts(index: Any) -> tuple[Any, ...]:
    """Return the type of the index on each axis."""
    return tuple(index) if isinstance(index, types.BaseTuple) else (index,)


def _is_simple_index(array: Any, index: Any) -> bool:
    """Return whether the index is integers, and then perhaps a slice without a step."""
    parts = _index_parts(index)
    return (
        _is_c_array(array)
        and len(parts) > 0
        and all(isinstance(part, types.Integer) for part in parts[:-1])
        and (isinstance(parts[-1], types.Integer) or parts[-1] == types.slice2_type)
    )


class KernelLowering(Lower):
    """Lowers a function in SSA form, whose phi nodes have been stripped."""

    def init(self) -> None:
        """Find the variables that are assigned once. SSA form puts that before all their uses."""
        assignments = Counter(
            statement.target.name
            for block in self.blocks.values()
            for statement in block.find_insts(ir.Assign)
        )
        self._is_in_register = {name for name, count in assignments.items() if count == 1}
        self._registers: dict[str, Value] = {}

    def setup_function(self, fndesc: Any) -> None:
        """Tell LLVM that no store changes a named tuple, so that it reads fields outside loops."""
        super().setup_function(fndesc)
        if not fndesc.inline:
            for argument in self.call_conv.get_arguments(self.function):
                pointee = getattr(argument.type, "pointee", None)
                if isinstance(pointee, IdentifiedStructType):
                    argument.add_attribute("noalias")
                    argument.add_attribute("captures(none)")
                    argument.attributes.dereferenceable = self.context.get_abi_sizeof(pointee)

    def lower_function_body(self) -> Any:
        self.pyapi = None
        entry = self.builder.basic_block
        order = compute_cfg_from_blocks(self.blocks).topo_order()
        self.blkmap = {label: self.function.append_basic_block() for label in order}
        for label in order:
            self.builder.position_at_end(self.blkmap[label])
            for statement in self.blocks[label].body:
                self.loc = statement.loc
                if isinstance(statement, ir.Assign):
                    name = statement.target.name
                    self.storevar(self.lower_assign(self.typeof(name), statement), name)
                else:
                    self.lower_inst(statement)
        return entry

    # Variables

    def getvar(self, name: str) -> Value:
        if name not in self.varmap:
            kind = self.context.get_value_type(self.typeof(name))
            self.varmap[name] = cgutils.alloca_once(self.builder, kind)
        return self.varmap[name]

    def loadvar(self, name: str) -> Value:
        if name in self._is_in_register:
            return self._registers[name]
        return self.builder.load(self.getvar(name))

    def storevar(self, value: Value, name: str, argidx: int | None = None) -> None:
        if name in self._is_in_register:
            model = self._model(self.typeof(name))
            is_large = isinstance(model, InMemoryModel)
            self._registers[name] = model.in_memory(self.builder, value) if is_large else value
        else:
            self.builder.store(value, self.getvar(name))

    # Expressions

    def lower_expr(self, resty: Any, expr: Any) -> Value:
        if expr.op in ("pair_first", "pair_second"):
            position = 0 if expr.op == "pair_first" else 1
            return self.builder.extract_value(self.loadvar(expr.value.name), position)
        if expr.op == "getiter" and self.typeof(expr.value.name) == types.range_state64_type:
            return self._start_range(self.loadvar(expr.value.name))
        if expr.op == "iternext" and self.typeof(expr.value.name) == types.range_iter64_type:
            return self._next_in_range(resty, self.loadvar(expr.value.name))
        if expr.op == "getattr":
            kind, owner = self.typeof(expr.value.name), self.loadvar(expr.value.name)
            if expr.attr == "shape" and _is_c_array(kind):
                shape = self._field(kind, owner, "shape")
                return self._cast(shape, types.UniTuple(types.intp, kind.ndim), resty)
            if hasattr(owner, "address") and expr.attr in kind.fields:
                position = kind.fields.index(expr.attr)
                field = self._model(kind).read_field(self.builder, owner, position)
                return self._cast(field, kind[position], resty)
        return super().lower_expr(resty, expr)

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Value:
        if expr.static_lhs is not ir.UNDEFINED or expr.static_rhs is not ir.UNDEFINED:
            return super().lower_binop(resty, expr, op)
        typing, signature = self.context.typing_context, self.fndesc.calltypes[expr]
        variables, kinds = (expr.lhs, expr.rhs), signature.args
        if op is operator.pow and self.typeof(expr.rhs.name) == types.literal(2):
            op, variables, kinds = operator.mul, (expr.lhs,) * 2, (signature.return_type,) * 2
        function = typing.resolve_value_type(op)
        resolved = typing.resolve_function_type(function, kinds, {})
        operands = list(map(self._cast_var, variables, kinds))
        result = self.context.get_function(function, resolved)(self.builder, operands)
        return self._cast(result, signature.return_type, resty)

    def lower_call(self, resty: Any, expr: Any) -> Value:
        function = getattr(self.typeof(expr.func.name), "typing_key", None)
        signature = self.fndesc.calltypes[expr]
        if function is len and not expr.vararg and _is_c_array(signature.args[0]):
            (array,) = signature.args
            shape = self._field(array, self._cast_var(expr.args[0], array), "shape")
            return self._cast(self.builder.extract_value(shape, 0), types.intp, resty)
        if function is range and signature.return_type == types.range_state64_type:
            bounds = self.fold_call_args(None, signature, expr.args, expr.vararg, expr.kws)
            start, stop = (INTP(0), bounds[0]) if len(bounds) == 1 else bounds[:2]
            step = bounds[2] if len(bounds) == 3 else INTP(1)
            return self._structure(resty, start=start, stop=stop, step=step)
        return super().lower_call(resty, expr)

    def _cast(self, value: Value, source: Any, target: Any) -> Value:
        return self.context.cast(self.builder, value, source, target)

    def _field(self, kind: Any, value: Value, name: str) -> Value:
        return self._model(kind).get(self.builder, value, name)

    def _model(self, kind: Any) -> Any:
        return self.context.data_model_manager[kind]

    def _structure(self, kind: Any, **fields: Value) -> Value:
        """Return a value of this type. The fields that are not given are zero."""
        model = self._model(kind)
        value = model.get_value_type()(None)
        for name, field in fields.items():
            value = model.set(self.builder, value, field, name)
        return value

    def _at_least_zero(self, number: Value) -> Value:
        return self.builder.select(self.builder.icmp_signed(">", number, INTP(0)), number, INTP(0))

    # Loops over a range. As in Numba, the iterator counts the remaining turns down to zero.

    def _start_range(self, bounds: Value) -> Value:
        b, kind = self.builder, types.range_state64_type
        start, stop, step = (self._field(kind, bounds, name) for name in ("start", "stop", "step"))
        with cgutils.if_unlikely(b, b.icmp_signed("==", step, INTP(0))):
            self.return_exception(ValueError, ("range() arg 3 must not be zero",))
        is_rising = b.icmp_signed(">", step, INTP(0))
        distance = b.select(is_rising, b.sub(stop, start), b.sub(start, stop))
        stride = b.select(is_rising, step, b.neg(step))
        n_turns = b.udiv(b.add(self._at_least_zero(distance), b.sub(stride, INTP(1))), stride)
        current, remaining = cgutils.alloca_once(b, INTP), cgutils.alloca_once(b, INTP)
        b.store(start, current)
        b.store(n_turns, remaining)
        return self._structure(types.range_iter64_type, iter=current, step=step, count=remaining)

    def _next_in_range(self, pair: Any, iterator: Value) -> Value:
        b, kind = self.builder, types.range_iter64_type
        current, step, remaining = (
            self._field(kind, iterator, n) for n in ("iter", "step", "count")
        )
        number, n_turns = b.load(current), b.load(remaining)
        b.store(b.add(number, step), current)
        b.store(b.sub(n_turns, INTP(1), flags=["nsw"]), remaining)
        return self._structure(pair, first=number, second=b.icmp_signed(">", n_turns, INTP(0)))

    # Indexing

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Value:
        array, index_type = signature.args
        if not _is_simple_index(array, index_type):
            return super().lower_getitem(resty, expr, value, index, signature)
        source, result = self._cast_var(value, array), signature.return_type
        address, shape = self._locate(array, source, index_type, self._cast_var(index, index_type))
        if isinstance(result, types.Array):
            item = self._view(array, source, result, address, shape)
        else:
            item = self.context.unpack_value(self.builder, array.dtype, address, _alignment(array))
        return self._cast(item, result, resty)

    def lower_setitem(
        self, target_var: Any, index_var: Any, value_var: Any, signature: Any
    ) -> None:
        array, index_type, value_type = signature.args
        parts = _index_parts(index_type)
        is_element = _is_simple_index(array, index_type) and len(parts) == array.ndim
        if not is_element or not isinstance(parts[-1], types.Integer):
            super().lower_setitem(target_var, index_var, value_var, signature)
            return
        index = self._cast_var(index_var, index_type)
        address, _ = self._locate(array, self._cast_var(target_var, array), index_type, index)
        value = self._cast(self._cast_var(value_var, value_type), value_type, array.dtype)
        self.context.pack_value(self.builder, array.dtype, value, address, _alignment(array))

    def _wrapped(self, index: Value, size: Value) -> Value:
        """Count a negative index from the end."""
        is_negative = self.builder.icmp_signed("<", index, INTP(0))
        return self.builder.select(is_negative, self.builder.add(index, size), index)

    def _slice_bound(self, bounds: Value, name: str, size: Value) -> Value:
        bound = self._at_least_zero(
            self._wrapped(self._field(types.slice2_type, bounds, name), size)
        )
        return self.builder.select(self.builder.icmp_signed("<", bound, size), bound, size)

    def _locate(
        self, array: Any, value: Value, index_type: Any, index: Value
    ) -> tuple[Value, list[Value]]:
        """Return the address that a simple index selects, and the shape of what is there."""
        b = self.builder
        parts = [(index_type, index)]
        if isinstance(index_type, types.BaseTuple):
            parts = list(zip(index_type, cgutils.unpack_tuple(b, index), strict=True))
        shape = cgutils.unpack_tuple(b, self._field(array, value, "shape"))
        offset, selected = None, shape[len(parts) :]
        for axis, ((kind, part), size) in enumerate(zip(parts, shape, strict=False)):
            if isinstance(kind, types.SliceType):
                position = self._slice_bound(part, "start", size)
                length = b.sub(self._slice_bound(part, "stop", size), position)
                selected.insert(0, self._at_least_zero(length))
            else:
                position = self._cast(part, kind, types.intp if kind.signed else types.uintp)
                if kind.signed:
                    position = self._wrapped(position, size)
                if self.context.enable_boundscheck:
                    cgutils.do_boundscheck(self.context, b, position, size, axis)
            offset = position if offset is None else b.add(b.mul(offset, size), position)
        for size in shape[len(parts) :]:
            offset = b.mul(offset, size)
        return b.gep(self._field(array, value, "data"), [offset]), selected

    def _view(self, array: Any, value: Value, view: Any, data: Value, shape: list[Value]) -> Value:
        b = self.builder
        strides = cgutils.unpack_tuple(b, self._field(array, value, "strides"))[-len(shape) :]
        n_items = shape[0]
        for size in shape[1:]:
            n_items = b.mul(n_items, size, flags=["nsw"])
        return self._structure(
            view,
            nitems=n_items,
            itemsize=self._field(array, value, "itemsize"),
            data=data,
            shape=cgutils.pack_array(b, shape),
            strides=cgutils.pack_array(b, strides),
        )
