"""A disk cache of compiled kernels that cannot go stale.

Numba's own cache watches only the file that defines a function, and its index file is shared by
processes that compile at once. Here each specialisation has a file of its own,

    <module>.<function>-<digest of argument types and settings>-<digest of sources>.kernel

and is replaced in one step. The sources are the kernel's module, those of the strategy classes
among its arguments, and every module of this package that these import. The settings include the
instruction set and the compilers' versions, but nothing else of the machine or the installation.
So files can move between machines, and environments that share one source tree keep their own.
"""

import functools
import hashlib
import os
import pickle
import re
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, config, types
from numba.misc.appdirs import AppDirs

from fastml_kernels.runtime.object_code import ObjectCode
from fastml_kernels.runtime.targets import RUNNING_TARGET, TARGET, Target

PACKAGE = "fastml_kernels"
ROOT = Path(__file__).parent.parent
PRECOMPILED = ROOT / "precompiled"  # only a wheel from `make wheel` has it
STAND_IN = "stand-in"  # begins the name of code that runs here for a target that this CPU lacks
IMPORT = re.compile(rb"^ *from fastml_kernels([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# Other installations may use a shared folder, so a file stays there until it is unused this long.
UNUSED_SECONDS = 30 * 24 * 3600


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


@functools.cache
def _file(module: str) -> str | None:
    """Return the source file of a module or a package, or None if the name is not one's."""
    package, *parts = module.split(".")
    if package != PACKAGE:
        files = [getattr(sys.modules[module], "__file__", None) or ""]
    else:
        stem = os.path.join(ROOT, *parts)
        files = [f"{stem}.py", os.path.join(stem, "__init__.py")]
    return next(filter(os.path.isfile, files), None)


@functools.cache
def _read(module: str) -> tuple[bytes, frozenset[str]]:
    """Return the digest of a module's source, and the modules of ours that it may import."""
    if (file := _file(module)) is None:
        return b"", frozenset()
    source, imported = Path(file).read_bytes(), set()
    for home, names in IMPORT.findall(source):
        imported.add(parent := PACKAGE + home.decode())
        if (_file(parent) or "").endswith("__init__.py"):  # the names may be its modules
            imported.update(f"{parent}.{name}" for name in re.findall(r"\w+", names.decode()))
    return hashlib.sha256(source).digest(), frozenset(imported)


@functools.cache
def source_digests(module: str) -> frozenset[bytes]:
    """Return the digests of all the source that a module's code can reach."""
    reached, pending = {module}, [module]
    while pending:
        imported = _read(pending.pop())[1] - reached
        reached |= imported
        pending.extend(imported)
    return frozenset(_read(name)[0] for name in reached)


def _tuple_classes(arguments: Iterable[Any]) -> Iterator[type]:
    for argument in arguments:
        if isinstance(argument, types.BaseNamedTuple):
            yield argument.instance_class
        if isinstance(argument, types.BaseTuple):
            yield from _tuple_classes(argument)


def writable_folder() -> Path | None:
    """Return the folder that takes new files, or None if there is none."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder):
                return folder
    return None


def _folders() -> list[Path]:
    """Return the cache's folders. The first writable one takes the new files."""
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "fastml")]
    user = Path(AppDirs("fastml", appauthor=False).user_cache_dir, _digest(ROOT))
    return [ROOT / "__pycache__", user]


class KernelCache(caching.NullCache):
    """The compiled specialisations of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._module = function.__module__
        name = f"{function.__module__}.{function.__qualname__}".removeprefix(f"{PACKAGE}.")
        self._name = re.sub(r"[<>]", "", name)
        self._source = Path(function.__code__.co_filename)
        # Read now: the files may be edited, or upgraded, while this process runs the old code.
        source_digests(self._module)

    def _file_name(self, arguments: tuple[Any, ...], instructions: Target) -> str:
        classes = list(_tuple_classes(arguments))
        machine = (sys.platform, TARGET.name, instructions.name, instructions.architecture)
        settings = (bool(config.BOUNDSCHECK), int(config.OPT))
        python = (sys.version_info[:2], getattr(sys, "abiflags", ""))
        versions = (python, numba.__version__, llvmlite.__version__)
        key = _digest([str(a) for a in arguments], classes, machine, settings, versions)
        modules = [self._module, *(cls.__module__ for cls in classes)]
        sources = sorted(frozenset().union(*map(source_digests, modules)))
        name = self._name if instructions == TARGET else f"{STAND_IN}.{self._name}"
        return f"{name}-{key}-{_digest(sources)}.kernel"

    def load(self, arguments: tuple[Any, ...]) -> ObjectCode | None:
        """Return the code that runs here, or None if the cache lacks it or the target's own."""
        found = {
            target: _read_code(self._file_name(arguments, target))
            for target in {TARGET, RUNNING_TARGET}
        }
        return found[RUNNING_TARGET] if all(found.values()) else None

    def save(self, arguments: tuple[Any, ...], compiled: dict[Target, ObjectCode]) -> None:
        """Write the code for each target, if any folder is writable."""
        # For a function that was typed at a prompt, nothing would tell one version from the next.
        if not self._source.is_file() or (folder := writable_folder()) is None:
            return
        for target, code in compiled.items():
            payload = pickle.dumps(tuple(code))
            path = folder / self._file_name(arguments, target)
            with suppress(OSError):  # such as a full disk
                _replace(path, hashlib.sha256(payload).hexdigest().encode() + b"\n" + payload)
                _delete_stale(path)


def _read_code(name: str) -> ObjectCode | None:
    """Return the first whole copy of a file, from the wheel or from the cache."""
    for folder in [PRECOMPILED, *_folders()]:
        with suppress(OSError):
            checksum, _, payload = (folder / name).read_bytes().partition(b"\n")
            if checksum == hashlib.sha256(payload).hexdigest().encode():
                if config.CACHE_DIR and folder != PRECOMPILED:
                    with suppress(OSError):  # it may be read-only
                        os.utime(folder / name)
                return ObjectCode(*pickle.loads(payload))
    return None


def _replace(path: Path, content: bytes) -> None:
    """Write `path` in one step."""
    temporary = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _delete_stale(path: Path) -> None:
    """Delete the same kernel's files from other sources, unless another installation uses them."""
    for other in path.parent.glob(path.name.rpartition("-")[0] + "-*.kernel"):
        with suppress(OSError):  # another process was first, or another user owns it
            is_in_use = config.CACHE_DIR and time.time() - other.stat().st_mtime < UNUSED_SECONDS
            if other != path and not is_in_use:
                other.unlink()
