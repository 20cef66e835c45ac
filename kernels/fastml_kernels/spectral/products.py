"""Products of a graph's Laplacian, and of its aggregates, with a block of vectors.

A block is (n_nodes, width) in float64, and its width is a multiple of `GROUP`. Each row of a result
is summed by one thread, in the order of its edges, so the bits do not depend on the threads.
"""

from typing import NamedTuple

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import Vector, convert, fma, lanes, load, prefetch, store, zeros
from fastml_kernels.spectral.graph import Graph, count_tasks, edges_of, neighbour_of, nodes_of

GROUP = 4
# What `apply_laplacian` writes, for A = L + shift·M.
PRODUCT = 0  # A·x
RESIDUAL = 1  # b − A·x
JACOBI = 2  # x + step·(b − A·x)
# The rows of one task that reads no edges.
ROWS_PER_TASK = 1024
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
        difference = own - load(x, (neighbour_of(graph, i, e), j), width)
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
    is_beyond_cache = x.size > CACHED_VALUES and graph.dense_width == 0
    for i in nodes_of(graph, task):
        if is_beyond_cache and i + PREFETCH_DISTANCE < len(x):
            for e in edges_of(graph, i + PREFETCH_DISTANCE):
                prefetch(x, (graph.neighbours[e], 0))
        for j in range(0, x.shape[1], 3 * GROUP):
            if x.shape[1] - j >= 3 * GROUP:
                _write_strip(system, mode, blocks, i, j, zeros(x, 12))
            elif x.shape[1] - j == 2 * GROUP:
                _write_strip(system, mode, blocks, i, j, zeros(x, 8))
            else:
                _write_strip(system, mode, blocks, i, j, zeros(x, 4))


@kernel
def apply_laplacian(
    team: Team, system: System, mode: int, x: Floats, b: Floats, out: Floats
) -> None:
    """Write the `PRODUCT`, the `RESIDUAL` or a `JACOBI` step to `out`, which is not x.

    (L·x)ᵢ = Σⱼ wᵢⱼ·(xᵢ − xⱼ). Unlike dᵢ·xᵢ − Σⱼ wᵢⱼ·xⱼ, that does not cancel where x is smooth.
    """
    parallel_for(team, count_tasks(system.graph), _laplacian_task, (system, mode, (x, b, out)))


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
