"""Copying a node's samples of up to `LANES` features from a dense matrix, one feature to a lane."""

from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd import (
    bits,
    first_lane,
    full_like,
    lane_max,
    lane_min,
    lane_numbers,
    lanes,
    load,
    maximum,
    minimum,
    prefetch,
    store,
    take,
)
from fastml_kernels.tree.sorting import LANES

HALF_LANES = LANES // 2
# How many samples ahead rows are prefetched: enough to hide a read from memory.
PREFETCH_DISTANCE = 16
# A matrix of up to this many items stays in cache, so prefetching would only add instructions.
MAX_CACHED_SIZE = 2**18
# The rows of the table of ranges.
LOWEST, HIGHEST = 0, 1


@inline
def _gather(matrix: Any, samples: Ints, features: Any, out: Any, ranges: Any, bound: Any) -> None:
    """Do the work of `gather_lanes` for a vector of features of any width."""
    width = lanes(features)
    first = first_lane(features)
    are_adjacent = bits(features - lane_numbers(features) != first) == 0
    min_feature = lane_min(features)
    max_feature = lane_max(features)
    middle_feature = (min_feature + max_feature) >> 1
    n_prefetched = len(samples) - PREFETCH_DISTANCE if matrix.size > MAX_CACHED_SIZE else 0
    lowest = full_like(load(ranges, (LOWEST, 0), width), bound)
    highest = -lowest
    for i in range(len(samples)):
        if i < n_prefetched:
            upcoming = samples[np.uint64(i + PREFETCH_DISTANCE)]
            prefetch(matrix, (upcoming, min_feature))
            prefetch(matrix, (upcoming, middle_feature))
            prefetch(matrix, (upcoming, max_feature))
        if are_adjacent:
            items = load(matrix, (samples[i], first), width)
        else:
            items = take(matrix[samples[i]], features)
        store(out, (i, 0), items)
        lowest = minimum(items, lowest)  # in this order, NaN is skipped
        highest = maximum(items, highest)
    store(ranges, (LOWEST, 0), lowest)
    store(ranges, (HIGHEST, 0), highest)


@inline
def gather_lanes(
    matrix: Any, samples: Ints, features: Ints, n_lanes: int, out: Any, ranges: Any, bound: Any
) -> None:
    """Write out[i, lane] = matrix[samples[i], features[lane]] for the first `n_lanes` lanes.

    Each lane's range, which leaves out NaN, goes to `ranges[LOWEST]` and `ranges[HIGHEST]`. No item
    is above `bound` or below −`bound`. The idle lanes of the three arrays may be overwritten.
    """
    for lane in range(n_lanes, LANES):  # idle lanes must still read a valid feature
        features[lane] = features[n_lanes - 1]
    if n_lanes <= HALF_LANES:
        _gather(matrix, samples, load(features, 0, HALF_LANES), out, ranges, bound)
    else:
        _gather(matrix, samples, load(features, 0, LANES), out, ranges, bound)
