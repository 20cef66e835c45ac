"""Undirected graphs of the variables 0, 1, 2, ..., stored as the set of each one's neighbours."""

from collections.abc import Collection, Iterable
from typing import TypeAlias

Graph: TypeAlias = list[set[int]]

# A graph of n variables may have 3^(n/3) maximal cliques, so listing them needs a limit.
MAX_CLIQUES = 10**5


def graph_from_cliques(n_variables: int, cliques: Iterable[Collection[int]]) -> Graph:
    """Return the graph with an edge between every two variables that are in a clique together."""
    graph: Graph = [set() for _ in range(n_variables)]
    for clique in cliques:
        for variable in clique:
            graph[variable].update(other for other in clique if other != variable)
    return graph


def reachable(graph: Graph, sources: Iterable[int], blocked: set[int]) -> set[int]:
    """Return the variables that can be reached from `sources` without visiting a blocked one."""
    visited = set(sources) - blocked
    stack = list(visited)
    while stack:
        unvisited = graph[stack.pop()] - visited - blocked
        visited |= unvisited
        stack.extend(unvisited)
    return visited


def maximal_cliques(graph: Graph) -> list[list[int]]:
    """Return the maximal cliques, sorted, by the Bron-Kerbosch algorithm with pivoting."""
    cliques: list[list[int]] = []
    # Each item is a clique, the variables that may extend it, and those that were tried already.
    stack = [
        ([v], {u for u in neighbours if u > v}, {u for u in neighbours if u < v})
        for v, neighbours in enumerate(graph)
    ]
    while stack:
        clique, candidates, excluded = stack.pop()
        if not candidates and not excluded:
            cliques.append(sorted(clique))
            if len(cliques) > MAX_CLIQUES:
                raise ValueError(f"The graph has more than {MAX_CLIQUES:,} maximal cliques.")
            continue
        pivot_neighbours = max((candidates & graph[u] for u in candidates | excluded), key=len)
        for v in sorted(candidates - pivot_neighbours):
            stack.append(([*clique, v], candidates & graph[v], excluded & graph[v]))
            candidates = candidates - {v}
            excluded = excluded | {v}
    return sorted(cliques)
