"""The passes of k-means++ over the samples: D² sampling, and the gains of a pool of candidates.

`greedy.py` gives the terms. Each chunk of samples is cut into *batches*. For each batch and each
candidate, a list holds the samples whose D² the candidate could lower, with lower bounds of their
squared distances to it. The bounds are float32, and multiplied by the lists' `scale`².
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.statistics import PREFETCH_DISTANCE
from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.distance.bit_masks import first_bits, without_lowest_bit
from fastml_kernels.distance.float32_filter import FLOAT32_ROUND_UP
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.atomics import atomic_add
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import parallel_for
from fastml_kernels.runtime.simd import (
    bits,
    count_bits,
    fma,
    lane_sum,
    load,
    load_masked,
    lowest_bit,
    strip_lanes,
    zeros,
)

# Longer batches make longer lists, and shorter ones keep their matrix of bounds in cache.
BATCH_SIZE = 512
# A row of that matrix is padded by a cache line, so that a column spreads over the cache's sets.
BOUNDS_ROW_LENGTH = BATCH_SIZE + 16
# The samples in one bit mask, which is made from two vectors.
MASK_WIDTH, VECTOR_WIDTH = 64, 32


class Potential(NamedTuple):
    """The terms w·D² of the potential, for all the samples."""

    sample_weight: Floats
    min_squares: Floats  # D²
    new_min_squares: Floats  # those of the last exact gain: a batch's list, from its first sample
    chunk_rows: int


class CandidateLists(NamedTuple):
    """The list of a batch and a candidate is `starts[batch, candidate : candidate + 2]`."""

    starts: Ints
    offsets: Ints  # uint16: of the samples, within their batch
    lower_bounds: Floats
    n_entries: Ints  # a counter, which goes on when the arrays are full
    n_candidates: int
    scale: float


class ListingWorkspace(NamedTuple):
    """The buffers for a batch. The first axis of each is the thread."""

    bounds: Floats  # (n_threads, n_candidates, BOUNDS_ROW_LENGTH), float32
    thresholds: Floats  # (n_threads, BATCH_SIZE), float32
    masks: Ints  # (n_threads, n_candidates, BATCH_SIZE / MASK_WIDTH)


def batch_starts(n_samples: int, chunk_rows: int) -> Ints:
    """Return the first sample of each batch, and then `n_samples`."""
    starts = np.arange(0, n_samples, chunk_rows)[:, None] + np.arange(0, chunk_rows, BATCH_SIZE)
    return np.append(starts[starts < n_samples], n_samples)


@inline
def _batch_at(potential: Potential, first: int) -> int:
    """Return the number of the batch that begins at this sample."""
    batches_per_chunk = -(-potential.chunk_rows // BATCH_SIZE)
    chunk, offset = divmod(first, potential.chunk_rows)
    return chunk * batches_per_chunk + offset // BATCH_SIZE


@inline
def _count_chunks(chunks: Chunks) -> int:
    """Return the tasks of a pass with no sums, which compiles sooner than `sum_over_chunks`."""
    return -(-chunks.n_rows // chunks.chunk_rows)


@inline
def _chunk_bounds(chunks: Chunks, chunk: int) -> tuple[int, int]:
    start = chunk * chunks.chunk_rows
    return start, min(start + chunks.chunk_rows, chunks.n_rows)


@inline
def _sum_batches(
    chunk: int, thread: int, chunks: Chunks, potential: Potential, totals: Floats
) -> None:
    start, stop = _chunk_bounds(chunks, chunk)
    width = strip_lanes(totals)
    for first in range(start, stop, BATCH_SIZE):
        end = min(first + BATCH_SIZE, stop)
        total = zeros(totals, width)
        for i in range(first, end, width):
            weights = load_masked(potential.sample_weight, i, width, end - i)
            total = fma(weights, load_masked(potential.min_squares, i, width, end - i), total)
        totals[_batch_at(potential, first)] = lane_sum(total)


@kernel
def d2_sampling(
    chunks: Chunks,
    potential: Potential,
    starts: Ints,
    uniforms: Floats,
    cumulative: Floats,
    out: Ints,
) -> float:
    """Draw samples with probability ∝ w·D², one for each uniform number, and return Σ w·D².

    It inverts the cumulative distribution: first over the batches, which begin at `starts`, and
    then within one. `cumulative` is a workspace, (n_batches,). It writes the indices to `out`,
    unless the potential is zero or has overflowed.
    """
    parallel_for(chunks.team, _count_chunks(chunks), _sum_batches, (chunks, potential, cumulative))
    last_batch = 0  # rounding may carry a target beyond the end
    for batch in range(1, len(cumulative)):
        cumulative[batch] += cumulative[batch - 1]
        if cumulative[batch] > cumulative[batch - 1]:
            last_batch = batch
    if not 0 < cumulative[-1] < np.inf:
        return cumulative[-1]
    for draw in range(len(uniforms)):
        target = uniforms[draw] * cumulative[-1]
        batch, high = 0, last_batch
        while batch < high:
            middle = (batch + high) // 2
            if cumulative[middle] > target:
                high = middle
            else:
                batch = middle + 1
        remaining = target - cumulative[batch - 1] if batch > 0 else target
        for i in range(starts[batch], starts[batch + 1]):
            term = potential.sample_weight[i] * potential.min_squares[i]
            if term > 0:
                out[draw] = i
                remaining -= term
                if remaining < 0:
                    break
    return cumulative[-1]


@inline
def _measure_chunk(chunk: int, thread: int, chunks: Chunks, pool: Any, min_squares: Floats) -> None:
    start, stop = _chunk_bounds(chunks, chunk)
    for i in range(start, stop):
        min_squares[i] = pool.squared_distance_to(i, 0)


@kernel
def set_min_squares(chunks: Chunks, block_start: int, pool: Any, potential: Potential) -> None:
    """Set the block's D² to |x − c|², for the pool's first candidate c."""
    arguments = chunks, pool, potential.min_squares[block_start:]
    parallel_for(chunks.team, _count_chunks(chunks), _measure_chunk, arguments)


@inline
def _may_be_within(bounds: Floats, thresholds: Floats, first: int, count: int) -> int:
    """Return the mask of one vector's samples that their bounds do not rule out.

    A bound that has overflowed rules out nothing.
    """
    values = load(bounds, first, VECTOR_WIDTH)
    is_beyond = bits(values > load(thresholds, first, VECTOR_WIDTH)) & bits(values < np.inf)
    return ~is_beyond & first_bits(min(max(count - first, 0), VECTOR_WIDTH))


@inline
def _list_chunk(
    chunk: int,
    thread: int,
    chunks: Chunks,
    block_start: int,
    pool: Any,
    potential: Potential,
    lists: CandidateLists,
    workspace: ListingWorkspace,
    first_thread: int,
) -> None:
    start, stop = _chunk_bounds(chunks, chunk)
    thread += first_thread
    n_candidates, squared_scale = lists.n_candidates, lists.scale * lists.scale
    bounds, masks = workspace.bounds[thread][:n_candidates], workspace.masks[thread]
    thresholds = workspace.thresholds[thread]
    for first in range(start, stop, BATCH_SIZE):
        count = min(BATCH_SIZE, stop - first)
        n_masks = -(-count // MASK_WIDTH)
        pool.write_lower_bounds(first, first + count, thread, lists.scale, bounds)
        min_squares = potential.min_squares[block_start + first :]
        for i in range(count):
            thresholds[i] = min_squares[i] * squared_scale * FLOAT32_ROUND_UP
        n_entries = 0
        for c in range(n_candidates):
            for m in range(n_masks):
                low = _may_be_within(bounds[c], thresholds, m * MASK_WIDTH, count)
                high = _may_be_within(bounds[c], thresholds, m * MASK_WIDTH + VECTOR_WIDTH, count)
                masks[c, m] = low | high << VECTOR_WIDTH
                n_entries += count_bits(masks[c, m])

        position = atomic_add(lists.n_entries, n_entries)
        if position + n_entries > len(lists.offsets):
            continue
        starts = lists.starts[_batch_at(potential, block_start + first)]
        for c in range(n_candidates):
            starts[c] = position
            row = bounds[c]
            for m in range(n_masks):
                mask = masks[c, m]
                while mask:
                    offset = np.uint64(m * MASK_WIDTH + lowest_bit(mask))
                    mask = without_lowest_bit(mask)
                    lists.offsets[np.uint64(position)] = offset
                    lists.lower_bounds[np.uint64(position)] = row[offset]
                    position += 1
        starts[n_candidates] = position


@kernel
def list_samples(
    chunks: Chunks,
    block_start: int,
    pool: Any,
    potential: Potential,
    lists: CandidateLists,
    workspace: ListingWorkspace,
    first_thread: int,
) -> None:
    """Write to `lists`, for each candidate c, the block's samples x that may have |x − c|² < D².

    A batch takes its place in the arrays by an atomic addition. No result depends on that place.
    The threads take the workspaces' rows from `first_thread` on.
    """
    arguments = chunks, block_start, pool, potential, lists, workspace, first_thread
    parallel_for(chunks.team, _count_chunks(chunks), _list_chunk, arguments)


@inline
def _bound_chunk(
    start: int,
    stop: int,
    thread: int,
    gains: Floats,
    potential: Potential,
    lists: CandidateLists,
    candidates: Ints,
) -> None:
    unit = 1 / (lists.scale * lists.scale)
    for first in range(start, stop, BATCH_SIZE):
        starts = lists.starts[_batch_at(potential, first)]
        min_squares, weights = potential.min_squares[first:], potential.sample_weight[first:]
        for t, c in enumerate(candidates):
            gain = 0.0
            for entry in range(np.uint64(starts[c]), np.uint64(starts[c + 1])):
                i, bound = lists.offsets[entry], lists.lower_bounds[entry]
                lower_bound = bound * unit if bound < np.inf else 0.0
                gain += weights[i] * max(min_squares[i] - max(lower_bound, 0.0), 0.0)
            gains[t] += gain


@kernel
def bound_gains(
    chunks: Chunks, potential: Potential, lists: CandidateLists, candidates: Ints
) -> None:
    """Add Σ w·max(0, D² − lower bound), over the lists of `candidates[t]`, to `chunks.total[t]`."""
    sum_over_chunks(chunks, _bound_chunk, (potential, lists, candidates))


@inline
def _gain_chunk(
    start: int,
    stop: int,
    thread: int,
    gains: Floats,
    block_start: int,
    pool: Any,
    potential: Potential,
    lists: CandidateLists,
    candidate: int,
) -> None:
    gain = 0.0
    for first in range(start, stop, BATCH_SIZE):
        batch_start = block_start + first
        starts = lists.starts[_batch_at(potential, batch_start)]
        offsets = lists.offsets[starts[candidate] : starts[candidate + 1]]
        min_squares = potential.min_squares[batch_start:]
        weights = potential.sample_weight[batch_start:]
        new_min_squares = potential.new_min_squares[batch_start:]
        for i in offsets[:PREFETCH_DISTANCE]:
            pool.prefetch_sample(first + i)
        for entry in range(len(offsets)):
            pool.prefetch_sample(first + offsets[min(entry + PREFETCH_DISTANCE, len(offsets) - 1)])
            i = offsets[entry]
            square = min(pool.squared_distance_to(first + i, candidate), min_squares[i])
            new_min_squares[entry] = square
            gain += weights[i] * (min_squares[i] - square)
    gains[0] += gain


@kernel
def exact_gain(
    chunks: Chunks,
    block_start: int,
    pool: Any,
    potential: Potential,
    lists: CandidateLists,
    candidate: int,
) -> None:
    """Add a block's part of the gain Σ w·(D² − min(D², |x − c|²)) to `chunks.total[0]`.

    It writes those minima to `potential.new_min_squares`.
    """
    sum_over_chunks(chunks, _gain_chunk, (block_start, pool, potential, lists, candidate))


@inline
def _lower_chunk(
    chunk: int,
    thread: int,
    chunks: Chunks,
    potential: Potential,
    lists: CandidateLists,
    candidate: int,
) -> None:
    start, stop = _chunk_bounds(chunks, chunk)
    for first in range(start, stop, BATCH_SIZE):
        starts = lists.starts[_batch_at(potential, first)]
        offsets = lists.offsets[starts[candidate] : starts[candidate + 1]]
        min_squares, new = potential.min_squares[first:], potential.new_min_squares[first:]
        for entry in range(len(offsets)):
            min_squares[offsets[entry]] = new[entry]


@kernel
def lower_min_squares(
    chunks: Chunks, potential: Potential, lists: CandidateLists, candidate: int
) -> None:
    """Set D² to min(D², |x − c|²), for the candidate whose exact gain was computed last."""
    arguments = chunks, potential, lists, candidate
    parallel_for(chunks.team, _count_chunks(chunks), _lower_chunk, arguments)
