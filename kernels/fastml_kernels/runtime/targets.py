"""The instruction sets that kernels are compiled for, and which of them this process uses.

Machine code for an instruction set runs on every CPU of that level, so a cache or a wheel can move
between machines. `FASTML_TARGET` names one. The default is the best that this CPU has.
"""

import os
from typing import NamedTuple

import llvmlite.binding as llvm
from numba.core.codegen import get_host_cpu_features

X86, ARM = "x86_64", "aarch64"
ARCHITECTURE = llvm.get_process_triple().partition("-")[0].replace("arm64", ARM)


class Target(NamedTuple):
    """An instruction set."""

    name: str
    architecture: str
    cpu: str  # LLVM's name for it
    features: frozenset[str]  # what a CPU must have
    register_bytes: int
    vector_bytes: int  # the width that kernels work at

    def runs_here(self) -> bool:
        """Return whether this CPU has all the instructions."""
        offered = {name[1:] for name in get_host_cpu_features().split(",") if name[:1] == "+"}
        return self.architecture == ARCHITECTURE and self.features <= offered


_V2 = frozenset({"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
# The best come first. Arm's 32 registers work in pairs, and so hold what AVX2's 16 do.
TARGETS = {
    target.name: target
    for target in (
        Target("x86-64-v4", X86, "x86-64-v4", _V4, register_bytes=64, vector_bytes=64),
        Target("x86-64-v3", X86, "x86-64-v3", _V3, register_bytes=32, vector_bytes=32),
        Target("x86-64-v2", X86, "x86-64-v2", _V2, register_bytes=16, vector_bytes=16),
        Target("armv8", ARM, "generic", frozenset(), register_bytes=16, vector_bytes=32),
        Target("generic", ARCHITECTURE, "generic", frozenset(), register_bytes=16, vector_bytes=16),
    )
}
HOST = next(target for target in TARGETS.values() if target.runs_here())


def find_target(name: str) -> Target:
    """Return the instruction set of this name, if this machine can compile for it."""
    target = TARGETS.get(name.strip().lower().replace("_", "-"))
    if target is None:
        raise ValueError(f"No target is named {name!r}. The targets are: {', '.join(TARGETS)}.")
    if not target.runs_here() and not TARGETS["x86-64-v3"].runs_here():
        raise ValueError(f"Compiling for {target.name} needs such a CPU, or one of x86-64-v3.")
    return target


TARGET = find_target(os.environ.get("FASTML_TARGET") or HOST.name)
# Drivers must run to find which kernels they call. So for a target that this CPU lacks, each
# kernel is also made of this CPU's instructions, with the target's vector widths, and that runs.
RUNNING_TARGET = TARGET if TARGET.runs_here() else HOST


def target_triple(target: Target) -> str:
    """Return LLVM's name for the target's architecture on this operating system."""
    triple = llvm.get_process_triple()
    if target.architecture == ARCHITECTURE:
        return str(triple)
    return f"{target.architecture}-{triple.partition('-')[2]}"


def new_target_machine(target: Target, optimisation_level: int) -> llvm.TargetMachine:
    """Return LLVM's code generator, set as Numba sets its own for code that is loaded in memory."""
    if target.architecture != ARCHITECTURE:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    relocation = {X86: "static", "powerpc64le": "pic"}.get(target.architecture, "default")
    return llvm.Target.from_triple(target_triple(target)).create_target_machine(
        cpu=target.cpu, opt=optimisation_level, reloc=relocation, jit=True
    )
