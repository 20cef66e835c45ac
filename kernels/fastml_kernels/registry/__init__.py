"""Every hot loop, with its reference and a sample input.

The tests, the benchmarks of kernels, `fastml compare` and `fastml warmup` all read this one list.
"""

from collections.abc import Sequence

from fastml_kernels.registry import (
    bayes,
    boosting,
    chain,
    cluster,
    clusterings,
    distance,
    graphical,
    linear,
    metrics,
    mixture,
    neural,
    projection,
    regression,
    simd,
    svm,
    tree,
)
from fastml_kernels.registry.entry import Entry

FAMILIES = (
    simd,
    distance,
    cluster,
    clusterings,
    svm,
    linear,
    regression,
    projection,
    tree,
    boosting,
    mixture,
    chain,
    graphical,
    bayes,
    neural,
    metrics,
)
ENTRIES = [entry for family in FAMILIES for entry in family.ENTRIES]


def select(names: Sequence[str]) -> list[Entry]:
    """Return the entries that have these names, or begin with them and a dot. No names is all."""

    def matches(entry: Entry, name: str) -> bool:
        return f"{entry.name.lower()}.".startswith(f"{name.strip().lower()}.")

    for name in names:
        if not any(matches(entry, name) for entry in ENTRIES):
            groups = dict.fromkeys(entry.name.partition(".")[0] for entry in ENTRIES)
            raise ValueError(f"No kernel is named {name!r}. Names begin with: {', '.join(groups)}.")
    return [e for e in ENTRIES if not names or any(matches(e, name) for name in names)]
