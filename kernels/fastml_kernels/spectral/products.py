"""Products of a graph's Laplacian, and of its aggregates, with a block of vectors.

A block is (n_nodes, width) in float64, and its width is a multiple of `GROUP`. Each row of a result
is summed by one thread, in the order of its edges, so the bits do not depend on the threads.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import Vector, convert, fma, lanes, load, prefetch, store, zeros
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count
from fastml_kernels.spectral.graph import Graph, count_tasks, edges_of, nodes_of

GROUP = 4
# What `apply_laplacian` writes, for A = L + shift·M.
PRODUCT = 0  # A·x
RESIDUAL = 1  # b − A·x
JACOBI = 2  # x + step·(b − A·x)
# The rows of one task that reads no edges.
ROWS_PER_TASK = 1024
# The rows of a dense graph in one call of BLAS. More spread the cost of packing the block.
DENSE_ROWS = 128
# In a block of more values than this, the neighbours' rows are asked for so many nodes ahead.
CACHED_VALUES, PREFETCH_DISTANCE = 2**20, 2


class System(NamedTuple):
    """The matrix A = L + shift·M, where M is diagonal, and the step of Jacobi's method on it."""

    graph: Graph
    masses: Floats
    shift: float
    steps: Floats


class Groups(NamedTuple):
    """A partition of nodes. Group g has the nodes `members[starts[g]:starts[g + 1]]`."""

    labels: Ints
    starts: Ints
    members: Ints


@inline
def _write_strip(
    system: System, mode: int, blocks: tuple[Floats, Floats, Floats], i: int, j: int, zero: Vector
) -> None:
    """Write row i of the result, in as many columns from j on as `zero` has lanes."""
    x, b, out = blocks
    graph, width = system.graph, lanes(zero)
    own = load(x, (i, j), width)
    # Two sums hide the latency of the additions.
    total, other = own * (system.shift * system.masses[i]), zero
    for e in edges_of(graph, i):
        difference = own - load(x, (np.uint32(graph.neighbours[e]), j), width)
        total, other = other, fma(convert(load(graph.weights, e, 1), x), difference, total)
    result = total + other
    if mode != PRODUCT:
        result = load(b, (i, j), width) - result
    if mode == JACOBI:
        result = own + result * system.steps[i]
    store(out, (i, j), result)


@inline
def _laplacian_task(
    task: int, thread: int, system: System, mode: int, blocks: tuple[Floats, Floats, Floats]
) -> None:
    x, graph = blocks[0], system.graph
    is_beyond_cache = x.size > CACHED_VALUES
    for i in nodes_of(graph, task):
        if is_beyond_cache and i + PREFETCH_DISTANCE < len(x):
            for e in edges_of(graph, i + PREFETCH_DISTANCE):
                prefetch(x, (graph.neighbours[e], 0))
        j = 0
        while j + 16 <= x.shape[1]:
            _write_strip(system, mode, blocks, i, j, zeros(x, 16))
            j += 16
        if j + 8 <= x.shape[1]:
            _write_strip(system, mode, blocks, i, j, zeros(x, 8))
            j += 8
        if j < x.shape[1]:
            _write_strip(system, mode, blocks, i, j, zeros(x, GROUP))


@kernel
def apply_laplacian(
    team: Team, system: System, mode: int, x: Floats, b: Floats, out: Floats
) -> None:
    """Write the `PRODUCT`, the `RESIDUAL` or a `JACOBI` step to `out`, for a sparse graph.

    (L·x)ᵢ = Σⱼ wᵢⱼ·(xᵢ − xⱼ). Unlike dᵢ·xᵢ − Σⱼ wᵢⱼ·xⱼ, that does not cancel where x is smooth.
    """
    parallel_for(team, count_tasks(system.graph), _laplacian_task, (system, mode, (x, b, out)))


def multiply_dense(W: Floats, diagonal: Floats, x: Floats, out: Floats, n_threads: int) -> None:
    """Write diagonal[i]·x[i] − Σ wᵢⱼ·x[j], over j ≠ i. Call it inside `single_threaded_blas`."""

    def write(rows: slice) -> None:
        # W's own diagonal may dwarf the other weights, so it cannot be added and taken away.
        square = W[rows, rows].copy()
        np.fill_diagonal(square, 0)
        total = x[rows].T @ square.T  # BLAS is quicker with the narrow factor first
        for others in (slice(rows.start), slice(rows.stop, None)):
            total += x[others].T @ W[rows, others].T
        np.subtract(diagonal[rows, None] * x[rows], total.T, out=out[rows])

    parallel_map(write, spans(len(W), DENSE_ROWS), thread_count(n_threads, W.size * x.shape[1]))


@inline
def _restrict_task(
    task: int, thread: int, size: int, groups: Groups, scales: Floats, x: Floats, out: Floats
) -> None:
    for group in range(task * size, min((task + 1) * size, len(out))):
        members = groups.members[groups.starts[group] : groups.starts[group + 1]]
        for j in range(0, x.shape[1], GROUP):
            total = zeros(x, GROUP)
            for i in members:
                total = fma(load(scales, i, 1), load(x, (i, j), GROUP), total)
            store(out, (group, j), total)


@kernel
def restrict(team: Team, groups: Groups, scales: Floats, x: Floats, out: Floats) -> None:
    """Write out[g] = Σ scales[i]·x[i], over the members i of each group g."""
    size = max(1, ROWS_PER_TASK * len(out) // len(x))
    parallel_for(team, -(-len(out) // size), _restrict_task, (size, groups, scales, x, out))


@inline
def _prolong_task(
    task: int, thread: int, labels: Ints, coarse: Floats, scales: Floats, x: Floats, out: Floats
) -> None:
    for i in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(x))):
        for j in range(0, x.shape[1], GROUP):
            shared = load(coarse, (labels[i], j), GROUP)
            store(out, (i, j), fma(load(scales, i, 1), load(x, (i, j), GROUP), shared))


@kernel
def prolong(
    team: Team, labels: Ints, coarse: Floats, scales: Floats, x: Floats, out: Floats
) -> None:
    """Write out[i] = coarse[labels[i]] + scales[i]·x[i]. `out` may be x."""
    n_tasks = -(-len(x) // ROWS_PER_TASK)
    parallel_for(team, n_tasks, _prolong_task, (labels, coarse, scales, x, out))
