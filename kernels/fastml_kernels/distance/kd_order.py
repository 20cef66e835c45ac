"""The median splits of a KD-tree, which sort the points into the order of its leaves.

The tree is implicit. A node is an aligned range of points whose length is a power of two, shorter
only at the end of the data, and its children are its halves. A split moves the points with the
lower values of the node's widest feature to the first half. It is stable, so equal points stay in
their order.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import lane_min, lanes, load, minimum
from fastml_kernels.runtime.threads import parallel_map, spans

# One call splits a subtree of up to this many values down to its leaves. It should fit in the
# second-level cache.
SUBTREE_VALUES = 2**15


class _SplitWorkspace(NamedTuple):
    features: Floats  # (n_features, n_samples): X transposed, in the order reached so far
    indices: Floats  # the points' indices, as floats so that they move like any feature
    buffer: Floats
    destinations: Ints  # where the current split sends each point of its node


@inline
def _peak_to_peak(values: Floats) -> float:
    """Return the largest value minus the smallest. There must be at least a vector of them."""
    width = lanes(values)
    low = load(values, len(values) - width, width)
    negated_high = -low
    for i in range(0, len(values) - width, width):
        low = minimum(low, load(values, i, width))
        negated_high = minimum(negated_high, -load(values, i, width))
    return -lane_min(negated_high) - lane_min(low)


@inline
def _partition(values: Floats, low: int, high: int, pivot: float) -> int:
    """Move the `values[low:high]` that are below the pivot to the front, and return their end.

    This is Lomuto's partition. It always swaps, and adds the comparison to `end`, because a branch
    on it would be mispredicted half the time.
    """
    end = np.uint64(low)
    for i in range(np.uint64(low), np.uint64(high)):
        value = values[i]
        values[i], values[end] = values[end], value
        end += np.uint64(value < pivot)
    return np.int64(end)  # type: ignore[return-value]


@inline
def _quickselect(values: Floats, rank: int) -> tuple[float, int]:
    """Return the value of this rank, and how many values are below it. It reorders the values."""
    low, high = 0, len(values)
    state = 1  # of a 31-bit linear congruential generator
    while True:
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        # The pivot is the median of three evenly spaced values, from a random offset.
        third = (high - low) // 3
        first = low + (state * (high - low - 2 * third) >> 31)
        a, b, c = values[first], values[first + third], values[first + 2 * third]
        pivot = max(min(a, b), min(max(a, b), c))
        below_end = _partition(values, low, high, pivot)
        if rank < below_end:
            high = below_end
        elif below_end > low:
            low = below_end
        else:  # the pivot is the smallest value that is left, so set its equals aside
            equal_end = _partition(values, low, high, np.nextafter(pivot, np.inf))
            if rank < equal_end:
                return pivot, low
            low = equal_end


@inline
def _find_destinations(keys: Floats, n_left: int, buffer: Floats, destinations: Ints) -> None:
    """Write the stable permutation that moves the `n_left` lowest keys to the front.

    A key's side cannot be predicted, so the loop does arithmetic on comparisons and never branches.
    """
    for i in range(len(keys)):
        buffer[i] = keys[i]
    median, n_below = _quickselect(buffer, n_left)
    next_left = 0
    n_ties_wanted = n_left - n_below  # keys equal to the median that must still go left
    for i in range(len(keys)):
        is_tie = keys[i] == median
        goes_left = (keys[i] < median) | (is_tie & (n_ties_wanted > 0))
        next_right = n_left + i - next_left
        destinations[i] = next_right + (next_left - next_right) * goes_left
        next_left += goes_left
        n_ties_wanted -= is_tie


@inline
def _permute(values: Floats, destinations: Ints, buffer: Floats) -> None:
    for i in range(len(values)):
        buffer[destinations[i]] = values[i]
    for i in range(len(values)):
        values[i] = buffer[i]


@inline
def _split_node(workspace: _SplitWorkspace, start: int, stop: int, n_left: int) -> None:
    """Split the points `start:stop` on their widest feature, with `n_left` in the first child."""
    features = workspace.features
    buffer = workspace.buffer[start:stop]
    destinations = workspace.destinations[start:stop]
    widest, max_width = 0, -1.0
    for j in range(len(features)):
        width = _peak_to_peak(features[j][start:stop])
        if width > max_width:
            widest, max_width = j, width
    _find_destinations(features[widest][start:stop], n_left, buffer, destinations)
    for j in range(len(features)):
        _permute(features[j][start:stop], destinations, buffer)
    _permute(workspace.indices[start:stop], destinations, buffer)


@kernel
def _split_levels(
    workspace: _SplitWorkspace, start: int, stop: int, node_size: int, final_size: int
) -> None:
    """Make median splits of the nodes in `start:stop`, from `node_size` points to `final_size`.

    It permutes `workspace.features` and `workspace.indices` in place.
    """
    while node_size > final_size:
        for first in range(start, stop - node_size // 2, node_size):
            _split_node(workspace, first, min(first + node_size, stop), node_size // 2)
        node_size //= 2


def kd_order(X: Floats, leaf_size: int, n_threads: int) -> tuple[Ints, Floats]:
    """Return the order of the points in the leaves, and `X[order].T` in float64."""
    n_samples, n_features = X.shape
    workspace = _SplitWorkspace(
        features=np.array(X.T, np.float64, order="C"),
        indices=np.arange(float(n_samples)),
        buffer=np.empty(n_samples),
        destinations=np.empty(n_samples, np.uint64),
    )
    node_size = 1 << (n_samples - 1).bit_length()
    while node_size > leaf_size:
        final_size = node_size // 2 if node_size * n_features > SUBTREE_VALUES else leaf_size
        calls = [
            (node.start, node.stop, node_size, final_size) for node in spans(n_samples, node_size)
        ]
        parallel_map(lambda arguments: _split_levels(workspace, *arguments), calls, n_threads)
        node_size = final_size
    return workspace.indices.astype(np.int64), workspace.features
