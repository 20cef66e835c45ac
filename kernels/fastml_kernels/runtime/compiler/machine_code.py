"""LLVM code becomes object files, in *units* that are optimised side by side.

All functions are lowered into one module, `MODULE`, and kept as text. A unit is a long function
that is called rather than inlined, with a private copy of all the short ones that it reaches. It
starts on a thread as soon as it is lowered, and every kernel that calls it shares its object file.
"""

import ctypes
import re
import threading
from concurrent.futures import Future
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from llvmlite.binding import ffi
from numba.core import config
from numba.core.llvm_bindings import create_pass_builder

from fastml_kernels.runtime.object_code import ObjectCode
from fastml_kernels.runtime.targets import (
    ARM,
    RUNNING_TARGET,
    TARGET,
    X86,
    Target,
    new_target_machine,
    target_triple,
)
from fastml_kernels.runtime.thread_limits import default_threads

# A function of so many instructions, with those of its inlined callees, is a unit. A shorter one
# is left for LLVM to inline where that pays.
MIN_UNIT_INSTRUCTIONS = 400
SYMBOL = re.compile(r'@"([^"]+)"')
# The operations that LLVM has no portable name for. `primitive`s call them.
INSTRUCTIONS = {
    "fastml.pause": {
        X86: "call void @llvm.x86.sse2.pause()",
        ARM: "call void @llvm.aarch64.isb(i32 15)",  # `yield` does nothing on most Arm cores
    },
    "fastml.shuffle_bytes": {
        X86: "%result = call <16 x i8> @llvm.x86.ssse3.pshuf.b.128(<16 x i8> %0, <16 x i8> %1)",
        ARM: "%result = call <16 x i8> @llvm.aarch64.neon.tbl1.v16i8(<16 x i8> %0, <16 x i8> %1)",
    },
}

MODULE = ir.Module(context=ir.Context())


class _Definition(NamedTuple):
    """A function that has been lowered."""

    text: str
    symbols: frozenset[str]  # the functions and constants that it names
    n_instructions: int


class _Unit(NamedTuple):
    """A function that has an object file of its own."""

    callees: frozenset[str]  # the other units that it calls
    object_files: Future[dict[Target, bytes]]


_definitions: dict[str, _Definition] = {}
_units: dict[str, _Unit] = {}
_threads: list[threading.Thread] = []


def define(function: ir.Function, *, is_entry_point: bool = False) -> None:
    """Take a function of `MODULE` whose code is complete, and start on it if it is a unit."""
    text = str(function)
    symbols = frozenset(SYMBOL.findall(text)) - {function.name}
    n_instructions = sum(len(block.instructions) for block in function.blocks)
    copied = (name for name in symbols if name in _definitions and name not in _units)
    n_instructions += sum(_definitions[name].n_instructions for name in copied)
    _definitions[function.name] = _Definition(text, symbols, n_instructions)
    function.blocks.clear()  # it now reads as a declaration
    is_inlined = "alwaysinline" in function.attributes
    if is_entry_point or (n_instructions >= MIN_UNIT_INSTRUCTIONS and not is_inlined):
        _start_unit(function.name)


def _start_unit(name: str) -> None:
    parts, reached = _gather(name)
    unit = _units[name] = _Unit(frozenset(reached & _units.keys()), Future())

    def run() -> None:
        try:
            files = {}
            for target in {TARGET, RUNNING_TARGET}:
                instructions = [
                    _instruction(each, target) for each in reached & INSTRUCTIONS.keys()
                ]
                files[target] = _object_file("\n".join(parts + instructions), target)
            unit.object_files.set_result(files)
        except BaseException as error:
            unit.object_files.set_exception(error)

    is_exiting = not threading.main_thread().is_alive()
    if is_exiting or default_threads() == 1:
        run()
    else:
        _threads.append(threading.Thread(target=run, name="fastml compiler"))
        _threads[-1].start()


def _gather(root: str) -> tuple[list[str], set[str]]:
    """Return the text of a unit's module, in parts, and the symbols in it."""
    parts = [kind.get_declaration() for kind in MODULE.get_identified_types().values()]
    parts.append(_definitions[root].text)
    reached, pending = {root}, sorted(_definitions[root].symbols)
    while pending:
        name = pending.pop()
        if name in reached:
            continue
        reached.add(name)
        if name in _definitions and name not in _units:
            parts.append(_definitions[name].text.replace("define", "define internal", 1))
            pending.extend(sorted(_definitions[name].symbols))
        elif name not in INSTRUCTIONS:  # a constant, or a declaration
            parts.append(str(MODULE.globals[name]))
            pending.extend(SYMBOL.findall(parts[-1]))
    return [*parts, *map(str, MODULE.metadata)], reached - {root}


def _instruction(name: str, target: Target) -> str:
    """Return the definition of one of `INSTRUCTIONS`."""
    signature = MODULE.globals[name].ftype
    arguments = ", ".join(f"{kind} %{number}" for number, kind in enumerate(signature.args))
    result = (
        "void" if signature.return_type == ir.VoidType() else f"{signature.return_type} %result"
    )
    body = INSTRUCTIONS[name].get(target.architecture, "")
    head = f'define internal {signature.return_type} @"{name}"({arguments}) alwaysinline'
    return f"{head} {{\n{body}\nret {result}\n}}"


def _without_lock(name: str) -> Any:
    """Return a function of llvmlite that doesn't take its lock. Each unit has its own context."""
    return getattr(ffi.lib, name)._cfn


def _object_file(text: str, target: Target) -> bytes:
    """Optimise a module, and return its machine code."""
    level = int(config.OPT)
    machine = new_target_machine(target, level)
    header = f'target triple = "{target_triple(target)}"\n'
    header += f'target datalayout = "{machine.target_data}"\n'
    with llvm.create_context() as context, llvm.parse_assembly(header + text, context) as module:
        module.verify()
        builder = create_pass_builder(machine, opt=level, loop_vectorize=True)
        with builder.getModulePassManager() as passes:
            _without_lock("LLVMPY_RunNewModulePassManager")(passes, module, builder)
        with ffi.OutputString() as message:
            buffer = _without_lock("LLVMPY_TargetMachineEmitToMemory")(machine, module, 1, message)
            if not buffer:
                raise RuntimeError(str(message))
    start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
    object_file = ctypes.string_at(start, size)
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return object_file


def wait_for_units() -> None:
    """Return when no thread is inside LLVM, so that the process may fork."""
    while _threads:
        _threads.pop().join()


def _with_callees(root: str) -> set[str]:
    reached, pending = set(), [root]
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending.extend(_units[name].callees)
    return reached


def object_code(entry_point: str) -> dict[Target, ObjectCode]:
    """Return the object files of a unit and of all that it calls, for each target."""
    units = [_units[name].object_files.result() for name in sorted(_with_callees(entry_point))]
    return {
        target: ObjectCode(entry_point, tuple(files[target] for files in units))
        for target in units[0]
    }
