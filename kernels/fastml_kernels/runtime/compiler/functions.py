"""Typing and lowering a kernel, and each function that it reaches."""

import copy
import functools
import inspect
import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from numba import types
from numba.core import (
    bytecode,
    callconv,
    cgutils,
    compiler,
    errors,
    funcdesc,
    imputils,
    interpreter,
    ir_utils,
    itanium_mangler,
    ssa,
    target_extension,
    transforms,
    typing,
)
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import PreLowerStripPhis, type_inference_stage
from numba.core.typing import templates

from fastml_kernels.runtime.compiler import machine_code
from fastml_kernels.runtime.compiler.contexts import (
    TARGET_NAME,
    KernelTarget,
    TargetContext,
    TypingContext,
)
from fastml_kernels.runtime.compiler.entry_point import write_entry_point
from fastml_kernels.runtime.compiler.lowering import KernelLowering
from fastml_kernels.runtime.compiler.notice import notice
from fastml_kernels.runtime.object_code import ObjectCode
from fastml_kernels.runtime.targets import Target

Function = Callable[..., Any]
Types = tuple[Any, ...]

# Drivers allocate and kernels don't, so Numba's runtime is off: slicing then costs no atomic
# reference count. There is no `fastmath`: sums that may be reordered are written as vectors.
FLAGS = compiler.Flags()
FLAGS.nrt, FLAGS.error_model, FLAGS.enable_ssa = False, "numpy", True


class Compiled(NamedTuple):
    """A function, lowered for some argument types. Numba's lowering knows these names."""

    signature: Any
    fndesc: Any


_compiled: dict[tuple[Function, Types], Compiled | errors.NumbaError] = {}
_symbol_numbers = itertools.count()
_ONE_MODULE = SimpleNamespace(create_ir_module=lambda _: machine_code.MODULE)


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: list[Any], func_ir: Any) -> Any:
        """Kernels have no `with` and no dict, and looking for them takes long."""
        unused = interpreter.peep_hole_delete_with_exit, interpreter.peep_hole_fuse_dict_add_updates
        return super().post_process([each for each in peepholes if each not in unused], func_ir)


@functools.cache
def _ssa_form(function: Function) -> Any:
    """Return one of our functions in SSA form. They need none of Numba's rewrites."""
    identity = bytecode.FunctionIdentity.from_function(function)
    code = _Interpreter(identity).interpret(bytecode.ByteCode(identity))
    code.blocks = transforms.canonicalize_cfg(code.blocks)
    code = ssa.reconstruct_ssa(code)
    code._definitions = ir_utils.build_definitions(code.blocks)
    return code


def _rewritten_ssa_form(function: Function, arguments: Types) -> Any:
    """Return one of Numba's own functions in SSA form, after all the passes that it expects."""
    state = compiler.Compiler(_typing, _target, None, arguments, None, FLAGS, {}).state
    state.func_id = bytecode.FunctionIdentity.from_function(function)
    state.bc = bytecode.ByteCode(state.func_id)
    compiler.DefaultPassBuilder.define_untyped_pipeline(state).run(state)
    return state.func_ir


def _type_and_lower(
    function: Function, is_inlined: bool, arguments: Types, result: Any
) -> Compiled:
    if function.__module__.startswith("numba."):
        code = _rewritten_ssa_form(function, arguments)
    else:
        code = copy.copy(_ssa_form(function))
    variables, result, calls, _ = type_inference_stage(_typing, _target, code, arguments, result)
    code = PreLowerStripPhis()._strip_phi_nodes(code)
    # Numba's own symbol would spell out all the argument types.
    symbol = itanium_mangler.mangle(f"fastml.{function.__name__}", (), uid=next(_symbol_numbers))
    description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
        code, variables, result, calls, lambda *_, **__: symbol, is_inlined, False, abi_tags=()
    )
    lowering = KernelLowering(_target, _ONE_MODULE, description, code)
    lowering.lower_normal_function(description)
    machine_code.define(lowering.function)
    description.typemap = description.calltypes = None
    _target.insert_func_defn([(functools.partial(_emit_call, description), function, arguments)])
    notice.update()
    return Compiled(typing.signature(result, *arguments), description)


def compile_function(
    function: Function, is_inlined: bool, arguments: Types, result: Any = None
) -> Compiled:
    """Type and lower a function for these argument types, once."""
    key = function, arguments
    if key not in _compiled:
        try:
            _compiled[key] = _type_and_lower(function, is_inlined, arguments, result)
        except errors.TypingError as error:  # Numba tries some types that fail, many times over
            _compiled[key] = error
    if isinstance(outcome := _compiled[key], errors.NumbaError):
        raise outcome
    return outcome


def _emit_call(callee: Any, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Call a lowered function. If it raises, so does the caller."""
    if isinstance(callee.restype, types.Optional):
        return imputils.user_function(callee, ())(context, builder, signature, values)
    convention = context.call_conv
    result = cgutils.alloca_once(builder, convention.get_return_type(callee.restype).pointee)
    exception = convention._get_excinfo_argument(builder.function)
    arguments = context.get_arg_packer(callee.argtypes).as_arguments(builder, values)
    status = builder.call(
        builder.module.globals[callee.mangled_name], [result, exception, *arguments]
    )
    with cgutils.if_unlikely(builder, builder.icmp_signed("!=", status, callconv.RETCODE_OK)):
        builder.ret(status)
    return context.get_returned_value(builder, callee.restype, builder.load(result))


_python_signature = functools.cache(inspect.signature)


def _specialise(function: Function, is_inlined: bool, arguments: Types, keywords: Any) -> Any:
    """Compile a function for one call of it, and return the call's signature."""
    parameters = _python_signature(function)
    folded = templates.fold_arguments(
        parameters,
        tuple(arguments),
        dict(keywords),
        normal_handler=lambda _, __, kind: kind,
        default_handler=lambda _, __, default: types.Omitted(default),
        stararg_handler=lambda _, __, kinds: types.StarArgTuple(kinds),
    )
    return compile_function(function, is_inlined, folded).signature.replace(pysig=parameters)


class _Overload:
    """What Numba takes for the dispatcher of one of its own functions, such as `min`."""

    def __init__(self, function: Function) -> None:
        self.py_func = function

    def get_call_template(self, arguments: Types, keywords: Any) -> tuple[Any, ...]:
        signature = _specialise(self.py_func, True, arguments, keywords)
        template = templates.make_concrete_template("Overload", self.py_func, [signature])
        return template, signature.pysig, signature.args, {}

    def get_overload(self, _: Any) -> Function:
        return self.py_func


_typing = TypingContext(_specialise)
_target = TargetContext(_typing, TARGET_NAME)
target_extension.jit_registry[KernelTarget] = lambda **_: _Overload
target_extension.dispatcher_registry[KernelTarget] = SimpleNamespace(
    targetdescr=SimpleNamespace(target_context=_target)
)


def compile_kernel(function: Function, arguments: Types) -> dict[Target, ObjectCode]:
    """Return a kernel's machine code, for each target. The caller holds Numba's compiler lock."""
    our_target = target_extension.target_override(TARGET_NAME)
    with notice.waiting(), our_target, ConfigStack().enter(FLAGS):
        try:
            _target.load_additional_registries()
            _typing.forget_calls()
            kernel = compile_function(function, False, arguments).fndesc
            entry_point = kernel.llvm_cpython_wrapper_name
            if entry_point not in machine_code.MODULE.globals:
                machine_code.define(write_entry_point(_target, kernel), is_entry_point=True)
        finally:
            machine_code.wait_for_units()
    return machine_code.object_code(entry_point)
