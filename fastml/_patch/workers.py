"""The patch in worker processes. A forked one inherits it, and a spawned one must be told."""

import functools
import sys
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from fastml._patch import ownership
from fastml._patch.hooks import replace

SPAWNERS = ("multiprocessing.spawn", "joblib.externals.loky.backend.spawn")
POOL = "joblib.executor"
# A worker gets its parent's path only later, and may need it to find fastml.
START = """
import sys
sys.path += path
from fastml._patch import ownership, patch_sklearn
ownership.programs.update(programs)
patch_sklearn()
"""


class _PatchOnArrival:
    """Turns the patch on in the process that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (START, {"path": sys.path, "programs": ownership.programs})


def starts_workers(module: str) -> bool:
    """Return whether `pass_on_patch` must change the module."""
    return module in (*SPAWNERS, POOL)


def _retire_workers(pool: ModuleType) -> None:
    """joblib keeps its workers while their settings stay the same. Make its next call differ."""
    vars(pool)["_executor_args"] = {}


def pass_on_patch(module: ModuleType, undo: ExitStack) -> None:
    """Add the patch to the first thing that a worker reads, before it imports the user's code."""
    if module.__name__ == POOL:
        _retire_workers(module)
        undo.callback(_retire_workers, module)
        return
    prepare = module.get_preparation_data

    @functools.wraps(prepare)
    def with_patch(*args: Any, **kwargs: Any) -> dict[str, Any]:
        return {**prepare(*args, **kwargs), "fastml": _PatchOnArrival()}

    replace(module, "get_preparation_data", with_patch, undo)
