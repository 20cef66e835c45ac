"""The `fastml` command."""

import argparse
import json
import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import fastml

if TYPE_CHECKING:
    from fastml._compare import Comparison


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fastml", description="Check and compile fastml's kernels.")
    parser.add_argument("--version", action="version", version=fastml.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    about = "run kernels beside their NumPy references; the exit status is 1 if any disagrees"
    compare = commands.add_parser("compare", help=about, description=about)
    unset = argparse.SUPPRESS  # leaves the function's own default
    compare.add_argument("--size", type=int, default=unset, help="rows of each sample (5000)")
    compare.add_argument("--dtype", default=unset, help="float64 (the default) or float32")
    compare.add_argument("--json", action="store_true", help="print JSON instead of a table")
    about = "compile kernels ahead of their use, into the disk cache"
    warmup = commands.add_parser("warmup", help=about, description=about)
    for command in (compare, warmup):
        about = "a kernel such as nearest.tree.euclidean, or a group such as nearest (default: all)"
        command.add_argument("names", nargs="*", metavar="NAME", help=about)
    return parser


def _table(rows: "list[Comparison]") -> str:
    width = max(len(row.name) for row in rows) + 2
    lines = [f"{'kernel':{width}}{'error':>8}{'kernel, ms':>12}{'NumPy, ms':>12}{'speed-up':>10}"]
    lines += [
        f"{row.name:{width}}{row.error:8.1e}{1e3 * row.kernel_seconds:12.2f}"
        f"{1e3 * row.reference_seconds:12.2f}{row.speedup:9.1f}x"
        + ("" if row.agrees else "  DISAGREES")
        for row in rows
    ]
    return "\n".join([*lines, f"{sum(row.agrees for row in rows)} of {len(rows)} agree."])


def _json(rows: "list[Comparison]") -> str:
    """JSON has no infinity, so an answer of the wrong shape, or not finite, has a null error."""
    errors = [row.error if math.isfinite(row.error) else None for row in rows]
    return json.dumps([r._asdict() | {"error": e} for r, e in zip(rows, errors, strict=True)])


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    parser = _parser()
    options = vars(parser.parse_args(arguments))
    command, names = options.pop("command"), options.pop("names")
    show = _json if options.pop("json", False) else _table
    try:
        if command == "warmup":
            fastml.warmup(*names, verbose=sys.stderr.isatty())
            return 0
        rows = fastml.compare(*names, **options, verbose=sys.stderr.isatty())
    except ValueError as error:
        parser.exit(2, f"fastml {command}: {error}\n")
    print(show(rows))
    return 0 if all(row.agrees for row in rows) else 1
