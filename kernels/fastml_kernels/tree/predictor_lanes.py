"""Moving many paths down trees together, with one path in each lane of a SIMD vector.

A *path* is one sample on its way down one tree. An array `nodes` holds where each path is. The
steps do not wait for each other and take no branch, so many reads of memory are in flight at once.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd import (
    Vector,
    bits,
    convert,
    load,
    lowest_bit,
    maximum,
    prefetch,
    store,
    take,
    where,
)
from fastml_kernels.tree.packing import split_missing_go_to_left
from fastml_kernels.tree.predictor_layout import (
    CATEGORY_BITS,
    FLOATS_PER_SPLIT,
    LEFT_CHILD,
    N_CATEGORY_BITS,
    N_FIELDS,
    PACKED_SPLIT,
    RIGHT_CHILD,
    LinkedTrees,
    category_bit,
    child_of,
)

LANES = 8
# Finished paths are found this many at a time, as the bits of one integer.
MASK_BITS = 64


@inline
def finished_paths(nodes: Ints, first: int, n_paths: int) -> int:
    """Return a bit for each of the `MASK_BITS` paths from `first` on: 1 if it is at a leaf."""
    finished = 0
    for k in range(0, MASK_BITS, LANES):
        finished |= bits(load(nodes, first + k, LANES) < 0) << k
    if n_paths - first < MASK_BITS:
        finished &= (1 << (n_paths - first)) - 1
    return finished


@inline
def missing_or_category_goes_left(x: Vector, packed_split: Vector, category_bits: Vector) -> Any:
    """Return the mask of `child_of`'s left turns, for missing values and codes that have a bit."""
    code = convert(where((x >= 0) & (x < N_CATEGORY_BITS), x, -1), packed_split)
    is_listed = category_bit(where(code < 0, 0, category_bits), maximum(code, 0))
    return split_missing_go_to_left(packed_split) != is_listed


@inline
def packed_splits_at(trees: LinkedTrees, splits: Vector) -> Vector:
    """Return the packed split of each of these splits."""
    return take(trees.fields[PACKED_SPLIT:], splits * N_FIELDS)


@inline
def step_lanes(
    trees: LinkedTrees,
    split: Vector,
    packed_split: Vector,
    values: Floats,
    indices: Vector,
    nodes: Ints,
    first: int,
    spare: Ints,
) -> None:
    """Write the child of each lane's `split` to `nodes[first:]`: `child_of` for `values[indices]`.

    The workspace `spare` is (2·LANES,).
    """
    fields = trees.fields
    start = split * N_FIELDS
    threshold = take(trees.thresholds, split * FLOATS_PER_SPLIT)
    x = convert(take(values, indices), threshold)
    left = take(fields[LEFT_CHILD:], start)
    right = take(fields[RIGHT_CHILD:], start)
    child = where(x > threshold, right, left)
    store(nodes, first, child)

    is_missing_or_categorical = (x != x) | (threshold != threshold)
    if bits(is_missing_or_categorical):
        category_bits = take(fields[CATEGORY_BITS:], start)
        goes_left = missing_or_category_goes_left(x, packed_split, category_bits)
        store(nodes, first, where(is_missing_or_categorical, where(goes_left, left, right), child))
        # A code that has no bit needs a search, for which the vectors are indexed through memory.
        high_codes = bits((x >= N_CATEGORY_BITS) & (threshold != threshold))
        store(spare, 0, split)
        store(spare, LANES, indices)
        while high_codes:
            lane = lowest_bit(high_codes)
            high_codes ^= 1 << lane
            nodes[first + lane] = child_of(trees, spare[lane], values[spare[LANES + lane]])

    for lane in range(LANES):  # the splits that the previous vector will need next round
        upcoming = nodes[np.uint64(max(0, first - LANES) + lane)]
        prefetch(fields, N_FIELDS * upcoming + PACKED_SPLIT)
