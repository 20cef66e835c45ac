"""Sorting rows into the order of a KD-tree's leaves.

The tree is implicit. A node is an aligned run of rows whose length is a power of two, cut short
only at the end of the data, and its children are its halves. A split moves the lower values of the
node's widest column to the first half. It is stable, so equal rows stay in their order.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import lane_min, lanes, load, minimum
from fastml_kernels.runtime.threads import parallel_map, spans

# Values in a subtree that one call finishes. It should fit the second-level cache.
SUBTREE_VALUES = 2**15


class _Work(NamedTuple):
    columns: Floats  # (n_columns, n_rows)
    rows: Floats  # the row numbers, as floats so that they move like any column
    spare: Floats
    places: Ints


@inline
def _extent(values: Floats) -> float:
    """Return the largest value less the smallest. There is at least a vector of them."""
    width = lanes(values)
    low = load(values, len(values) - width, width)
    negated_high = -low
    for i in range(0, len(values) - width, width):
        low = minimum(low, load(values, i, width))
        negated_high = minimum(negated_high, -load(values, i, width))
    return -lane_min(negated_high) - lane_min(low)


@inline
def _move_to_front(values: Floats, low: int, high: int, pivot: float) -> int:
    """Partition `values[low:high]` without branching; return where those below the pivot end."""
    end = np.uint64(low)
    for i in range(np.uint64(low), np.uint64(high)):
        value = values[i]
        values[i], values[end] = values[end], value
        end += np.uint64(value < pivot)
    return np.int64(end)  # type: ignore[return-value]


@inline
def _select(values: Floats, rank: int) -> tuple[float, int]:
    """Return the value of this rank, and how many are below it. Reorders the values."""
    low, high, draw = 0, len(values), 1
    while True:
        draw = (draw * 1103515245 + 12345) & 0x7FFFFFFF
        third = (high - low) // 3
        first = low + (draw * (high - low - 2 * third) >> 31)
        a, b, c = values[first], values[first + third], values[first + 2 * third]
        pivot = max(min(a, b), min(max(a, b), c))
        below = _move_to_front(values, low, high, pivot)
        if rank < below:
            high = below
        elif below > low:
            low = below
        else:  # the pivot is the least that is left: set its equals aside
            equal = _move_to_front(values, low, high, np.nextafter(pivot, np.inf))
            if rank < equal:
                return pivot, low
            low = equal


@inline
def _move(values: Floats, places: Ints, spare: Floats) -> None:
    for i in range(len(values)):
        spare[places[i]] = values[i]
    for i in range(len(values)):
        values[i] = spare[i]


@inline
def _split(work: _Work, start: int, stop: int, half: int) -> None:
    spare, places = work.spare[start:stop], work.places[start:stop]
    widest, largest = 0, -1.0
    for j in range(len(work.columns)):
        extent = _extent(work.columns[j][start:stop])
        if extent > largest:
            widest, largest = j, extent
    keys = work.columns[widest][start:stop]
    for i in range(len(keys)):
        spare[i] = keys[i]
    median, below = _select(spare, half)
    left, equals_to_go = 0, half - below
    for i in range(len(keys)):
        equal = keys[i] == median
        goes_left = (keys[i] < median) | (equal & (equals_to_go > 0))
        right = half + i - left
        places[i] = right + (left - right) * goes_left
        left, equals_to_go = left + goes_left, equals_to_go - equal
    for j in range(len(work.columns)):
        _move(work.columns[j][start:stop], places, spare)
    _move(work.rows[start:stop], places, spare)


@kernel
def _split_levels(work: _Work, start: int, stop: int, size: int, last_size: int) -> None:
    """Split the nodes of `size` rows in `start:stop`, and so on until they have `last_size`."""
    while size > last_size:
        for node in range(start, stop - size // 2, size):
            _split(work, node, min(node + size, stop), size // 2)
        size //= 2


def kd_order(X: Floats, leaf_size: int, n_threads: int) -> tuple[Ints, Floats]:
    """Return the order of the rows, and their columns in that order: (n_columns, n_rows)."""
    n = len(X)
    columns = np.array(X.T, np.float64, order="C")
    work = _Work(columns, np.arange(float(n)), np.empty(n), np.empty(n, np.uint64))
    size = 1 << (n - 1).bit_length()
    while size > leaf_size:
        last = size // 2 if size * X.shape[1] > SUBTREE_VALUES else leaf_size
        nodes = [(cut.start, cut.stop, size, last) for cut in spans(n, size)]
        parallel_map(lambda node: _split_levels(work, *node), nodes, n_threads)
        size = last
    return work.rows.astype(np.int64), columns
