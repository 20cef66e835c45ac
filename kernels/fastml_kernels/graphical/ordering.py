"""Elimination orders, found on the graph alone before any table is made.

Eliminating a variable makes a table over it and its neighbours, and joins those neighbours by
*fill-in* edges. The best order is NP-hard to find, so there are two heuristics: min-fill, and
breadth-first search, which does better on grids.
"""

import heapq
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fastml_kernels.graphical.graphs import Graph

# If min-fill's tables average fewer entries, computing them is quicker than trying another order.
CHEAP_TABLE_ENTRIES = 256


class EliminationOrder(NamedTuple):
    """Variables in the order of their elimination, and the total size of their tables."""

    variables: list[int]
    n_entries: int


def _table_size(graph: Graph, v: int, cardinalities: Sequence[int]) -> int:
    return cardinalities[v] * math.prod(cardinalities[u] for u in graph[v])


def _eliminate_node(graph: Graph, v: int) -> None:
    """Join v's neighbours to each other, and detach them from v. `graph[v]` still lists them."""
    for u in graph[v]:
        graph[u] |= graph[v]
        graph[u] -= {u, v}


def _min_fill(
    graph: Graph, variables: Collection[int], cardinalities: Sequence[int], max_table_size: int
) -> Iterator[int]:
    """Yield the variable that adds the fewest fill-in edges. The caller must eliminate its node.

    Ties go to the smallest table, and then to the lowest variable.
    """

    def priority(v: int) -> tuple[float, int, int]:
        neighbours = graph[v]
        if len(neighbours) >= max_table_size.bit_length():  # its table is too large in any case
            return math.inf, len(neighbours), v
        fill = sum(len(neighbours) - 1 - len(neighbours & graph[u]) for u in neighbours)
        return fill, _table_size(graph, v, cardinalities), v

    priorities = {v: priority(v) for v in variables}
    heap = sorted(priorities.values())
    while heap:
        item = heapq.heappop(heap)
        _, _, v = item
        if priorities.get(v) != item:  # a stale item
            continue
        del priorities[v]
        yield v
        for u in graph[v] & priorities.keys():
            priorities[u] = priority(u)
            heapq.heappush(heap, priorities[u])


def _breadth_first(graph: Graph, variables: Collection[int]) -> list[int]:
    """Return the variables breadth first, starting each component at a node of least degree."""
    order = []
    unvisited = set(variables)
    for start in sorted(variables, key=lambda v: len(graph[v])):
        if start not in unvisited:
            continue
        unvisited.remove(start)
        queue = [start]
        for v in queue:
            neighbours = sorted(graph[v] & unvisited)
            queue += neighbours
            unvisited.difference_update(neighbours)
        order += queue
    return order


def table_too_large(size: int, max_table_size: int, n_variables: int | None = None) -> ValueError:
    """Return the error for a table of `size` entries, which is more than `max_table_size`."""
    entries = f"{size:,}" if size < 10**18 else f"10^{math.log10(size):.0f}"
    variables = f"{n_variables} variables and " if n_variables else ""
    return ValueError(
        f"Exact inference needs a table of {variables}at least {entries} entries, but "
        f"max_table_size is {max_table_size:,}. Sample instead, or give more evidence."
    )


def min_fill_order(
    graph: Graph, variables: Collection[int], cardinalities: Sequence[int], max_table_size: int
) -> list[int]:
    """Return the min-fill order, however large its tables are. The graph is overwritten."""
    order = []
    for v in _min_fill(graph, sorted(variables), cardinalities, max_table_size):
        order.append(v)
        _eliminate_node(graph, v)
    return order


def best_order(
    graph: Graph, variables: Collection[int], cardinalities: Sequence[int], max_table_size: int
) -> EliminationOrder:
    """Return the min-fill order or the breadth-first one, whichever has smaller tables in total.

    Raise ValueError if each needs a table of more than `max_table_size` entries.
    """
    variables = sorted(variables)
    feasible = []
    oversized = []  # the entries and the variables of each order's first table that is too large
    for heuristic in ("min-fill", "breadth-first"):
        remaining = [set(neighbours) for neighbours in graph]
        if heuristic == "min-fill":
            sequence = _min_fill(remaining, variables, cardinalities, max_table_size)
        else:
            sequence = iter(_breadth_first(remaining, variables))
        order = []
        n_entries = 1
        for v in sequence:
            size = _table_size(remaining, v, cardinalities)
            if size > max_table_size:
                oversized.append((size, len(remaining[v]) + 1))
                break
            _eliminate_node(remaining, v)
            order.append(v)
            n_entries += size
        else:
            feasible.append(EliminationOrder(order, n_entries))
            if n_entries < CHEAP_TABLE_ENTRIES * len(order):
                break
    if not feasible:
        size, n_variables = min(oversized)
        raise table_too_large(size, max_table_size, n_variables)
    return min(feasible, key=lambda candidate: candidate.n_entries)
