"""The order in which to eliminate variables, found before any table is made."""

import heapq
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fastml_kernels.graphical.graphs import Graph


class Step(NamedTuple):
    """Eliminating a variable makes a table of it and its neighbours at that time."""

    variable: int
    neighbours: tuple[int, ...]


def _size(graph: Graph, v: int, sizes: Sequence[int]) -> int:
    return sizes[v] * math.prod(sizes[u] for u in graph[v])


def _remove(graph: Graph, v: int) -> Step:
    for u in graph[v]:
        graph[u] |= graph[v]
        graph[u] -= {u, v}
    return Step(v, tuple(sorted(graph[v])))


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


def elimination_order(
    graph: Graph, variables: Collection[int], kept: Sequence[int], sizes: Sequence[int], most: int
) -> tuple[list[Step], int]:
    """Return the better of two orders of all but the kept variables, and its tables' total size.

    Raise ValueError if each needs a table of more than `most` entries.
    """
    waiting, plans, too_large = sorted(set(variables) - set(kept)), [], []
    for is_greedy in (True, False):
        own, steps, total = [set(near) for near in graph], [], math.prod(sizes[v] for v in kept)
        size, n_variables = total, len(kept)
        for v in (
            _fewest_new_edges(own, waiting, sizes, most) if is_greedy else _outwards(own, waiting)
        ):
            if size > most:
                break
            size, n_variables = _size(own, v, sizes), len(own[v]) + 1
            if size <= most:
                steps.append(_remove(own, v))
                total += size
        if size > most:
            too_large.append((size, n_variables))
        else:
            plans.append((steps, total))
    if not plans:
        size, n_variables = min(too_large)
        entries = f"{size:,}" if size < 10**18 else f"10^{math.log10(size):.0f}"
        raise ValueError(
            f"Exact inference needs a table of {n_variables} variables and at least {entries} "
            f"entries, but max_table_size is {most:,}. Sample instead, or give more evidence."
        )
    return min(plans, key=lambda plan: plan[1])
