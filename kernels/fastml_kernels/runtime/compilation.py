"""The compile policy, as decorators: `@kernel`, `@inline`, `@subroutine` and `@strategy`."""

import functools
import gc
import inspect
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import templates
from numba.extending import overload, register_jitable

from fastml_kernels.runtime.cache import KernelCache, source_digests
from fastml_kernels.runtime.pipeline import HelperCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# Drivers allocate and kernels don't, so Numba's runtime is off: slicing then costs no atomic
# reference count. There is no `fastmath`: sums that may be reordered are written as vectors.
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True}
INLINE_OPTIONS = {
    **OPTIONS,
    "forceinline": True,
    "no_cpython_wrapper": True,
    "pipeline_class": HelperCompiler,
}

if numba.config.DISABLE_JIT:
    raise ImportError(
        "fastml's kernels are written with SIMD vectors, which Python cannot interpret, "
        "so they do not run under NUMBA_DISABLE_JIT=1. Unset it."
    )

# A child forked while another thread compiles would wait for this lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock._lock.acquire,
        after_in_parent=global_compiler_lock._lock.release,
        after_in_child=global_compiler_lock._lock.release,
    )


def _compile_without_gc(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Hold off the garbage collector, which would scan Numba's many new objects time and again."""
    with global_compiler_lock:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return compile_for(signature)
        finally:
            if was_collecting:
                gc.enable()


def _compile_off_main_thread(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Compile off the main thread, where Ctrl-C can't leave Numba locked or half set up."""
    main = threading.main_thread()
    is_exiting, is_nested = not main.is_alive(), global_compiler_lock.is_locked()
    if threading.current_thread() is not main or is_exiting or is_nested:
        return compile_for(signature)
    outcomes: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcomes.put(compile_for(signature))
        except BaseException as error:
            outcomes.put(error)

    threading.Thread(target=run, name="fastml compiler").start()
    if isinstance(outcome := outcomes.get(), BaseException):
        raise outcome
    return outcome


def kernel(function: Function) -> Function:
    """Compile a function that drivers call: on first use, without the GIL, cached on disk.

    It takes arrays, scalars and named tuples of them, and returns scalars or nothing. To another
    kernel it is a subroutine.
    """
    subroutine(function)
    dispatcher = numba.njit(nogil=True, pipeline_class=KernelCompiler, **OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    without_gc = functools.partial(_compile_without_gc, dispatcher.compile)
    dispatcher.compile = functools.partial(_compile_off_main_thread, without_gc)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Let kernels call a helper at no cost. Python still calls the plain function."""
    return cast(Function, register_jitable(**INLINE_OPTIONS)(function))


def subroutine(function: Function) -> Function:
    """Like `inline`, but for a long helper with several callers: it is called, not copied."""
    return cast(Function, register_jitable(**{**INLINE_OPTIONS, "forceinline": False})(function))


def strategy(cls: Class) -> Class:
    """Let kernels call the public methods of a named-tuple class.

    The class is part of a kernel's argument types, so one loop is compiled, inlined and cached
    for each strategy that it meets. Numba tells named tuples apart by name: keep names unique.
    """
    if not getattr(cls, "_fields", ()):
        raise TypeError(f"{cls.__name__} needs a field: Numba can't call methods of empty tuples.")
    source_digests(cls.__module__)
    for name, method in vars(cls).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            _methods_named(name, tuple(inspect.signature(method).parameters))[cls] = method
    return cls


@functools.cache
def _methods_named(name: str, parameters: tuple[str, ...]) -> dict[type, Callable[..., Any]]:
    """Register one overload for all methods of this name, and return its table of classes."""
    methods: dict[type, Callable[..., Any]] = {}

    def choose(*arguments: Any) -> Callable[..., Any] | None:
        return methods.get(arguments[0].instance_class)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    choose.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(parameter, kind) for parameter in parameters]
    )
    options = {"jit_options": INLINE_OPTIONS, "strict": False}
    template = templates.make_overload_method_template(
        types.BaseNamedTuple, name, choose, "never", **options
    )

    def resolve(self: Any, owner: Any, attribute: str) -> Any:
        """Leave alone the other named tuples, which may have a field of this name."""
        return (
            template._resolve(self, owner, attribute) if owner.instance_class in methods else None
        )

    templates.infer_getattr(type(template.__name__, (template,), {"_resolve": resolve}))
    overload(choose, **options)(choose)
    return methods
