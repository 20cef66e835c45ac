"""One thread's buffers for the split search.

The search takes `LANES` features at a time, and each of them has one lane of a SIMD vector.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.tree.criteria import N_BASE_SUMS
from fastml_kernels.tree.sorting import LANES, SortingNetworks, sort_buffer_length, sorting_networks
from fastml_kernels.tree.thread_buffers import empty_per_thread

# The rows of `SplitWorkspace.lane_table`, which has a column for each lane.
FEATURE = 0  # the lane's column of X
SCAN = 1  # the number of its scan
SIGN = 2  # of its monotonic constraint: 1, −1 or 0
MIN_KEY = 3  # the range of its keys. A lane with MIN_KEY == MAX_KEY is not searched.
MAX_KEY = 4
BIN_SHIFT = 5  # a key's bin in the lane's histogram is (key − MIN_KEY) >> BIN_SHIFT
FIRST_BIN = 6  # where that histogram starts among those of all the lanes
N_LANE_FIELDS = 7

# The buffer holds at least MIN_BINS for each lane however many classes there are, and no lane uses
# more than MAX_BINS. More bins cost more to scan, and fewer leave more samples to sort.
MIN_BINS = 32
MAX_BINS = 512


class SplitWorkspace(NamedTuple):
    """The buffers of the split search. A sample is indexed by its position in the node."""

    keys: Ints  # (n_samples, LANES)
    flat_keys: Ints  # the same memory
    lane_table: Ints  # (N_LANE_FIELDS, LANES)
    feature_order: Ints  # (n_features,): the order of the search
    feature_ranks: Ints  # (n_samples,): the ranks of one feature
    feature_keys: Ints  # (n_samples,): its keys, where they differ from its ranks
    entries: Ints  # (n_samples,): (key, position) pairs that are to be sorted
    sort_buffer: Ints
    sums: Floats  # vectors of sums, end to end: the bins of the histograms, or just one
    lane_sums: Floats  # the left child of each lane: sum k of them all starts at k·LANES
    gain_bounds: Floats  # at bin·LANES + lane: a bound on the gain of any threshold inside the bin
    bin_cursors: Ints  # for each bin of one lane: where its next entry goes
    networks: SortingNetworks


def new_split_workspace(
    n_samples: int, n_features: int, max_sums: int, n_threads: int
) -> SplitWorkspace:
    """Return each thread's buffers for nodes of up to `n_samples`, with up to `max_sums` sums."""
    lane_length = max(2 * MAX_BINS * N_BASE_SUMS, MIN_BINS * max_sums)
    keys = empty_per_thread(n_threads, (n_samples, LANES), np.int32)
    lane_table = empty_per_thread(n_threads, (N_LANE_FIELDS, LANES), np.int32)
    lane_table[:] = 0
    feature_order = empty_per_thread(n_threads, (n_features,), int)
    feature_order[:, :n_features] = np.arange(n_features)
    return SplitWorkspace(
        keys=keys,
        flat_keys=keys.reshape(n_threads, -1),
        lane_table=lane_table,
        feature_order=feature_order,
        feature_ranks=empty_per_thread(n_threads, (n_samples,), np.int32),
        feature_keys=empty_per_thread(n_threads, (n_samples,), np.int32),
        entries=empty_per_thread(n_threads, (n_samples,), int),
        sort_buffer=empty_per_thread(n_threads, (sort_buffer_length(n_samples),), int),
        sums=empty_per_thread(n_threads, (LANES * lane_length + 2 * max_sums,), float),
        lane_sums=empty_per_thread(n_threads, (LANES * max_sums,), float),
        gain_bounds=empty_per_thread(n_threads, (LANES * MAX_BINS,), float),
        bin_cursors=empty_per_thread(n_threads, (MAX_BINS,), int),
        networks=sorting_networks(),
    )


@inline
def workspace_for_thread(workspace: SplitWorkspace, thread: int) -> SplitWorkspace:
    """Return one thread's part of `new_split_workspace`."""
    return SplitWorkspace(
        keys=workspace.keys[thread],
        flat_keys=workspace.flat_keys[thread],
        lane_table=workspace.lane_table[thread],
        feature_order=workspace.feature_order[thread],
        feature_ranks=workspace.feature_ranks[thread],
        feature_keys=workspace.feature_keys[thread],
        entries=workspace.entries[thread],
        sort_buffer=workspace.sort_buffer[thread],
        sums=workspace.sums[thread],
        lane_sums=workspace.lane_sums[thread],
        gain_bounds=workspace.gain_bounds[thread],
        bin_cursors=workspace.bin_cursors[thread],
        networks=workspace.networks,
    )


@inline
def lane_feature(lane_table: Ints, lane: int) -> Any:
    """Return a lane's feature as an int64. As an int32 it would compile its callees again."""
    return np.int64(lane_table[FEATURE, lane])


@inline
def key_range(lane_table: Ints, lane: int) -> int:
    """Return the highest key of a lane less its lowest. It is 0 if there is nothing to search."""
    return lane_table[MAX_KEY, lane] - lane_table[MIN_KEY, lane]


@inline
def with_lane(lane_set: int, lane: int) -> int:
    """Return a set of lanes, which has one bit for each, with this lane added."""
    return lane_set | (1 << lane)


@inline
def has_lane(lane_set: int, lane: int) -> bool:
    """Return whether a set of lanes holds this one."""
    return (lane_set >> lane) & 1 == 1
