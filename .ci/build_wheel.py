"""Build a wheel that holds the compiled kernels: what `make wheel` runs.

The wheel is for any machine. Where its machine code does not suit the CPU, the operating system or
the versions of Python and Numba, fastml compiles as it does from source.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fastml_kernels.runtime.cache import PRECOMPILED, ROOT, STAND_IN
from fastml_kernels.runtime.targets import TARGET

CHECKOUT = Path(__file__).resolve().parent.parent


def run_module(*arguments, **environment):
    command = [sys.executable, "-m", *map(str, arguments)]
    subprocess.run(command, cwd=CHECKOUT, env=os.environ | environment, check=True)


def compile_kernels(names, targets, cache):
    """Return the files of these kernels. The cache may hold others too, and stale ones."""
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache) as stamp:
        start = os.fstat(stamp.fileno()).st_mtime  # by the file system's own clock
    for target in targets:
        run_module("fastml", "warmup", *names, "--target", target, NUMBA_CACHE_DIR=str(cache))
    # Loading a file from NUMBA_CACHE_DIR sets its time, as writing it does.
    used = (file for file in cache.glob("fastml/*.kernel") if file.stat().st_mtime >= start)
    return [file for file in used if not file.name.startswith(STAND_IN)]


def pack(kernel_files, destination):
    """Build the plain wheel, and pack it again with the kernels inside."""
    with tempfile.TemporaryDirectory() as scratch:
        run_module("hatchling", "build", "--target", "wheel", "--directory", scratch)
        (plain,) = Path(scratch).glob("*.whl")
        run_module("wheel", "unpack", plain, "--dest", Path(scratch, "unpacked"))
        (contents,) = Path(scratch, "unpacked").iterdir()
        folder = contents / PRECOMPILED.relative_to(ROOT.parent)
        folder.mkdir()
        for file in kernel_files:
            shutil.copy(file, folder)
        destination.mkdir(parents=True, exist_ok=True)
        run_module("wheel", "pack", contents, "--dest-dir", destination)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="kernels or groups (default: all)")
    about = "instruction sets (default: this machine's)"
    parser.add_argument("--targets", nargs="*", default=[], help=about)
    parser.add_argument("--destination", type=Path, default=CHECKOUT / "dist")
    options = parser.parse_args()
    cache = Path(os.environ.get("NUMBA_CACHE_DIR") or CHECKOUT / "build" / "wheel").resolve()
    files = compile_kernels(options.names, options.targets or [TARGET.name], cache)
    pack(files, options.destination.resolve())


if __name__ == "__main__":
    main()
