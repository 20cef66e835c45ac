"""Refusing, before any work, a job that cannot fit in memory."""

import ctypes
import functools
import os
import sys

from fastml_kernels.runtime import cgroups


class NotEnoughMemoryError(MemoryError, ValueError):
    """The job needs more memory than this process may have."""


class _MemoryStatus(ctypes.Structure):
    """Windows's MEMORYSTATUSEX."""

    _fields_ = (
        ("length", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("total_physical", ctypes.c_uint64),
        ("other_sizes", ctypes.c_uint64 * 6),
    )


@functools.cache
def memory_limit() -> float:
    """Return the least of the machine's memory, the cgroup's limit and `ulimit -v`, in bytes."""
    limits = [cgroups.memory_max()]
    if sys.platform == "win32":
        status = _MemoryStatus(length=ctypes.sizeof(_MemoryStatus))
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.pointer(status)):
            raise ctypes.WinError()
        limits.append(status.total_physical)
    else:
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
        if address_space != resource.RLIM_INFINITY:
            limits.append(address_space)
    return min(limits)


def require_memory(n_bytes: float, purpose: str, advice: str = "") -> None:
    """Raise `NotEnoughMemoryError` if `n_bytes` can never fit."""
    if n_bytes > memory_limit():
        raise NotEnoughMemoryError(
            f"{purpose} needs {n_bytes / 2**30:,.1f} GiB of memory, "
            f"but this process may use {memory_limit() / 2**30:,.1f} GiB. {advice}".strip()
        )
