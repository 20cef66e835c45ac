"""A Numba target of our own, so that nothing here changes how a user's `@njit` code compiles.

Its typing context knows helpers and strategies' methods, and resolves each call once. Its target
context lowers into one module, without Numba's runtime.
"""

import functools
import importlib
import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cpu, imputils, target_extension, typing
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.cpython import mathimpl
from numba.extending import is_jitted
from numba.np import npyimpl

from fastml_kernels.runtime.compiler.arguments import data_models
from fastml_kernels.runtime.compiler.machine_code import MODULE, define

TARGET_NAME = "fastml"
# Numba's code for numbers, tuples and arrays. Its lists, text and the rest need its runtime.
IMPLEMENTATIONS = (
    "core.optional",
    "cpython.builtins",
    "cpython.iterators",
    "cpython.listobj",  # for `in`
    "cpython.numbers",
    "cpython.rangeobj",
    "cpython.slicing",
    "cpython.tupleobj",
    "np.arraymath",
    "np.arrayobj",
)
# Compiles (function, whether to inline it, argument types, keyword types), and gives the signature.
Specialise = Callable[[Callable[..., Any], bool, tuple[Any, ...], dict[str, Any]], Any]


class KernelTarget(target_extension.CPU):
    """Numba compiles its own overloads, such as `min`, for the target of their caller."""


target_extension.target_registry[TARGET_NAME] = KernelTarget


class TypingContext(typing.Context):
    """Types a kernel's calls and attributes."""

    def __init__(self, specialise: Specialise) -> None:
        super().__init__()
        self._specialise = specialise
        self._calls: dict[Any, Any] = {}
        self._function_type = functools.cache(self._function_type_of)
        self.resolve_getattr = functools.cache(self._attribute_type_of)

    def forget_calls(self) -> None:
        """Numba's overloads remember only the last caller's code, which may have been a user's."""
        self._calls.clear()

    def resolve_function_type(self, func: Any, args: Any, kws: Any) -> Any:
        call = func, tuple(args), tuple(dict(kws).items())
        if call not in self._calls:
            self._calls[call] = super().resolve_function_type(func, tuple(args), dict(kws))
        return self._calls[call]

    def resolve_setitem(self, target: Any, index: Any, value: Any) -> Any:
        function = self.resolve_value_type(operator.setitem)
        return self.resolve_function_type(function, (target, index, value), {})

    def resolve_value_type(self, val: Any) -> Any:
        if inspect.isfunction(val) or inspect.isbuiltin(val):
            return self._function_type(val)
        if is_jitted(val):  # to another kernel, a kernel is a subroutine
            return self._function_type(val.py_func)
        return super().resolve_value_type(val)

    def _function_type_of(self, function: Any) -> Any:
        if not hasattr(function, "is_inlined"):
            return super().resolve_value_type(function)

        def signature(_: Any, arguments: Any, keywords: Any) -> Any:
            return self._specialise(function, function.is_inlined, arguments, keywords)

        return types.Function(_template(function, signature))

    def _attribute_type_of(self, owner: Any, name: str) -> Any:
        members = vars(owner.instance_class) if isinstance(owner, types.BaseNamedTuple) else {}
        method = members.get(name)
        if "_is_strategy" not in members or not inspect.isfunction(method):
            return super().resolve_getattr(owner, name)

        def signature(_: Any, arguments: Any, keywords: Any) -> Any:
            return self._specialise(method, True, (owner, *arguments), keywords).as_method()

        return types.BoundFunction(_template(method, signature), owner)


def _template(function: Callable[..., Any], signature: Callable[..., Any]) -> type:
    members = {"key": staticmethod(function), "generic": signature}
    return type(function.__name__, (templates.AbstractTemplate,), members)


class TargetContext(cpu.CPUContext):
    """Lowers without Numba's runtime, and with NumPy's rules for a division by zero."""

    allow_dynamic_globals = False  # an address of this process could not be cached

    def init(self) -> None:
        self.is32bit = False
        self._internal_codegen = cpu_target.target_context.codegen()  # for the sizes of types
        self.error_model = callconv.create_error_model("numpy", self)
        self.data_model_manager = data_models()
        self.get_abi_sizeof = functools.cache(self._size_of)

    def _size_of(self, kind: Any) -> int:
        return int(kind.get_abi_size(self.target_data, context=MODULE.context))

    def load_additional_registries(self) -> None:
        """Take up all that the imported modules have registered."""
        for name in IMPLEMENTATIONS:
            importlib.import_module(f"numba.{name}")
        self.refresh()  # first: intrinsics put their code in a context's first registry
        self.install_registry(mathimpl.registry)
        self.install_registry(npyimpl.registry)
        self.typing_context.refresh()

    def refresh(self) -> None:
        """Take up the code of the intrinsics that have been typed since the last call."""
        self.install_registry(imputils.builtin_registry)

    def get_constant_generic(self, builder: Any, ty: Any, val: Any) -> Any:
        """Give a named tuple its own LLVM type, which has a name."""
        if not isinstance(ty, types.NamedTuple):
            return super().get_constant_generic(builder, ty, val)
        fields = map(functools.partial(self.get_constant_generic, builder), ty, val)
        return self.make_tuple(builder, ty, list(fields))

    def add_linking_libs(self, libs: Any) -> None:
        """All code is in one module."""

    def define(self, function: ir.Function) -> None:
        """Take a function that an intrinsic has written."""
        define(function)

    def compile_subroutine(self, builder: Any, impl: Any, sig: Any, *_: Any, **__: Any) -> Any:
        """Compile a Python function that Numba's own lowering calls, such as its integer power."""
        from fastml_kernels.runtime.compiler.functions import compile_function

        # It makes the function anew for each use.
        key = impl.__code__, sig, *(cell.cell_contents for cell in impl.__closure__ or ())
        function = self.cached_internal_func.setdefault(key, impl)
        return compile_function(function, True, tuple(sig.args), sig.return_type)
