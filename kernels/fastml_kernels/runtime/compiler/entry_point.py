"""The function that Python calls: it unboxes the arguments, and runs the kernel without the GIL."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastml_kernels.runtime.compiler.arguments import InMemoryModel, Value
from fastml_kernels.runtime.compiler.machine_code import MODULE


class _Unboxer:
    """Writes Python objects to the stack. The dispatcher has checked their types."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder
        self.python = context.get_python_api(builder)
        self.has_failed: Value = cgutils.false_bit
        self.cleanups: list[Callable[[], None]] = []

    def argument(self, kind: Any, item: Value) -> Value:
        """Return the value of one argument."""
        model = self.context.data_model_manager[kind]
        address = cgutils.alloca_once(self.builder, model.get_value_type())
        self._write(kind, item, address)
        if isinstance(model, InMemoryModel):
            return model.from_argument(self.builder, address)
        return self.builder.load(address)

    def _write(self, kind: Any, item: Value, address: Value) -> None:
        builder = self.builder
        if isinstance(kind, types.BaseTuple):
            for position, field in enumerate(kind):
                place = cgutils.gep_inbounds(builder, address, 0, position)
                self._write(field, self.python.tuple_getitem(item, position), place)
        elif isinstance(kind, types.Array):
            place = builder.bitcast(address, cgutils.voidptr_t)
            status = self.python.numba_array_adaptor(item, place)
            self.has_failed = builder.or_(self.has_failed, cgutils.is_not_null(builder, status))
        elif not isinstance(kind, types.Omitted):
            native = self.python.to_native_value(kind, item)
            builder.store(native.value, address)
            self.has_failed = builder.or_(self.has_failed, native.is_error)
            if native.cleanup is not None:
                self.cleanups.append(native.cleanup)

    def clean_up(self) -> None:
        """Release what the values hold."""
        for cleanup in self.cleanups:
            cleanup()


def write_entry_point(context: Any, kernel: Any) -> ir.Function:
    """Write a `PyCFunctionWithKeywords` for the lowered function that `kernel` describes."""
    pointer = context.get_value_type(types.pyobject)
    signature = ir.FunctionType(pointer, [pointer] * 3)
    function = ir.Function(MODULE, signature, kernel.llvm_cpython_wrapper_name)
    builder = ir.IRBuilder(function.append_basic_block())
    unboxer = _Unboxer(context, builder)
    python, (_, given, _) = unboxer.python, function.args
    arguments = [
        unboxer.argument(kind, python.tuple_getitem(given, position))
        for position, kind in enumerate(kernel.argtypes)
    ]
    with cgutils.if_unlikely(builder, unboxer.has_failed):
        unboxer.clean_up()
        builder.ret(python.get_null_object())

    thread_state = python.save_thread()
    callee = MODULE.globals[kernel.mangled_name]
    status, result = context.call_conv.call_function(
        builder, callee, kernel.restype, kernel.argtypes, arguments, attrs=("noinline",)
    )
    python.restore_thread(thread_state)
    unboxer.clean_up()
    with builder.if_then(status.is_ok, likely=True):
        builder.ret(python.from_native_return(kernel.restype, result, None))
    context.call_conv.raise_error(builder, python, status)
    builder.ret(python.get_null_object())
    return function
