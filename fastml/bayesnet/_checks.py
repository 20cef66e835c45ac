"""Turning a user's edges, tables and rows into numbers, with errors that name the culprit."""

import graphlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastml._shared.graphical_names import Named, pairs_of
from fastml_kernels.graphical.dags import Parents, parents_first
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory

# Published tables are rounded, some to two digits: a line may miss 1 by this much.
ROUNDING = 0.0101
MOST_AXES = 60


def listed_parents(model: Named, edges: Any) -> list[list[int]]:
    """Return each variable's parents, in the order of the edges."""
    parents: list[list[int]] = [[] for _ in model.states]
    for parent, child in dict.fromkeys(pairs_of(edges)):
        parents[model.number(child)].append(model.number(parent))
    return parents


def check_acyclic(names: Sequence[Any], parents: Parents) -> None:
    """Raise ValueError that spells out a cycle, if there is one."""
    try:
        parents_first(parents)
    except graphlib.CycleError as error:
        cycle = " -> ".join(repr(names[v]) for v in error.args[1])
        raise ValueError(f"The edges form a cycle: {cycle}.") from None


def check_size(name: Any, shape: Sequence[int], most: int) -> None:
    """Refuse a table that is too large, before it is made."""
    if math.prod(shape) > most or len(shape) > MOST_AXES:
        raise ValueError(
            f"The table of {name!r} would have {len(shape) - 1} parents and "
            f"{math.prod(shape):,} entries, but max_table_size is {most:,}."
        )
    require_memory(32 * math.prod(shape), f"The table of {name!r}")


def wrong_line(table: Floats) -> tuple[int, ...] | None:
    """Return the place of the first line that is not a distribution."""
    with np.errstate(over="ignore", invalid="ignore"):
        is_right = (table >= 0).all(axis=-1) & (abs(table.sum(axis=-1) - 1) <= ROUNDING)
    return None if is_right.all() else tuple(np.argwhere(~is_right)[0].tolist())


def check_table(model: Named, v: int, parents: Sequence[int], table: Floats) -> Floats:
    """Return a table whose lines add up to 1, given one whose lines nearly do."""
    shape = tuple(len(model.states[u]) for u in (*parents, v))
    if table.shape != shape:
        names = list(model.numbers)
        raise ValueError(
            f"The table of {names[v]!r} has the shape {table.shape}, but needs {shape}: an axis "
            f"for each of {[names[u] for u in (*parents, v)]}."
        )
    if (place := wrong_line(table)) is not None:
        names = list(model.numbers)
        given = {names[u]: list(model.states[u])[s] for u, s in zip(parents, place, strict=True)}
        raise ValueError(
            f"The probabilities of {names[v]!r}{f' given {given}' if given else ''} must not be "
            f"negative and must sum to 1, but they are {table[place].tolist()}."
        )
    totals = table.sum(axis=-1, keepdims=True)
    return table / np.where(abs(totals - 1) > 1e-14, totals, 1)


def coded_rows(model: Named, columns: Mapping[Any, tuple[list[Any], Ints]]) -> Ints:
    """Return (rows, variables) states. A variable that has no column is missing in every row."""
    n_rows = len(next(iter(columns.values()))[1])
    codes = np.full((len(model.states), n_rows), -1, np.int32)
    for name, (values, places) in columns.items():
        v = model.number(name)
        known = model.state_codes(name, values)
        codes[v] = places if known == list(range(len(known))) else np.append(known, -1)[places]
    return codes.T
