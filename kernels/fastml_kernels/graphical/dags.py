"""Directed acyclic graphs (DAGs), stored as the list of each variable's parents."""

import graphlib
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

from fastml_kernels.graphical.graphs import Graph, graph_from_cliques, reachable

Parents: TypeAlias = Sequence[Sequence[int]]


def topological_order(parents: Parents) -> list[int]:
    """Return the variables, each after its parents, or raise `graphlib.CycleError`."""
    return list(graphlib.TopologicalSorter(dict(enumerate(parents))).static_order())


def is_acyclic(parents: Parents) -> bool:
    """Return whether the graph has no directed cycle."""
    try:
        return len(topological_order(parents)) == len(parents)
    except graphlib.CycleError:
        return False


def ancestral_set(parents: Parents, variables: Iterable[int]) -> set[int]:
    """Return the variables together with all their ancestors."""
    return reachable(list(map(set, parents)), variables, blocked=set())


def moral_graph(parents: Parents, children: Iterable[int]) -> Graph:
    """Return the undirected graph in which each of `children` forms a clique with its parents."""
    return graph_from_cliques(len(parents), ([v, *parents[v]] for v in children))


def is_d_separated(
    parents: Parents, first: Collection[int], second: Collection[int], given: Collection[int]
) -> bool:
    """Return whether `given` d-separates two sets of variables.

    That is so if it blocks every path between them in the moral graph of the three sets' ancestors.
    """
    graph = moral_graph(parents, ancestral_set(parents, [*first, *second, *given]))
    return reachable(graph, first, blocked=set(given)).isdisjoint(second)
