"""The compile policy, as decorators: `@kernel`, `@inline`, `@subroutine` and `@strategy`."""

import contextvars
import functools
import gc
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

import numba
from numba.core import event, typing
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from fastml_kernels.runtime import object_code
from fastml_kernels.runtime.cache import KernelCache, source_digests
from fastml_kernels.runtime.targets import RUNNING_TARGET
from fastml_kernels.runtime.threads import INTERRUPT_SECONDS

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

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


def _off_main_thread(work: Callable[[], Any]) -> Any:
    """Do the work off the main thread, where Ctrl-C can't leave Numba locked or half set up."""
    main = threading.main_thread()
    is_exiting, is_nested = not main.is_alive(), global_compiler_lock.is_locked()
    if threading.current_thread() is not main or is_exiting or is_nested:
        return work()
    outcomes: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcomes.put(work())
        except BaseException as error:
            outcomes.put(error)

    context = contextvars.copy_context()  # it holds the caller's limit on threads
    threading.Thread(target=context.run, args=(run,), name="fastml compiler").start()
    outcome = None
    while outcome is None:
        with suppress(queue.Empty):
            outcome = outcomes.get(timeout=INTERRUPT_SECONDS)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


class _Specialisation(NamedTuple):
    """What Numba's dispatcher keeps for each list of argument types."""

    signature: Any
    entry_point: Callable[..., Any]
    objectmode: bool = False


class Kernel(CPUDispatcher):
    """Numba's dispatcher, with our cache and our compiler behind it."""

    def __init__(self, function: Callable[..., Any], *_: Any) -> None:
        """Numba passes its own options too, when it unpickles a kernel."""
        super().__init__(function, targetoptions={"nopython": True})
        self._cache = KernelCache(function)

    def _compilation_chain_init_hook(self) -> None:
        """Numba would import every installed extension of it. Kernels use none."""

    def compile(self, sig: tuple[Any, ...]) -> Any:
        """Return the code for these argument types. Numba calls this when it has none."""
        return _off_main_thread(functools.partial(self._specialise, tuple(sig)))

    def _specialise(self, arguments: tuple[Any, ...]) -> Any:
        with global_compiler_lock:
            if arguments not in self.overloads:
                code = self._cache.load(arguments)
                if code is None:
                    self._cache_misses[arguments] += 1
                    code = self._compile(arguments)
                else:
                    self._cache_hits[arguments] += 1
                entry_point = object_code.load(code, self.py_func)
                signature = typing.signature(numba.types.pyobject, *arguments)
                self.add_overload(_Specialisation(signature, entry_point))
            return self.overloads[arguments].entry_point

    def _compile(self, arguments: tuple[Any, ...]) -> object_code.ObjectCode:
        # The garbage collector would scan Numba's many new objects time and again.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            from fastml_kernels.runtime.compiler.functions import compile_kernel

            details = {"dispatcher": self, "args": arguments, "return_type": None}
            with event.trigger_event("numba:compile", data=details):
                compiled = compile_kernel(self.py_func, arguments)
        finally:
            if was_collecting:
                gc.enable()
        self._cache.save(arguments, compiled)
        return compiled[RUNNING_TARGET]


def kernel(function: Function) -> Function:
    """Compile a function that drivers call: on first use, without the GIL, cached on disk.

    It takes arrays, scalars and named tuples of them, and returns scalars or nothing. To another
    kernel it is a subroutine.
    """
    return cast(Function, Kernel(subroutine(function)))


def inline(function: Function) -> Function:
    """Let kernels call a helper at no cost. Python still calls the plain function."""
    function.is_inlined = True  # type: ignore[attr-defined]
    return function


def subroutine(function: Function) -> Function:
    """Like `inline`, but for a long helper: it is called, not copied, and is optimised apart."""
    function.is_inlined = False  # type: ignore[attr-defined]
    return function


def strategy(cls: Class) -> Class:
    """Let kernels call the methods of a named-tuple class.

    The class is part of a kernel's argument types, so one loop is compiled, inlined and cached
    for each strategy that it meets. Numba tells named tuples apart by name: keep names unique.
    """
    if not getattr(cls, "_fields", ()):
        raise TypeError(f"{cls.__name__} needs a field: Numba can't call methods of empty tuples.")
    source_digests(cls.__module__)
    cls._is_strategy = True  # type: ignore[attr-defined]
    return cls
