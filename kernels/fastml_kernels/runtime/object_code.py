"""A compiled kernel as bytes, and its loading into this process."""

from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba import _dynfunc
from numba.core import config

from fastml_kernels.runtime.targets import RUNNING_TARGET, new_target_machine


class ObjectCode(NamedTuple):
    """The machine code of one specialisation of a kernel."""

    entry_point: str  # the symbol of the function that Python calls
    object_files: tuple[bytes, ...]


def load(code: ObjectCode, function: Callable[..., Any]) -> Callable[..., Any]:
    """Link the code, and return it as a built-in function with the name of `function`.

    Each kernel has a linker of its own, so symbols from different processes never meet.
    """
    machine = new_target_machine(RUNNING_TARGET, optimisation_level=0)
    linker = llvm.create_mcjit_compiler(
        llvm.parse_assembly(""), machine, use_lmm=config.USE_LLVMLITE_MEMORY_MANAGER
    )
    for object_file in code.object_files:
        linker.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    linker.finalize_object()
    address = linker.get_function_address(code.entry_point)
    built_in: Callable[..., Any] = _dynfunc.make_function(
        _dynfunc, function.__name__, "", address, _dynfunc.Environment({}), (linker,)
    )
    return built_in
