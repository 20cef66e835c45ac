"""Validating and encoding a user's edges, conditional probability tables and rows."""

import graphlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fastml._shared.graphical_names import NamedModel, check_edges
from fastml_kernels.graphical.dags import topological_order
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory

# By name: each column's sorted distinct values, and each row's index into them, or −1 if missing.
FactorisedColumns: TypeAlias = Mapping[Any, tuple[list[Any], Ints]]

# Published tables are rounded, some to two digits, so a distribution's sum may miss 1 by this much.
SUM_TOLERANCE = 0.0101
# NumPy allows 64 axes, and counting adds a few to a table's own.
MAX_TABLE_AXES = 60


def count_rows(columns: FactorisedColumns) -> int:
    """Return the length of the columns."""
    _, indices = next(iter(columns.values()))
    return len(indices)


def check_dag(model: NamedModel, edges: Any) -> list[list[int]]:
    """Return each variable's parents, in the order of the edges, unless those form a cycle."""
    parents: list[list[int]] = [[] for _ in model.state_codes]
    for parent, child in dict.fromkeys(check_edges(edges)):
        parents[model.index_of(child)].append(model.index_of(parent))
    try:
        topological_order(parents)
    except graphlib.CycleError as error:
        _, cycle = error.args
        names = model.names
        path = " -> ".join(repr(names[v]) for v in cycle)
        raise ValueError(f"The edges form a cycle: {path}.") from None
    return parents


def table_as_array(name: Any, table: Any) -> Floats:
    """Return a copy of a user's table as an array of floats."""
    try:
        return np.array(table, float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The table of {name!r} is not an array of numbers: {error}") from None


def check_table_size(name: Any, shape: Sequence[int], max_table_size: int) -> None:
    """Refuse a conditional probability table that is too large, before it is allocated."""
    size = math.prod(shape)
    if size > max_table_size or len(shape) > MAX_TABLE_AXES:
        raise ValueError(
            f"The table of {name!r} would have {len(shape) - 1} parents and "
            f"{size:,} entries, but max_table_size is {max_table_size:,}."
        )
    require_memory(32 * size, f"The table of {name!r}")


def first_invalid_configuration(table: Floats) -> tuple[int, ...] | None:
    """Return the first configuration of the parents whose probabilities are not a distribution."""
    with np.errstate(over="ignore", invalid="ignore"):
        is_valid = (table >= 0).all(axis=-1) & (abs(table.sum(axis=-1) - 1) <= SUM_TOLERANCE)
    return None if is_valid.all() else tuple(np.argwhere(~is_valid)[0].tolist())


def check_table(model: NamedModel, v: int, parents: Sequence[int], table: Floats) -> Floats:
    """Validate variable v's conditional probability table, and return it renormalised."""
    family = (*parents, v)
    shape = tuple(len(model.state_codes[u]) for u in family)
    if table.shape != shape:
        names = model.names
        raise ValueError(
            f"The table of {names[v]!r} has the shape {table.shape}, but needs {shape}: an axis "
            f"for each of {[names[u] for u in family]}."
        )
    configuration = first_invalid_configuration(table)
    if configuration is not None:
        names = model.names
        codes = zip(parents, configuration, strict=True)
        given = {names[u]: model.states_of(u)[code] for u, code in codes}
        condition = f" given {given}" if given else ""
        raise ValueError(
            f"The probabilities of {names[v]!r}{condition} must not be negative and must sum to 1, "
            f"but they are {table[configuration].tolist()}."
        )
    # A distribution that is right to within rounding keeps its exact values.
    totals = table.sum(axis=-1, keepdims=True)
    return table / np.where(abs(totals - 1) > 1e-14, totals, 1)


def encode_rows(model: NamedModel, columns: FactorisedColumns) -> Ints:
    """Return (n_samples, n_variables) codes. A variable with no column is missing in every row."""
    codes = np.full((len(model.state_codes), count_rows(columns)), -1, np.int32)
    for name, (values, indices) in columns.items():
        v = model.index_of(name)
        value_codes = model.encode_states(name, values)
        if value_codes == list(range(len(value_codes))):
            codes[v] = indices
        else:
            codes[v] = np.append(value_codes, -1)[indices]
    return codes.T
