"""One epoch of UMAP's stochastic gradient descent, with negative sampling.

Points at a squared distance r are similar by q = 1 / (1 + s), where s = a·rᵇ. In an epoch, an edge
i → j is sampled with the probability of its weight. It attracts i to j by the gradient of log q,
and a few random points, its negative samples, repel i by that of log(1 − q).

Each point gathers its own forces from the last epoch's positions, and takes one step. Random
numbers are counted, not drawn in turn. So no point waits for another, and threads change no bit.
The step follows the *mean* force of the point's samples, since the sum would throw a hub about.

The points of a *block* are the lanes of a vector, and share their negative samples. Positions are
float32, and are stored by axis: (n_components, n_points).
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import (
    Vector,
    bits,
    convert,
    fma,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    reinterpret,
    store,
    take,
    where,
    zeros,
)
from fastml_kernels.runtime.streams import draw, uniform

# The points of a block. They fill several registers, whose long chains of operations overlap.
BLOCK = 32
# More blocks in a task make fewer claims, and fewer share small data among more threads.
BLOCKS_PER_TASK = 4
# The edges of one point that are tested at once.
EDGES_PER_TEST = 32
# A point holds so many sampled edges at a time. A hub takes several rounds.
EDGES_PER_ROUND = 96
# A negative sample is fetched so many draws ahead. It may lie anywhere in memory.
PREFETCH_DISTANCE = 3
# A weight of 1, in the fixed point of `Edges`.
UNIT_WEIGHT = 2**15
# Each coordinate of a sample's force is clipped to ± this.
MAX_FORCE = 4.0
# And of a point's mean force. Where many points start in one spot, more would scatter them widely.
MAX_MEAN_FORCE = 2.0
# More lets whole clusters drift apart sooner, and leaves the last epochs less settled.
MOMENTUM = 0.5
# This is added to r in the repulsion, which has a pole at zero.
SOFTENING = 1e-3
# Points are taken to be at least so far apart, squared.
MIN_SQUARED_DISTANCE = 1e-20

FRACTION_BITS, EXPONENT_BIAS = 23, 127  # of float32
FRACTION_MASK = (1 << FRACTION_BITS) - 1
MAX_LOG2 = 60.0  # of s, so that its products neither overflow nor vanish


class Edges(NamedTuple):
    """A graph in CSR form, for systematic sampling.

    The weights lie end to end on a line, and an epoch takes the edges under a comb whose teeth are
    a unit apart. So a point takes as many as its weights add up to, give or take one, and the lanes
    of a block stay busy. The last three arrays end in `EDGES_PER_TEST` spare items.
    """

    starts: Ints  # int64, for a whole number of blocks
    tails: Ints  # int32: the point at the other end
    weights: Ints  # uint16, of which UNIT_WEIGHT is 1
    ends: Ints  # uint16: the running sum of the weights, which wraps


class Forces(NamedTuple):
    """The objective."""

    a: float
    b: float
    repulsion_strength: float
    negative_sample_rate: int


class Epoch(NamedTuple):
    """What changes from one epoch to the next."""

    learning_rate: float
    phase: int  # of the comb, below UNIT_WEIGHT
    seed: int
    # Whether the moving points are new ones among fixed others. They then all take the same
    # negative samples, so that none depends on its place in the batch.
    are_new: bool


class Positions(NamedTuple):
    """Where the points are. The first two arrays hold a whole number of blocks."""

    current: Floats
    previous: Floats  # an epoch earlier
    others: Floats  # the tails and the negative samples: `current`, unless the points are new
    n_others: int


class BlockWorkspace(NamedTuple):
    """The arrays of one block, with a first axis for the threads."""

    offsets: Floats  # (n_components, BLOCK): the direction of a sample's force
    totals: Floats  # (n_components, BLOCK): the sum of the forces
    sampled: Ints  # (EDGES_PER_ROUND, BLOCK): the tails of the sampled edges
    counts: Ints  # (BLOCK,): how many of them each point has
    cursors: Ints  # (BLOCK,): each point's first untested edge


def new_workspace(n_components: int, n_threads: int) -> BlockWorkspace:
    """Return the workspace of so many threads."""
    sampled = aligned_empty((n_threads, EDGES_PER_ROUND, BLOCK), np.int32)
    sampled[:] = 0  # an idle lane still reads the point that it names
    return BlockWorkspace(
        aligned_empty((n_threads, n_components, BLOCK), np.float32),
        aligned_empty((n_threads, n_components, BLOCK), np.float32),
        sampled,
        aligned_empty((n_threads, BLOCK), np.int32),
        aligned_empty((n_threads, BLOCK), np.int64),
    )


@inline
def _fraction(pattern: Vector) -> Vector:
    """Return the f of float32 patterns that stand for 2ⁿ·(1 + f)."""
    return reinterpret((pattern & FRACTION_MASK) | (EXPONENT_BIAS << FRACTION_BITS)) - 1


@inline
def _scaled_power(r: Vector, log2_a: float, b: float) -> Vector:
    """Return s = a·rᵇ to about four digits, which is far within the noise of the sampling.

    A float's pattern, read as an integer, is its logarithm but for a cubic or so in its fraction.
    """
    pattern = reinterpret(r)
    f = _fraction(pattern)
    rough = fma(convert(pattern, r), 2.0**-FRACTION_BITS, -EXPONENT_BIAS)
    log2_r = fma(fma(-f, f, f), fma(fma(f, 0.08031, -0.23669), f, 0.43807), rough)
    log2_s = minimum(maximum(fma(log2_r, b, log2_a), -MAX_LOG2), MAX_LOG2)
    pattern = convert((log2_s + EXPONENT_BIAS) * 2.0**FRACTION_BITS, pattern)
    f = _fraction(pattern)
    whole_power = reinterpret(pattern & ~FRACTION_MASK)
    return whole_power * fma(fma(fma(f, 0.07825, 0.22586), f, 0.69589), f, 1)


@inline
def _sample_edges(
    edges: Edges, phase: int, first: int, workspace: BlockWorkspace, thread: int
) -> int:
    """List a round of sampled edges for the block from `first`. Return the most of any point."""
    sampled, counts = workspace.sampled[thread], workspace.counts[thread]
    cursors = workspace.cursors[thread]
    most = 0
    for lane in range(BLOCK):
        edge, stop, count = cursors[lane], edges.starts[np.uint64(first + lane + 1)], 0
        while edge < stop and count <= EDGES_PER_ROUND - EDGES_PER_TEST:
            past_tooth = (load(edges.ends, edge, EDGES_PER_TEST) + phase) & (UNIT_WEIGHT - 1)
            hits = bits(past_tooth < load(edges.weights, edge, EDGES_PER_TEST))
            hits &= (1 << min(stop - edge, EDGES_PER_TEST)) - 1
            while hits:
                sampled[np.uint64(count), lane] = edges.tails[np.uint64(edge + lowest_bit(hits))]
                count += 1
                hits &= hits - 1
            edge += EDGES_PER_TEST
        cursors[lane], counts[lane] = edge, count
        most = max(most, count)
    return most


@inline
def _offsets_to(tails: Vector, first: int, at: Positions, out: Floats) -> Vector:
    """Write the way from each of a block's points to its own tail, and return r."""
    r = zeros(out, BLOCK)
    for axis in range(len(out)):
        offset = take(at.others[axis], tails) - load(at.current, (axis, first), BLOCK)
        store(out, (axis, 0), offset)
        r = fma(offset, offset, r)
    return maximum(r, MIN_SQUARED_DISTANCE)


@inline
def _offsets_from(negative: int, first: int, at: Positions, out: Floats) -> Vector:
    """Write the way from one point to each of a block's, and return r."""
    r = zeros(out, BLOCK)
    for axis in range(len(out)):
        offset = load(at.current, (axis, first), BLOCK) - at.others[axis, np.uint64(negative)]
        store(out, (axis, 0), offset)
        r = fma(offset, offset, r)
    return maximum(r, MIN_SQUARED_DISTANCE)


@inline
def _clip(x: Vector, limit: float) -> Vector:
    return minimum(maximum(x, -limit), limit)


@inline
def _add_force(totals: Floats, offsets: Floats, factor: Vector, times: float) -> None:
    """Add times · clip(factor · offset) to a block's forces."""
    for axis in range(len(totals)):
        force = _clip(factor * load(offsets, (axis, 0), BLOCK), MAX_FORCE)
        store(totals, (axis, 0), fma(force, times, load(totals, (axis, 0), BLOCK)))


@inline
def _gather_forces(
    block: int,
    thread: int,
    edges: Edges,
    forces: Forces,
    epoch: Epoch,
    at: Positions,
    workspace: BlockWorkspace,
) -> Vector:
    """Add a block's forces to the workspace's totals. Return each point's number of samples."""
    first, offsets, totals = block * BLOCK, workspace.offsets[thread], workspace.totals[thread]
    store(workspace.cursors, (thread, 0), load(edges.starts, first, BLOCK))
    stream_number = 0 if epoch.are_new else block
    seed, n_drawn = draw(epoch.seed, stream_number), 0
    b, log2_a, n_sampled = forces.b, np.log2(forces.a), zeros(workspace.counts, BLOCK)
    while True:
        longest = _sample_edges(edges, epoch.phase, first, workspace, thread)
        if longest == 0:
            return n_sampled
        counts = load(workspace.counts, (thread, 0), BLOCK)
        for sample in range(longest):
            r = _offsets_to(load(workspace.sampled, (thread, sample, 0), BLOCK), first, at, offsets)
            s = _scaled_power(r, log2_a, b)
            # Twice: the reverse edge, which is as heavy, attracts this end too.
            _add_force(totals, offsets, where(counts > sample, 2 * b * s / fma(r, s, r), 0), 2.0)
            for k in range(forces.negative_sample_rate):
                index = n_drawn + sample * forces.negative_sample_rate + k
                negative = int(uniform(seed, index) * at.n_others)
                upcoming = int(uniform(seed, index + PREFETCH_DISTANCE) * at.n_others)
                for axis in range(len(totals)):
                    prefetch(at.others, (axis, upcoming))
                r = _offsets_from(negative, first, at, offsets)
                s = _scaled_power(r, log2_a, b)
                factor = 2 * b * forces.repulsion_strength / ((r + SOFTENING) * (s + 1))
                _add_force(totals, offsets, where(counts > sample, factor, 0), 1.0)
        n_sampled += counts
        n_drawn += EDGES_PER_ROUND * forces.negative_sample_rate


@inline
def _move_blocks(
    task: int,
    thread: int,
    first_block: int,
    stop_block: int,
    edges: Edges,
    forces: Forces,
    epoch: Epoch,
    at: Positions,
    workspace: BlockWorkspace,
) -> None:
    start, totals = first_block + task * BLOCKS_PER_TASK, workspace.totals[thread]
    for block in range(start, min(start + BLOCKS_PER_TASK, stop_block)):
        for axis in range(len(totals)):
            store(totals, (axis, 0), zeros(totals, BLOCK))
        n_sampled = _gather_forces(block, thread, edges, forces, epoch, at, workspace)
        divisor = maximum(convert(n_sampled, totals), 1)
        for axis in range(len(totals)):
            place = axis, block * BLOCK
            current = load(at.current, place, BLOCK)
            coasted = fma(current - load(at.previous, place, BLOCK), MOMENTUM, current)
            mean_force = _clip(load(totals, (axis, 0), BLOCK) / divisor, MAX_MEAN_FORCE)
            store(at.previous, place, fma(mean_force, epoch.learning_rate, coasted))


@kernel
def move_points(
    team: Team,
    first_block: int,
    stop_block: int,
    edges: Edges,
    forces: Forces,
    epoch: Epoch,
    at: Positions,
    workspace: BlockWorkspace,
) -> None:
    """Write where an epoch takes the points of some blocks, over their previous positions.

    A sampled edge i → j adds to Fᵢ     2 · clip(2b·s / (r·(1 + s)) · (yⱼ − yᵢ))
    and each of its negative samples    clip(2b·γ / ((r + ε)·(1 + s)) · (yᵢ − yₖ))

    With m sampled edges, yᵢ moves by rate · clip(Fᵢ / m), and by `MOMENTUM` times its last move.
    """
    n_tasks = (stop_block - first_block + BLOCKS_PER_TASK - 1) // BLOCKS_PER_TASK
    arguments = first_block, stop_block, edges, forces, epoch, at, workspace
    parallel_for(team, n_tasks, _move_blocks, arguments)
