"""The order in which to eliminate variables, found before any table is made."""

import heapq
import math
from collections.abc import Collection, Iterator, Sequence

from fastml_kernels.graphical.graphs import Graph

# Working through a table of so many entries takes less time than seeking a better order.
CHEAP_ENTRIES = 256


def _size(graph: Graph, v: int, sizes: Sequence[int]) -> int:
    return sizes[v] * math.prod(sizes[u] for u in graph[v])


def _remove(graph: Graph, v: int) -> None:
    for u in graph[v]:
        graph[u] |= graph[v]
        graph[u] -= {u, v}


def _fewest_new_edges(
    graph: Graph, waiting: Collection[int], sizes: Sequence[int], most: int
) -> Iterator[int]:
    """Yield the variable that joins the fewest pairs, which the caller then removes."""

    def cost(v: int) -> tuple[float, int, int]:
        near = graph[v]
        if len(near) >= most.bit_length():  # too large to be worth counting
            return math.inf, len(near), v
        return sum(len(near) - 1 - len(near & graph[u]) for u in near), _size(graph, v, sizes), v

    costs = {v: cost(v) for v in waiting}
    heap = sorted(costs.values())
    while heap:
        if costs.get((least := heapq.heappop(heap))[2]) == least:
            del costs[least[2]]
            yield least[2]
            for u in graph[least[2]] & costs.keys():
                costs[u] = cost(u)
                heapq.heappush(heap, costs[u])


def _outwards(graph: Graph, waiting: Collection[int]) -> list[int]:
    """Return the variables breadth first from an edge, which suits grids."""
    order, left = [], set(waiting)
    for first in sorted(waiting, key=lambda v: len(graph[v])):
        wave = [first] if first in left else []
        left -= {first}
        for v in wave:
            wave += (new := sorted(graph[v] & left))
            left.difference_update(new)
        order += wave
    return order


def too_large(size: int, most: int, n_variables: int | None = None) -> ValueError:
    """Return the error for a table of more than `most` entries."""
    entries = f"{size:,}" if size < 10**18 else f"10^{math.log10(size):.0f}"
    variables = f"{n_variables} variables and " if n_variables else ""
    return ValueError(
        f"Exact inference needs a table of {variables}at least {entries} entries, but "
        f"max_table_size is {most:,}. Sample instead, or give more evidence."
    )


def any_order(
    graph: Graph, variables: Collection[int], sizes: Sequence[int], most: int
) -> list[int]:
    """Return the greedy order, however large its tables. The graph is used up."""
    order = []
    for v in _fewest_new_edges(graph, sorted(variables), sizes, most):
        order.append(v)
        _remove(graph, v)
    return order


def elimination_order(
    graph: Graph, variables: Collection[int], sizes: Sequence[int], most: int
) -> tuple[list[int], int]:
    """Return the better of two orders, and the total size of its tables.

    Raise ValueError if each needs a table of more than `most` entries.
    """
    waiting, plans, failures = sorted(variables), [], []
    for is_greedy in (True, False):
        own, order, total = [set(near) for near in graph], [], 1
        for v in (
            _fewest_new_edges(own, waiting, sizes, most) if is_greedy else _outwards(own, waiting)
        ):
            if (size := _size(own, v, sizes)) > most:
                failures.append((size, len(own[v]) + 1))
                break
            _remove(own, v)
            order.append(v)
            total += size
        else:
            plans.append((order, total))
            if total < CHEAP_ENTRIES * len(order):
                break
    if not plans:
        size, n_variables = min(failures)
        raise too_large(size, most, n_variables)
    return min(plans, key=lambda plan: plan[1])
