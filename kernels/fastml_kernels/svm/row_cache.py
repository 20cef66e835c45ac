"""A cache of kernel rows within a memory limit, and the gradient update that reads through it."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import (
    convert,
    fma,
    load,
    load_masked,
    store_masked,
    strip_lanes,
    zeros,
)
from fastml_kernels.svm.gram import NO_SLOT, Gram, RowOutput, task_count, task_span

# The cost of reading one cached value from memory, in multiply-adds of the distance tiles.
CACHE_READ_COST = 12
# Stored rows that are added up in registers at once. More save stores; fewer suit the prefetcher.
ROWS_PER_SUM = 8
NO_ROW = -1


class RowCache(NamedTuple):
    """Cached kernel rows, evicted by the clock algorithm.

    A hand goes round the slots, and evicts a row that neither this lookup nor the last one needed.
    The two counters are arrays of one element, so that compiled code can update them.
    """

    values: Floats  # (n_slots, n_rows)
    slot_of_row: Ints  # or `NO_SLOT`
    row_in_slot: Ints  # or `NO_ROW`
    last_used: Ints  # for each slot, the number of the last lookup that needed it
    n_lookups: Ints
    hand: Ints


class CoefChanges(NamedTuple):
    """Changes of some dual coefficients, and buffers in which `_look_up` sorts them."""

    rows: Ints
    amounts: Floats
    should_cache: Ints  # whether the kernel row is likely to be needed again
    # The same changes with the cache hits first. `sorted_rows` is written only for the misses.
    sorted_rows: Ints
    sorted_amounts: Floats
    sorted_slots: Ints


def new_cache_memory(gram: Gram, n_rows: int, max_bytes: float) -> Floats:
    """Allocate the memory for one problem's caches. The system commits pages only as they fill."""
    if not gram.is_worth_caching:
        return np.empty(0)
    return np.empty(int(min(max_bytes / 8, n_rows**2)))


def new_cache(memory: Floats, n_rows: int, dtype: Any) -> RowCache:
    """Return an empty cache for a square matrix. It invalidates any other cache in this memory."""
    values = memory.view(dtype)
    n_slots = min(n_rows, len(values) // n_rows)
    return RowCache(
        values=values[: n_slots * n_rows].reshape(-1, n_rows),
        slot_of_row=np.full(n_rows, NO_SLOT),
        row_in_slot=np.full(n_slots, NO_ROW),
        last_used=np.full(n_slots, -1),
        n_lookups=np.zeros(1, int),
        hand=np.zeros(1, int),
    )


def new_coef_changes(size: int) -> CoefChanges:
    """Allocate the buffers for up to `size` changes."""
    return CoefChanges(
        rows=np.zeros(size, int),
        amounts=np.empty(size),
        should_cache=np.zeros(size, int),
        sorted_rows=np.zeros(size, int),
        sorted_amounts=np.empty(size),
        sorted_slots=np.zeros(size, int),
    )


@kernel
def _look_up(cache: RowCache, changes: CoefChanges, n_changes: int) -> int:
    """Write the `sorted_` fields of `changes`, and return the number of cache hits.

    Each miss that should be cached is assigned a slot, if one can be freed. The caller fills it.
    """
    now = cache.n_lookups[0] + 1
    n_hits = 0
    for k in range(n_changes):
        slot = cache.slot_of_row[changes.rows[k]]
        if slot != NO_SLOT:
            changes.sorted_slots[n_hits] = slot
            changes.sorted_amounts[n_hits] = changes.amounts[k]
            cache.last_used[slot] = now
            n_hits += 1

    n_slots = len(cache.row_in_slot)
    n_unvisited = n_slots  # the hand goes round at most once
    hand = cache.hand[0]
    n_sorted = n_hits
    for k in range(n_changes):
        row = changes.rows[k]
        if cache.slot_of_row[row] != NO_SLOT:
            continue
        slot = NO_SLOT
        while changes.should_cache[k] and n_unvisited > 0 and slot == NO_SLOT:
            if cache.last_used[hand] < now - 1:
                slot = hand
                if cache.row_in_slot[slot] != NO_ROW:
                    cache.slot_of_row[cache.row_in_slot[slot]] = NO_SLOT
                cache.row_in_slot[slot] = row
                cache.slot_of_row[row] = slot
                cache.last_used[slot] = now
            hand = (hand + 1) % n_slots
            n_unvisited -= 1
        changes.sorted_rows[n_sorted] = row
        changes.sorted_slots[n_sorted] = slot
        changes.sorted_amounts[n_sorted] = changes.amounts[k]
        n_sorted += 1
    cache.n_lookups[0] = now
    cache.hand[0] = hand
    return n_hits


@inline
def _output_for(cache: RowCache, changes: CoefChanges, span: slice, sums: Floats) -> RowOutput:
    return RowOutput(
        weights=changes.sorted_amounts[span],
        sums=sums,
        slots=changes.sorted_slots[span],
        stored=cache.values,
    )


@inline
def add_changed_rows(
    matrix: Any, cache: RowCache, changes: CoefChanges, n_changes: int, sums: Floats
) -> float:
    """Add Σₖ amounts[k]·K[rows[k]] over the first `n_changes` changes to `sums`.

    Rows come from the cache if they are there, and otherwise from `matrix`, which is a `Submatrix`
    or a `CompiledSubmatrix`. Return the cost in multiply-adds.
    """
    n_hits = _look_up(cache, changes, n_changes)
    n_misses = n_changes - n_hits
    cost = float(CACHE_READ_COST * n_hits)
    if n_hits > 0:
        matrix.add_cached_rows(_output_for(cache, changes, slice(0, n_hits), sums))
    if n_misses > 0:
        misses = slice(n_hits, n_changes)
        matrix.compute_rows(changes.sorted_rows[misses], _output_for(cache, changes, misses, sums))
        cost += matrix.costs.per_call + matrix.costs.per_row * n_misses
    return cost * len(sums)


@subroutine
def add_stored_rows(output: RowOutput, columns: tuple[int, int]) -> None:
    """Add Σᵣ weights[r]·stored[slots[r]] to `output.sums`, in the columns [start, stop)."""
    start, stop = columns
    stored = output.stored
    sums = output.sums
    n_rows = len(output.slots)
    width = strip_lanes(stored)
    for first in range(0, n_rows, ROWS_PER_SUM):
        for j in range(start, stop, width):
            n_left = stop - j
            total = zeros(stored, width)
            for r in range(first, min(first + ROWS_PER_SUM, n_rows)):
                row = load_masked(stored, (output.slots[r], j), width, n_left)
                total = fma(row, convert(load(output.weights, r, 1), stored), total)
            store_masked(
                sums, j, load_masked(sums, j, width, n_left) + convert(total, sums), n_left
            )


@inline
def _add_stored_task(task: int, thread: int, n_tasks: int, output: RowOutput) -> None:
    add_stored_rows(output, task_span((0, len(output.sums)), task, n_tasks))


@kernel
def add_stored_rows_in_parallel(team: Team, output: RowOutput) -> None:
    """Run `add_stored_rows` on all the columns, which the threads share."""
    n_tasks = min(team.n_threads, task_count(team, (0, len(output.sums))))  # long runs read faster
    parallel_for(team, n_tasks, _add_stored_task, (n_tasks, output))
