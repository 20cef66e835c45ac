"""Directed graphs without cycles, as the list of each variable's parents."""

import graphlib
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

from fastml_kernels.graphical.graphs import Graph, graph_of, reachable

Parents: TypeAlias = Sequence[Sequence[int]]


def parents_first(parents: Parents) -> list[int]:
    """Return the variables, each after its parents, or raise `graphlib.CycleError`."""
    return list(graphlib.TopologicalSorter(dict(enumerate(parents))).static_order())


def is_acyclic(parents: Parents) -> bool:
    """Return whether no directed path comes back to where it started."""
    try:
        return len(parents_first(parents)) == len(parents)
    except graphlib.CycleError:
        return False


def ancestors(parents: Parents, variables: Iterable[int]) -> set[int]:
    """Return the variables, and all from which a directed path leads to one."""
    return reachable([set(own) for own in parents], variables, set())


def moral_graph(parents: Parents, children: Iterable[int]) -> Graph:
    """Return the graph that joins all the members of these children's families."""
    return graph_of(len(parents), ([v, *parents[v]] for v in children))


def is_separated(
    parents: Parents, first: Collection[int], second: Collection[int], given: Collection[int]
) -> bool:
    """Return whether two sets are d-separated: cut apart in the moral graph of the ancestors."""
    graph = moral_graph(parents, ancestors(parents, [*first, *second, *given]))
    return reachable(graph, first, set(given)).isdisjoint(second)
