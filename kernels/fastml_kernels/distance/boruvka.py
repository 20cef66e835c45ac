"""The minimum spanning tree of mutual reachability, by Borůvka's method, in linear memory.

    weight(p, q) = max(core[p], core[q], scale·distance(p, q))

In a round, each *component* of the forest so far adds its lightest edge to another. The largest
component sits out, since it has the most points to search from. Edges of equal weight are ranked by
their lower point and then their higher one. So there is one such tree, whichever thread or search
finds its edges.

A point's lightest edge out of its component is usually to one of its nearest neighbours, which are
listed. An edge to any other point weighs at least the point's *horizon*. So a search is needed only
from the points whose horizons are within the lightest edge that their component has found.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.collectors import NO_INDEX
from fastml_kernels.distance.neighbour_lists import ranks_after
from fastml_kernels.distance.union_find import find, union
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.simd import prefetch
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# The listed neighbours that a thread reads at a time. More spend less time in Python.
NEIGHBOURS_PER_TASK = 2**18
# Reading a listed neighbour's component takes about as long as this many multiply-adds.
WORK_PER_NEIGHBOUR = 20


class Edges(NamedTuple):
    """Edge e joins the two points `pairs[e]`."""

    pairs: Ints
    weights: Floats


class Neighbourhoods(NamedTuple):
    """The points' core distances and nearest neighbours. A point is its own neighbour."""

    cores: Floats
    core_neighbours: Ints  # the neighbour that is at each point's core distance
    neighbours: Ints  # (n_samples, n_listed), the nearest first
    distances: Floats  # (n_samples, n_listed)


class Forest(NamedTuple):
    """The components, and what is known of each point's lightest edge out of its own."""

    cores: Floats
    scale: float
    components: Ints  # each point's, named by one of its points
    targets: Ints  # the other end of the lightest edge that has been found, or NO_INDEX
    weights: Floats  # of that edge, or infinity
    is_lightest: Ints  # whether there is sure to be no lighter one
    lower_bounds: Floats  # of the lightest edge's weight
    # By component: the weight of an edge out of it. Threads lower it without a lock, since a lost
    # update only leaves it higher than it might be.
    upper_bounds: Floats


@inline
def lower_upper_bound(forest: Forest, component: int, weight: float) -> None:
    """Note that an edge of this weight leaves the component."""
    if weight < forest.upper_bounds[component]:
        forest.upper_bounds[component] = weight


@kernel
def _propose_listed_edges(forest: Forest, near: Neighbourhoods, first: int, end: int) -> None:
    """Give each point of `range(first, end)` whose edge no longer leads out its best listed one."""
    components, cores = forest.components, forest.cores
    n_samples, n_listed = near.neighbours.shape
    for p in range(first, end):
        own = components[p]
        if forest.targets[p] != NO_INDEX and components[forest.targets[p]] == own:
            for j in range(n_listed):  # so that the branches below do not wait for each in turn
                prefetch(components, np.int64(near.neighbours[p, j]))
                prefetch(cores, np.int64(near.neighbours[p, j]))
            weight, target = np.inf, NO_INDEX
            for j in range(n_listed):
                q = int(near.neighbours[p, j])
                if components[q] != own:
                    candidate = max(cores[p], cores[q], forest.scale * near.distances[p, j])
                    if ranks_after(weight, target, candidate, q):
                        weight, target = candidate, q
            horizon = np.inf
            if n_listed < n_samples:
                horizon = max(cores[p], forest.scale * near.distances[p, n_listed - 1])
            forest.targets[p], forest.weights[p] = target, weight
            forest.is_lightest[p] = weight < horizon
            forest.lower_bounds[p] = max(forest.lower_bounds[p], min(weight, horizon))
        lower_upper_bound(forest, own, forest.weights[p])


@inline
def _is_lighter(forest: Forest, p: int, other: int) -> bool:
    """Return whether point p's edge ranks before the other point's."""
    q, other_q = forest.targets[p], forest.targets[other]
    if forest.weights[p] != forest.weights[other]:
        return forest.weights[p] < forest.weights[other]
    if min(p, q) != min(other, other_q):
        return min(p, q) < min(other, other_q)
    return max(p, q) < max(other, other_q)


@kernel
def _add_lightest_edges(
    forest: Forest, largest: int, parents: Ints, sources: Ints, tree: Edges, n_edges: int
) -> int:
    """Append each component's lightest edge to the tree, merge them, and return the new `n_edges`.

    The component `largest` adds none. `parents` is the union-find forest, and `sources`,
    (n_samples,), comes filled with NO_INDEX.
    """
    for p in range(len(parents)):
        own = forest.components[p]
        has_edge = own != largest and forest.targets[p] != NO_INDEX
        if has_edge and (sources[own] == NO_INDEX or _is_lighter(forest, p, sources[own])):
            sources[own] = p
    for p in sources:
        if p != NO_INDEX and find(parents, p) != find(parents, forest.targets[p]):
            union(parents, p, forest.targets[p])
            tree.pairs[n_edges, 0], tree.pairs[n_edges, 1] = p, forest.targets[p]
            tree.weights[n_edges] = forest.weights[p]
            n_edges += 1
    for p in range(len(parents)):
        forest.components[p] = find(parents, p)
    return n_edges


def boruvka(
    near: Neighbourhoods,
    scale: float,
    search: Callable[[Forest, Ints], object],
    n_jobs: int | None,
    advance: Advance,
) -> Edges:
    """Return the edges of the minimum spanning tree.

    `search(forest, is_open)` writes the lightest edges of the points where `is_open` is true. It
    may leave out any that is heavier than the upper bound of its component.
    """
    n_samples, n_listed = near.neighbours.shape
    forest = Forest(
        cores=near.cores,
        scale=scale,
        components=np.arange(n_samples),
        targets=np.arange(n_samples),  # these do not lead out, so the first round replaces them
        weights=np.empty(n_samples),
        is_lightest=np.empty(n_samples, bool),
        lower_bounds=np.zeros(n_samples),
        upper_bounds=np.empty(n_samples),
    )
    tree = Edges(np.empty((n_samples - 1, 2), np.int64), np.empty(n_samples - 1))
    parents = np.arange(n_samples)
    tasks = spans(n_samples, NEIGHBOURS_PER_TASK / n_listed)
    n_threads = thread_count(n_jobs, WORK_PER_NEIGHBOUR * near.neighbours.size)
    n_edges = 0
    while n_edges < n_samples - 1:
        forest.upper_bounds[:] = np.inf
        parallel_map(
            lambda span: _propose_listed_edges(forest, near, span.start, span.stop),
            tasks,
            n_threads,
        )
        largest = int(np.bincount(forest.components).argmax())
        is_open = forest.lower_bounds <= forest.upper_bounds[forest.components]
        is_open &= ~forest.is_lightest & (forest.components != largest)
        if is_open.any():
            search(forest, is_open)
        n_before, sources = n_edges, np.full(n_samples, NO_INDEX)
        n_edges = _add_lightest_edges(forest, largest, parents, sources, tree, n_edges)
        if n_edges == n_before:
            raise ValueError("The distances overflow float64 when divided by alpha. Raise alpha.")
        advance(n_edges - n_before)
    return tree
