"""Undirected graphs of the variables 0, 1, 2, ..., as a set of neighbours for each."""

from collections.abc import Collection, Iterable
from typing import TypeAlias

Graph: TypeAlias = list[set[int]]

# A graph of n variables may have 3^(n/3) maximal cliques.
MOST_CLIQUES = 10**5


def graph_of(n_variables: int, cliques: Iterable[Collection[int]]) -> Graph:
    """Return the graph that joins the variables of each clique."""
    graph: Graph = [set() for _ in range(n_variables)]
    for clique in cliques:
        for variable in clique:
            graph[variable].update(other for other in clique if other != variable)
    return graph


def reachable(graph: Graph, sources: Iterable[int], blocked: set[int]) -> set[int]:
    """Return the variables to which some path leads that passes no blocked one."""
    found = set(sources) - blocked
    waiting = list(found)
    while waiting:
        new = graph[waiting.pop()] - found - blocked
        found |= new
        waiting.extend(new)
    return found


def maximal_cliques(graph: Graph) -> list[list[int]]:
    """Return the cliques that no variable can join, in order, by Bron and Kerbosch's search."""
    found: list[list[int]] = []
    waiting = [
        ([v], {u for u in near if u > v}, {u for u in near if u < v})
        for v, near in enumerate(graph)
    ]
    while waiting:
        clique, candidates, excluded = waiting.pop()
        if not candidates and not excluded:
            found.append(sorted(clique))
            if len(found) > MOST_CLIQUES:
                raise ValueError(f"The graph has more than {MOST_CLIQUES:,} maximal cliques.")
            continue
        shared = max((candidates & graph[pivot] for pivot in candidates | excluded), key=len)
        for v in sorted(candidates - shared):
            waiting.append(([*clique, v], candidates & graph[v], excluded & graph[v]))
            candidates, excluded = candidates - {v}, excluded | {v}
    return sorted(found)
