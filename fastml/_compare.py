"""Running the registry's kernels beside their references."""

import functools
import timeit
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fastml._base import params
from fastml_kernels.registry import select
from fastml_kernels.registry.entry import Entry
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compiler.notice import notice
from fastml_kernels.runtime.progress import progress

DEFAULT_SIZE = 5000
# The references hold a few tables with some hundred numbers for each row.
BYTES_PER_ROW = 16_000
# Quick calls are repeated for about this many seconds, and the best time counts.
TIMING_SECONDS = 0.1
_RULES = {
    "size": params.integer(1),
    "dtype": params.one_of("float64", "float32"),
    "verbose": params.VERBOSE,
}


class Comparison(NamedTuple):
    """One kernel beside its reference."""

    name: str
    error: float
    agrees: bool
    kernel_seconds: float
    reference_seconds: float
    speedup: float


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = timeit.default_timer()
    answer = call()
    first = timeit.default_timer() - start
    repeats = min(20, int(TIMING_SECONDS / first))
    return answer, min([first, *timeit.repeat(call, number=1, repeat=repeats)])


def _compare(entry: Entry, size: int, dtype: str) -> Comparison:
    arguments = entry.arguments(size, dtype)
    with notice.silenced():
        entry.driver(*arguments)  # compiling is not timed
    found, ours = _timed(functools.partial(entry.driver, *arguments))
    expected, theirs = _timed(functools.partial(entry.reference, *arguments))
    return Comparison(entry.name, *entry.compare(found, expected), ours, theirs, theirs / ours)


def comparisons(
    entries: Sequence[Entry], size: int = DEFAULT_SIZE, dtype: str = "float64"
) -> Iterator[Comparison]:
    """Check the settings now, and run each entry when its row is asked for."""
    params.check_params("compare", _RULES, locals())
    require_memory(BYTES_PER_ROW * int(size), f"Comparing kernels on {size:,} rows")
    return (_compare(entry, int(size), dtype) for entry in entries)


def compare(
    *names: str, size: int = DEFAULT_SIZE, dtype: str = "float64", verbose: int = 0
) -> list[Comparison]:
    """Run kernels beside their NumPy references, on seeded random data.

    Parameters
    ----------
    *names : str
        Kernels such as "nearest.tree.euclidean", or groups such as "nearest". The default is all.
    size : int, default=5000
        The rows of each sample.
    dtype : {"float64", "float32"}, default="float64"
        The samples' dtype.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    list of named tuples
        For each kernel: `name`, `error`, `agrees`, `kernel_seconds`, `reference_seconds` and
        `speedup`. The error is the largest difference, relative to the largest value if that is
        above 1. Compiling is not timed.

    Examples
    --------
    >>> import fastml
    >>> [(row.name, row.agrees) for row in fastml.compare("simd", size=100)]
    [('simd.exp', True), ('simd.exp2', True), ('simd.log', True)]
    """
    params.check_params("compare", _RULES, locals())
    entries, rows = select(names), []
    with progress("comparing", len(entries), verbose, "kernel") as advance:
        for row in comparisons(entries, size, dtype):
            rows.append(row)
            advance(1)
    return rows
