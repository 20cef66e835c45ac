"""How a kernel and its helpers become machine code, with each step done once.

Numba optimises every function and makes machine code of it, and does so again within each caller,
after copying in all that it calls. A helper runs only within a kernel. So here a helper is only
tidied, and the kernel links each helper that it reaches and optimises the whole.

This file leans on Numba's private API. Every kernel with a helper tests it.
"""

import copy
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.datamodel import models
from numba.extending import is_jitted, register_model

# Kernels have no `with`, no closures and no reference counts to release.
UNUSED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
)


class _WholeArgument:
    """Pass a named tuple as one LLVM value.

    Numba passes each field of each array apart, which is hundreds of instructions for one call.
    """

    def get_argument_type(self: Any) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    def from_argument(self, builder: Any, value: Any) -> Any:
        return value


class _NamedTupleModel(_WholeArgument, models.TupleModel):
    pass


class _NamedUniTupleModel(_WholeArgument, models.UniTupleModel):
    pass


def _is_ours(named_tuple: Any) -> bool:
    return bool(named_tuple.instance_class.__module__.startswith("fastml_kernels."))


@register_model(types.NamedTuple)
def _model_of_named_tuple(manager: Any, named_tuple: Any) -> Any:
    model = _NamedTupleModel if _is_ours(named_tuple) else models.TupleModel
    return model(manager, named_tuple)


@register_model(types.NamedUniTuple)
def _model_of_named_uni_tuple(manager: Any, named_tuple: Any) -> Any:
    model = _NamedUniTupleModel if _is_ours(named_tuple) else models.UniTupleModel
    return model(manager, named_tuple)


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _HelperLibrary(_Library):
    """LLVM code that is never loaded, and so has no address and no environment."""

    _is_closed = False

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None) if self._is_closed else self._codegen

    def finalize(self) -> None:
        """Put the variables in registers, which leaves a fraction of the code to copy."""
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(self._final_module, self._codegen._pass_builder())
        self._finalized = self._is_closed = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


def _callees_first(library: Any, seen: set[Any]) -> Iterator[Any]:
    """Yield the libraries that this one needs. All but a helper's already hold what they call."""
    for callee in library._linking_libraries:
        if callee not in seen:
            seen.add(callee)
            if isinstance(callee, _HelperLibrary):
                yield from _callees_first(callee, seen)
            yield callee


class _KernelLibrary(_Library):
    def finalize(self) -> None:
        # The linker copies a function only if it has seen a call of it.
        self._linking_libraries = list(_callees_first(self, set()))[::-1]
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Leave out Numba's first round, which prepares for pruning reference counts."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


@functools.cache
def _typing_context(shared: Any) -> Any:
    """Return a twin of Numba's typing context that resolves each call and attribute only once.

    It takes a kernel for its plain function, which `@kernel` also makes a helper. So a kernel that
    only other kernels call is never made into machine code of its own.
    """

    @functools.cache
    def resolve_call(function: Any, arguments: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
        return shared.resolve_function_type(function, arguments, dict(keywords))

    def resolve_function_type(function: Any, arguments: Any, keywords: Any) -> Any:
        return resolve_call(function, tuple(arguments), tuple(dict(keywords).items()))

    def resolve_value_type(value: Any) -> Any:
        return shared.resolve_value_type(value.py_func if is_jitted(value) else value)

    twin = copy.copy(shared)
    twin.resolve_getattr = functools.cache(shared.resolve_getattr)
    twin.resolve_function_type = resolve_function_type
    twin.resolve_value_type = resolve_value_type
    return twin


class _Compiler(compiler.Compiler):
    library_class: type[_Library]

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] not in UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.typingctx = _typing_context(state.typingctx)
        state.library = self.library_class(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)


class HelperCompiler(_Compiler):
    """The `pipeline_class` of helpers."""

    library_class = _HelperLibrary


class KernelCompiler(_Compiler):
    """The `pipeline_class` of kernels."""

    library_class = _KernelLibrary
