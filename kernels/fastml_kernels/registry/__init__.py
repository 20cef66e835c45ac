"""Every hot loop, with its reference and a sample input.

The tests, the benchmarks of kernels, `fastml compare` and `fastml warmup` all read this one list.
"""

import importlib
import itertools
import pkgutil
from collections.abc import Sequence

from fastml_kernels.registry.entry import DTYPES, SIZES, Entry
from fastml_kernels.runtime.compiler.notice import notice

# Each module lists the entries of the package of its name.
ENTRIES: list[Entry] = [
    entry
    for module in pkgutil.iter_modules(__path__)
    if module.name != "entry"
    for entry in importlib.import_module(f"{__name__}.{module.name}").ENTRIES
]


def select(names: Sequence[str]) -> list[Entry]:
    """Return the entries that have these names, or begin with them and a dot. No names is all."""

    def matches(entry: Entry, name: str) -> bool:
        return f"{entry.name.lower()}.".startswith(f"{name.strip().lower()}.")

    for name in names:
        if not any(matches(entry, name) for entry in ENTRIES):
            groups = dict.fromkeys(entry.name.partition(".")[0] for entry in ENTRIES)
            raise ValueError(f"No kernel is named {name!r}. Names begin with: {', '.join(groups)}.")
    return [e for e in ENTRIES if not names or any(matches(e, name) for name in names)]


def compile_entries(names: Sequence[str]) -> None:
    """Run these entries' drivers on every dtype and size, which compiles all their kernels."""
    with notice.silenced():
        for entry in ENTRIES:
            if entry.name in names:
                for dtype, size in itertools.product(DTYPES, SIZES):
                    entry.driver(*entry.arguments(size, dtype))
