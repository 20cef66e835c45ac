"""The memory limit and CPU quota of this process's cgroup, as Docker, Slurm or systemd set them.

A cgroup is bound by its own limits and by those of each ancestor. Versions 1 and 2 are both read,
since one machine may have some controllers under each.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")


def _lines(name: str) -> list[str]:
    try:
        return (PROCESS / name).read_text(errors="surrogateescape").splitlines()
    except OSError:  # not Linux
        return []


def _folders(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's cgroup under a controller, and those of its ancestors."""
    cgroups: dict[str, PurePosixPath] = {}  # by the type of their file system
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroups["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            cgroups["cgroup"] = PurePosixPath(path)
    for line in _lines("mountinfo"):
        mount, _, source = line.partition(" - ")
        root, mount_point = mount.split(" ")[3:5]
        file_system, *_, options = source.split(" ")
        has_controller = file_system == "cgroup2" or controller in options.split(",")
        if file_system not in cgroups or not has_controller:
            continue
        yield Path(mount_point)
        # A container may see only its own part of the hierarchy, mounted at the top.
        if cgroups[file_system].is_relative_to(root):
            parts = cgroups[file_system].relative_to(root).parts
            for depth in range(1, len(parts) + 1):
                yield Path(mount_point, *parts[:depth])


def memory_max() -> float:
    """Return the bytes that this process's cgroup may hold, or infinity."""
    limits = [math.inf]
    for folder in _folders("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # the other version's file, or "max"
                limits.append(int((folder / name).read_text()))
    return min(limits)


def cpu_quota() -> float:
    """Return how many cores' worth of time this process's cgroup may use, or infinity."""
    quotas = [math.inf]
    for folder in _folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # the other version's files, or "max"
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:  # version 1 writes −1 for no quota
                    quotas.append(quota / period)
    return min(quotas)
