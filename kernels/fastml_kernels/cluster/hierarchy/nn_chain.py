"""Agglomerative clustering on the condensed matrix, by the nearest-neighbour chain algorithm.

Step from a cluster to its nearest neighbour, and on from there, until two clusters are each other's
nearest. Merge those, and update the distances by the Lance-Williams formula. These linkages are
*reducible*: a merge is no nearer to a third cluster than the nearer of its parts. So the rest of
the chain stays valid, and the merges are those of the textbook's search for the closest pair. There
are fewer than 3n steps.

A cluster is identified by its highest sample. Among equally near clusters, the step goes back along
the chain if it can, and else to the lowest. Half of a cluster's distances lie down a column of the
triangle, which is slow to read, so the full rows of the last few clusters are cached.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.hierarchy.condensed import PREFETCH_DISTANCE, CondensedMatrix
from fastml_kernels.cluster.hierarchy.dendrogram import Merges, empty_merges
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.simd import (
    Vector,
    bits,
    lane_min,
    load,
    load_masked,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    store,
    store_masked,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt

COMPLETE, AVERAGE, WARD = range(3)
# More cached rows save more reads of columns, but every merge must update them all.
N_CACHED_ROWS = 16
EMPTY_SLOT = -1
# The distances in one vector.
WIDTH = 32


class _ActiveClusters(NamedTuple):
    """The clusters that have not been merged away. All but `ids` are indexed by cluster."""

    ids: Ints  # sorted; one fewer is in use after each merge
    sizes: Floats
    inactive_mask: Floats  # 0 or, for a cluster that is merged away, ∞: it is added to distances
    heights: Floats  # of the merge that made each cluster


class _RowCache(NamedTuple):
    """Full rows of the distance matrix. The least recently used slot is evicted first."""

    rows: Floats  # (N_CACHED_ROWS, whole vectors); ∞ on the diagonal and for inactive clusters
    clusters: Ints  # whose row each slot holds, or EMPTY_SLOT
    last_used: Ints  # the step at which each slot was last read


@inline
def lance_williams(
    linkage: int,
    from_a: Vector,
    from_b: Vector,
    a_to_b: float,
    size_a: float,
    size_b: float,
    size_c: Vector,
) -> Vector:
    """Return the distance from A ∪ B to other clusters C, given those from A and from B.

    Ward's distances are squared.
    """
    if linkage == COMPLETE:
        return maximum(from_a, from_b)
    if linkage == AVERAGE:
        return (from_a * size_a + from_b * size_b) / (size_a + size_b)
    total = (size_c + size_a) * from_a + (size_c + size_b) * from_b - size_c * a_to_b
    return total / (size_c + (size_a + size_b))


@inline
def _count_below(ids: Ints, bound: int) -> int:
    """Return how many of the sorted ids are below the bound."""
    low, high = 0, len(ids)
    while low < high:
        middle = (low + high) // 2
        if ids[middle] < bound:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _column_position(matrix: CondensedMatrix, higher: Ints, k: int, i: int) -> int:
    """Return where the distance between i and `higher[k]` is. Unsigned indices need no wrapping."""
    return np.uint64(matrix.row_starts[np.uint32(higher[k])] + i)  # type: ignore[return-value]


@inline
def _prefetch_in_column(matrix: CondensedMatrix, higher: Ints, k: int, i: int) -> None:
    prefetch(matrix.values, _column_position(matrix, higher, min(k, len(higher) - 1), i))


@inline
def _cached_slot(
    matrix: CondensedMatrix,
    active: _ActiveClusters,
    cache: _RowCache,
    i: int,
    n_active: int,
    step: int,
) -> int:
    """Return the slot that holds cluster i's row, after reading it from the matrix if need be."""
    oldest = 0
    for slot in range(N_CACHED_ROWS):
        if cache.clusters[slot] == i:
            cache.last_used[slot] = step
            return slot
        if cache.last_used[slot] < cache.last_used[oldest]:
            oldest = slot
    cache.clusters[oldest] = i
    cache.last_used[oldest] = step
    row, ids = cache.rows[oldest], active.ids[:n_active]
    higher = ids[_count_below(ids, i + 1) :]
    for k in range(min(PREFETCH_DISTANCE, len(higher))):
        _prefetch_in_column(matrix, higher, k, i)
    # The distances to lower clusters are contiguous, and those to higher ones are down column i.
    for j in range(0, len(row), WIDTH):
        distances = load_masked(
            matrix.values, matrix.row_starts[i] + min(j, i), WIDTH, max(i - j, 0)
        )
        store(row, j, distances + load(active.inactive_mask, j, WIDTH))
    row[i] = np.inf
    for k in range(len(higher)):
        _prefetch_in_column(matrix, higher, k + PREFETCH_DISTANCE, i)
        row[np.uint32(higher[k])] = matrix.values[_column_position(matrix, higher, k, i)]
    return oldest


@inline
def _argmin(row: Floats) -> int:
    minima = load(row, 0, WIDTH)
    for j in range(WIDTH, len(row), WIDTH):
        minima = minimum(load(row, j, WIDTH), minima)
    smallest = lane_min(minima)
    j = 0
    while not bits(load(row, j, WIDTH) == smallest):
        j += WIDTH
    return j + lowest_bit(bits(load(row, j, WIDTH) == smallest))


@inline
def _merge_clusters(
    matrix: CondensedMatrix,
    active: _ActiveClusters,
    cache: _RowCache,
    linkage: int,
    slots: tuple[int, int],
    n_active: int,
) -> None:
    """Merge the cluster a of the first slot into the cluster b > a of the second."""
    slot_a, slot_b = slots
    a, b = cache.clusters[slot_a], cache.clusters[slot_b]
    row_a, row_b = cache.rows[slot_a], cache.rows[slot_b]
    ids, sizes = active.ids[:n_active], active.sizes
    size_a, size_b = sizes[a], sizes[b]
    higher = ids[_count_below(ids, b + 1) :]
    for k in range(min(PREFETCH_DISTANCE, len(higher))):
        _prefetch_in_column(matrix, higher, k, b)

    # Write the new distances to b's cached row, to its row of the matrix, and then down its column.
    a_to_b = row_b[a]
    for j in range(0, len(row_b), WIDTH):
        from_a, from_b = load(row_a, j, WIDTH), load(row_b, j, WIDTH)
        size_c = load(sizes, j, WIDTH)
        merged = lance_williams(linkage, from_a, from_b, a_to_b, size_a, size_b, size_c)
        store(row_b, j, merged)
        if j < b:
            store_masked(matrix.values, matrix.row_starts[b] + j, merged, b - j)
    for k in range(len(higher)):
        _prefetch_in_column(matrix, higher, k + PREFETCH_DISTANCE, b)
        matrix.values[_column_position(matrix, higher, k, b)] = row_b[np.uint32(higher[k])]

    # Remove a from the active clusters and from the cache, and update the other cached rows.
    tail = ids[_count_below(ids, a) :]
    for k in range(len(tail) - 1):
        tail[k] = tail[k + 1]
    sizes[b] += sizes[a]
    active.inactive_mask[a] = np.inf
    cache.clusters[slot_a] = EMPTY_SLOT
    cache.last_used[slot_a] = -1
    for slot in range(N_CACHED_ROWS):
        if cache.clusters[slot] != EMPTY_SLOT:
            cache.rows[slot, a] = np.inf
            cache.rows[slot, b] = row_b[cache.clusters[slot]]


@inline
def _contains(chain: Ints, cluster: int) -> bool:
    """Return whether the cluster is in the chain. With no early exit, the loop is vectorised."""
    found = False
    for k in range(len(chain)):
        found |= chain[k] == cluster
    return found


@kernel
def _nn_chain_steps(
    matrix: CondensedMatrix,
    active: _ActiveClusters,
    cache: _RowCache,
    chain: Ints,
    linkage: int,
    merges: Merges,
    n_merges: int,
    chain_length: int,
    step: int,
) -> tuple[int, int, int]:
    """Continue the nearest-neighbour chain for WORK_PER_CALL, and write its merges to `merges`.

    `chain` is a stack of (n_samples,). It takes and returns the number of merges so far, the
    chain's length, and the number of steps so far.
    """
    n_samples = len(active.ids)
    last_step = step + 1 + WORK_PER_CALL // (16 * n_samples)
    while n_merges < n_samples - 1 and step < last_step:
        step += 1
        n_active = n_samples - n_merges
        if chain_length == 0:
            chain[0] = active.ids[0]
            chain_length = 1
        tip = chain[chain_length - 1]
        previous = chain[max(chain_length - 2, 0)]  # a lone tip is at ∞ from itself
        tip_slot = _cached_slot(matrix, active, cache, tip, n_active, step)
        row = cache.rows[tip_slot]
        nearest = _argmin(row)
        # Only rounding can lead back into the chain, and that must not make a cycle.
        if row[nearest] < row[previous] and not _contains(chain[:chain_length], nearest):
            chain[chain_length] = nearest
            chain_length += 1
            continue

        # The last two are each other's nearest. Rounding must not put a merge below its children.
        height = max(row[previous], active.heights[tip], active.heights[previous])
        merges.pairs[n_merges, 0], merges.pairs[n_merges, 1] = tip, previous
        merges.heights[n_merges] = height
        active.heights[max(tip, previous)] = height
        previous_slot = _cached_slot(matrix, active, cache, previous, n_active, step)
        slots = (tip_slot, previous_slot) if tip < previous else (previous_slot, tip_slot)
        _merge_clusters(matrix, active, cache, linkage, slots, n_active)
        n_merges += 1
        chain_length -= 2
    return n_merges, chain_length, step


def nn_chain_linkage(matrix: CondensedMatrix, linkage: int, verbose: int = 0) -> Merges:
    """Return the merges, lowest first. It overwrites the matrix."""
    n_samples = len(matrix.row_starts)
    row_length = round_up(n_samples, WIDTH)
    active = _ActiveClusters(
        ids=np.arange(n_samples, dtype=np.int32),
        sizes=np.ones(row_length),
        inactive_mask=np.where(np.arange(row_length) < n_samples, 0, np.inf),
        heights=np.full(n_samples, -np.inf),
    )
    cache = _RowCache(
        rows=aligned_empty((N_CACHED_ROWS, row_length), np.float64),
        clusters=np.full(N_CACHED_ROWS, EMPTY_SLOT),
        last_used=np.full(N_CACHED_ROWS, -1),
    )
    chain = np.empty(n_samples, np.int64)
    merges = empty_merges(n_samples - 1)
    n_merges = chain_length = step = 0
    with progress("merges", n_samples - 1, verbose, "merge") as advance:
        while n_merges < n_samples - 1:
            check_interrupt()
            n_before = n_merges
            n_merges, chain_length, step = _nn_chain_steps(
                matrix, active, cache, chain, linkage, merges, n_merges, chain_length, step
            )
            advance(n_merges - n_before)
    return merges.sorted_by_height()
