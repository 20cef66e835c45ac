"""Running a script or a module under the patch, in all else as `python` itself would."""

import builtins
import contextlib
import os
import pkgutil
import runpy
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from fastml._patch import ownership, patch_sklearn
from fastml._patch.profile import report_at_exit

# It is what `python -m` calls. The public `run_module` takes `__main__` away when the module's last
# line has run, though threads and exit handlers may still need it.
_run_as_main = vars(runpy)["_run_module_as_main"]


def _module_of(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__"))


def _programs_part(entry: TracebackType | None) -> TracebackType | None:
    """Return a traceback without the frames that start the program, or that the patch adds."""
    while entry and _module_of(entry) != __name__:
        entry = entry.tb_next
    while entry and _module_of(entry) in (__name__, "runpy"):
        entry = entry.tb_next
    first = entry
    while entry and entry.tb_next:
        if _module_of(entry.tb_next).startswith("fastml._patch"):
            entry.tb_next = entry.tb_next.tb_next
        else:
            entry = entry.tb_next
    return first


def _hide_our_frames() -> None:
    """Make the error that is on its way to the interpreter print as the program's own."""
    hook = sys.excepthook

    def print_error(kind: type[BaseException], error: BaseException, whole: Any) -> None:
        sys.excepthook = hook
        hook(kind, error.with_traceback(_programs_part(whole)), error.__traceback__)

    sys.excepthook = print_error


@contextlib.contextmanager
def _as_main(argv: list[str], folder: str, profile: bool) -> Iterator[dict[str, Any]]:
    """Give the program its arguments, its path and the patch, and yield its empty globals."""
    sys.argv[:] = argv
    if not sys.flags.safe_path:  # with which Python adds no folder of its own
        sys.path[0] = folder
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    patch_sklearn()
    if profile:
        report_at_exit()
    try:
        yield vars(main)
    except SystemExit:
        raise
    except BaseException:
        _hide_our_frames()
        raise


def run_module(module: str, arguments: list[str], profile: bool) -> None:
    """Do what `python -m module` does. Its package is the user's code, wherever it lies."""
    ownership.programs.add(module.partition(".")[0])
    with _as_main(["-m", *arguments], os.getcwd(), profile):
        _run_as_main(module)


def run_script(script: str, arguments: list[str], profile: bool) -> None:
    """Do what `python script` does, for a file, or a folder or zip file with a `__main__.py`."""
    path = os.path.abspath(script)
    if pkgutil.get_importer(path):
        with _as_main([script, *arguments], path, profile):
            if sys.flags.safe_path:
                sys.path.insert(0, path)
            _run_as_main("__main__", alter_argv=False)
        return
    with _as_main([script, *arguments], os.path.dirname(os.path.realpath(path)), profile) as main:
        main.update(__file__=path, __loader__=SourceFileLoader("__main__", path))
        if sys.version_info < (3, 15):
            main.update(__cached__=None)
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), main)
