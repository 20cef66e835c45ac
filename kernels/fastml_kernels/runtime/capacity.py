"""Refusing, before any work, a job that cannot fit in memory."""

import functools
import os
from contextlib import suppress
from pathlib import Path

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class NotEnoughMemoryError(MemoryError, ValueError):
    """The job needs more memory than this machine or container has."""


@functools.cache
def memory_limit() -> float:
    """Return the bytes of the machine's memory, or the container's limit if that is less."""
    limits = [float("inf")]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no such controller, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(n_bytes: float, purpose: str, advice: str = "") -> None:
    """Raise `NotEnoughMemoryError` if `n_bytes` can never fit."""
    if n_bytes > memory_limit():
        raise NotEnoughMemoryError(
            f"{purpose} needs {n_bytes / 2**30:,.1f} GiB of memory, "
            f"but this machine has {memory_limit() / 2**30:,.1f} GiB. {advice}".strip()
        )
