"""Core distances, and the minimum spanning tree of mutual reachability, under any metric.

A point's *core distance* is that to its k-th nearest point, counting itself. The *mutual
reachability* of two points is max(core[p], core[q], distance(p, q) / alpha).
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.boruvka import Edges, Neighbourhoods, boruvka
from fastml_kernels.distance.boruvka_search import TreeSearch, search_by_blocks
from fastml_kernels.distance.cell_index import CellIndex, suits_cells
from fastml_kernels.distance.choice import suits_tree
from fastml_kernels.distance.kd_search import TreeIndex
from fastml_kernels.distance.matrix_index import MatrixIndex
from fastml_kernels.distance.metrics import Cosine, Euclidean, Minkowski, rdist_to_distance
from fastml_kernels.distance.prim_order import in_prim_order
from fastml_kernels.distance.search import Neighbours, nearest
from fastml_kernels.distance.space import Space
from fastml_kernels.distance.tile_index import TileIndex
from fastml_kernels.distance.tiles import exact_points, listed_rdists, new_panel
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import parallel_map, spans

# Neighbours beyond the k-th are found too. More spare Borůvka's rounds more searches.
EXTRA_NEIGHBOURS = 5
# No more of a point's neighbours than this are kept, so that the memory is linear for any k.
MAX_LISTED = 128
# With at most this many points, listing them all is quicker than building a tree.
MAX_FULLY_LISTED = 64
# With fewer points, dividing them into cells saves too little to repay compiling that search.
MIN_POINTS_FOR_CELLS = 12_000
# The neighbours that are found at a time. More keep more threads busy, and take more memory.
NEIGHBOURS_PER_PASS = 2**22
# The neighbours whose distances a thread computes again at a time.
NEIGHBOURS_PER_TASK = 2**14


class ReachabilityTree(NamedTuple):
    """A minimum spanning tree of mutual reachability, and the core distances behind it."""

    edges: Edges
    cores: Floats
    core_neighbours: Ints  # the point that is at each point's core distance


def _neighbourhoods(
    find: Callable[..., Neighbours], queries: Matrix, k: int, n_jobs: int | None, verbose: int
) -> Neighbourhoods:
    """Return the neighbourhoods of all the points, by a search like `nearest`."""
    n_samples = len(queries)
    n_found = n_samples if n_samples <= MAX_FULLY_LISTED else min(n_samples, k + EXTRA_NEIGHBOURS)
    n_listed = min(n_found, MAX_LISTED)
    require_memory(12 * n_samples * n_listed, f"A table of {n_listed} neighbours for each sample")
    near = Neighbourhoods(
        cores=np.empty(n_samples),
        core_neighbours=np.empty(n_samples, np.int64),
        neighbours=np.empty((n_samples, n_listed), np.uint32),
        distances=np.empty((n_samples, n_listed)),
    )
    with progress("core distances", n_samples, verbose, "sample") as advance:
        for span in spans(n_samples, NEIGHBOURS_PER_PASS / n_found):
            distances, rows = find(queries[span], n_found, n_jobs=n_jobs, advance=advance)
            near.cores[span], near.core_neighbours[span] = distances[:, k - 1], rows[:, k - 1]
            near.distances[span] = distances[:, :n_listed]
            near.neighbours[span] = rows[:, :n_listed]
    return near


def _write_rdists(space: Space, neighbours: Ints, out: Floats) -> None:
    """Write the reduced distance from each point to each of its neighbours, (n_samples, count)."""
    X, count = frozen(space.X, np.float64), neighbours.shape[1]

    def write(span: slice) -> None:
        points = exact_points(X, neighbours[span].ravel())
        starts = np.arange(0, len(points.chosen) + 1, count)
        panel = new_panel(X.shape[1], np.float64)
        listed_rdists(space.metric, X[span], starts, points, panel, out[span].reshape(-1))

    parallel_map(write, spans(len(X), NEIGHBOURS_PER_TASK / count), space.threads(out.size))


def _reduced_neighbourhoods(space: Space, points: Floats, k: int, verbose: int) -> Neighbourhoods:
    """Return the neighbourhoods of dense points in reduced distances, to the bit."""
    assert space.metric
    metric = Euclidean(power=1.0) if isinstance(space.metric, Euclidean) else space.metric
    X, n_jobs = space.X, space.n_jobs
    has_few_dimensions = len(X) > MAX_FULLY_LISTED and suits_tree(points)
    may_use_cells = len(X) >= MIN_POINTS_FOR_CELLS and suits_cells(metric, X)
    if may_use_cells and not (has_few_dimensions and isinstance(metric, Cosine)):
        find = functools.partial(CellIndex(metric, X, n_jobs).approximate, recall=1.0)  # exact
    elif has_few_dimensions:
        find, X = functools.partial(nearest, TreeIndex(metric, points, n_jobs)), points
    else:
        find = functools.partial(nearest, TileIndex(metric, X))
    near = _neighbourhoods(find, X, k, n_jobs, verbose)
    if isinstance(metric, Minkowski):  # the index has taken roots, which no power undoes exactly
        _write_rdists(space, near.neighbours, near.distances)
        _write_rdists(space, near.core_neighbours[:, None], near.cores[:, None])
    return near


def _twin_edges(near: Neighbourhoods, scale: float) -> Edges:
    """Return the edges, as light as their core distance, of points that are each other's k-th.

    Two such points have one core distance, so their edges tie even if no two distances do.
    """
    points = np.arange(len(near.cores))
    twins = np.flatnonzero(near.core_neighbours[near.core_neighbours] == points)
    neighbours, cores = near.neighbours[twins], near.cores[twins, None]
    is_light = (near.cores[neighbours] <= cores) & (scale * near.distances[twins] <= cores)
    sources = np.repeat(twins, np.count_nonzero(is_light, axis=1))
    return Edges(np.column_stack([sources, neighbours[is_light]]), near.cores[sources])


def reachability_tree(
    space: Space, k: int, alpha: float = 1.0, may_be_infinite: bool = False, verbose: int = 0
) -> ReachabilityTree:
    """Return the tree, with its edges as Prim's algorithm would add them from point 0."""
    n_samples = space.n_rows
    if space.metric:
        points = space.prepared_points()
        near = _reduced_neighbourhoods(space, points, k, verbose)
        search = TreeSearch(space.metric, points, space.n_jobs).__call__
    else:
        index = MatrixIndex(
            lambda rows: space.between(rows[:, 0], check_finite=not may_be_infinite),
            n_samples,
            work_per_query=space.work_per_pair * n_samples,
        )
        find = functools.partial(nearest, index)
        near = _neighbourhoods(find, np.arange(n_samples)[:, None], k, space.n_jobs, verbose)
        search = functools.partial(search_by_blocks, space)
    with (
        np.errstate(over="ignore", invalid="ignore"),
        progress("spanning tree", n_samples - 1, verbose, "edge") as advance,
    ):
        scale = float(np.float64(alpha) ** -(space.metric.power if space.metric else 1.0))
        edges = boruvka(near, scale, search, space.n_jobs, advance)
        twin_edges = _twin_edges(near, scale)
    cores, core_neighbours = near.cores, near.core_neighbours
    del near, search
    edges = Edges(*map(np.concatenate, zip(edges, twin_edges, strict=True)))
    edges = in_prim_order(edges, n_samples)
    if space.metric:
        rdist_to_distance(space.metric, edges.weights)
        rdist_to_distance(space.metric, cores)
    return ReachabilityTree(edges, cores, core_neighbours)
