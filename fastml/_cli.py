"""The `fastml` command."""

import argparse
import json
import math
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import fastml

if TYPE_CHECKING:
    from fastml._compare import Comparison

COMMANDS = ("compare", "warmup")
USAGE = """fastml [--profile] SCRIPT [ARGUMENT ...]
       fastml [--profile] -m MODULE [ARGUMENT ...]
       fastml {compare,warmup} ..."""
DESCRIPTION = (
    "Run a program with fastml's classes and functions in place of scikit-learn's, "
    "or check and compile fastml's kernels."
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fastml", USAGE, DESCRIPTION)
    parser.add_argument("--version", action="version", version=fastml.__version__)
    about = "end with a table of the estimator calls: their time, and which library ran each"
    parser.add_argument("--profile", action="store_true", help=about)
    parser.add_argument("-m", metavar="MODULE", help="run a module, as python -m does")
    commands = parser.add_subparsers(prog="fastml", dest="command", required=True)
    about = "run kernels beside their NumPy references; the exit status is 1 if any disagrees"
    compare = commands.add_parser("compare", help=about, description=about)
    unset = argparse.SUPPRESS  # leaves the function's own default
    compare.add_argument("--size", type=int, default=unset, help="rows of each sample (5000)")
    compare.add_argument("--dtype", default=unset, help="float64 (the default) or float32")
    compare.add_argument("--json", action="store_true", help="print JSON instead of a table")
    about = "compile kernels ahead of their use, into the disk cache"
    warmup = commands.add_parser("warmup", help=about, description=about)
    about = "x86-64-v4, x86-64-v3, x86-64-v2, armv8 or generic (default: this machine's)"
    warmup.add_argument("--target", help=f"the instruction set: {about}")
    warmup.add_argument("--jobs", type=int, dest="n_jobs", help="processes (default: all cores)")
    for command in (compare, warmup):
        about = "a kernel such as nearest.tree.euclidean, or a group such as nearest (default: all)"
        command.add_argument("names", nargs="*", metavar="NAME", help=about)
    return parser


def _print_table(names: Sequence[str], options: dict[str, Any]) -> "list[Comparison]":
    """Print each kernel's line as soon as it is known: with compiling, all take minutes."""
    from fastml._compare import comparisons
    from fastml_kernels.registry import select

    entries, rows = select(names), []
    pending = comparisons(entries, **options)
    width = max(len(entry.name) for entry in entries) + 2
    header = f"{'kernel':{width}}{'error':>8}{'kernel, ms':>12}{'NumPy, ms':>12}{'speed-up':>10}"
    print(header, flush=True)
    for row in pending:
        times = f"{1e3 * row.kernel_seconds:12.2f}{1e3 * row.reference_seconds:12.2f}"
        verdict = "" if row.agrees else "  DISAGREES"
        print(f"{row.name:{width}}{row.error:8.1e}{times}{row.speedup:9.1f}x{verdict}", flush=True)
        rows.append(row)
    print(f"{sum(row.agrees for row in rows)} of {len(rows)} agree.")
    return rows


def _json(rows: "list[Comparison]") -> str:
    """JSON has no infinity, so an answer of the wrong shape, or not finite, has a null error."""
    errors = [row.error if math.isfinite(row.error) else None for row in rows]
    return json.dumps([r._asdict() | {"error": e} for r, e in zip(rows, errors, strict=True)])


def _run_command(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    options = vars(parser.parse_args(arguments))
    command, names = options.pop("command"), options.pop("names")
    profile, module = options.pop("profile"), options.pop("m")
    if profile or module:
        parser.error(f"--profile and -m are for a program, not for {command}")
    try:
        if command == "warmup":
            fastml.warmup(*names, **options, verbose=sys.stderr.isatty())
            return 0
        if options.pop("json"):
            rows = fastml.compare(*names, **options, verbose=sys.stderr.isatty())
            print(_json(rows))
        else:
            rows = _print_table(names, options)
    except ValueError as error:
        parser.exit(2, f"fastml {command}: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, f"fastml {command}: interrupted. What has been compiled is kept.\n")
    return 0 if all(row.agrees for row in rows) else 1


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a program or a command, and return the exit status."""
    parser = _parser()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    profile = arguments[:1] == ["--profile"]
    # All that follows the program's name is its own, so argparse must not see it.
    match arguments[1:] if profile else arguments:
        case ["-m", module, *rest]:
            from fastml._patch.launch import run_module

            run_module(module, rest, profile)
        case [script, *rest] if script not in COMMANDS and not script.startswith("-"):
            from fastml._patch.launch import run_script

            if not os.path.exists(script):
                parser.error(f"{script!r} is neither a file nor a command")
            run_script(script, rest, profile)
        case _:
            return _run_command(parser, arguments)
    return 0
