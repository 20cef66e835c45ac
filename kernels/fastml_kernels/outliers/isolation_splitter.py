"""The random split of a node of an isolation tree.

The feature is uniform among those that vary in the node, and the threshold is uniform between its
least and greatest value there. Dense and sparse rows give the same split. As in the limit of a
large value, infinity is split from all the finite ones.

A split is made at float32's resolution wherever that is fine enough, with a threshold that no value
crosses when it is rounded. scikit-learn's trees, which round X to float32, can copy such a split
exactly. Values that crowd into a few steps of float32, such as time stamps, are split in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, SparseRows
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.streams import draw, uniform
from fastml_kernels.tree.branch_free import last_at_most

# After so many features that were constant in the node, those that vary are listed.
N_ATTEMPTS = 8
# Where each kind of draw starts in the sequence of a node's seed.
THRESHOLD_DRAW, ATTEMPT_DRAWS, PRIORITY_DRAWS = 1, 2, 2 + N_ATTEMPTS
NO_FEATURE = -1
# Values are *near* if they differ by less than this fraction of their size: 16 steps of float32.
NEAR = 2.0**-19
# Near values are *crowded* if a node has so many, or if one in so many of the tree's rows is near.
CROWD = 16
# Values that differ by less than this fraction of their size, such as 0.3 and 0.1 + 0.2, are taken
# for equal unless their column has no others.
NOISE = 2.0**-40
# The sizes between which float32 has all its digits, with room to spare.
MIN_SIZE, MAX_SIZE = 2.0**-100, 2.0**127
MAX_FINITE = float(np.finfo(np.float64).max)


class IsolationSample(NamedTuple):
    """What one tree is grown on. Its rows are those of `dense`, or of `sparse` if that is empty."""

    dense: Floats
    sparse: SparseRows
    features: Ints  # those that the tree may split on
    probe_rows: Ints  # a few hundred of its rows, by which crowding is judged


class IsolationWorkspace(NamedTuple):
    """The arrays that the search for a split writes."""

    x: Floats  # (n_rows,): the values of one feature in the node
    candidates: Ints  # (len(features),): those that may vary in the node
    last_listed: Ints  # (n_features,): the last node that listed each, or infinite if none may


class RandomSplit(NamedTuple):
    """A row goes left if its value of the feature is at most the threshold."""

    feature: int  # or `NO_FEATURE`
    threshold: float
    has_missing: bool
    needs_float64: bool


@inline
def _value(sample: IsolationSample, i: Any, j: Any) -> float:
    """Return X[i, j]."""
    if len(sample.dense) > 0:
        return sample.dense[np.uint64(i), np.uint64(j)]
    start, end = sample.sparse.starts[i], sample.sparse.starts[i + 1]
    k = last_at_most(sample.sparse.columns, start, end - start, j)
    return sample.sparse.values[k] if k < end and sample.sparse.columns[k] == j else 0.0


@inline
def _needs_float64(sample: IsolationSample, j: int, x: Floats, low: float, high: float) -> bool:
    """Return whether rounding would lose the values x of feature j, which span low < high."""
    size = max(abs(low), abs(high))
    is_in_range = MIN_SIZE < size < MAX_SIZE
    if is_in_range and high - low >= NEAR * size:
        return False
    is_float32 = True
    for value in x:
        is_float32 &= np.float32(value) == value or value != value
    if is_float32 or not is_in_range:
        return not is_float32
    n_near = n_far = 0
    for i in sample.probe_rows:
        distance = abs(_value(sample, i, j) - low)
        n_near += distance < NEAR * size
        n_far += distance >= NEAR * size
    if high - low < NOISE * size and n_far > 0:
        return False
    return len(x) >= CROWD or CROWD * n_near >= len(sample.probe_rows)


@inline
def _between_float32(threshold: float) -> float:
    """Return the greatest float64 that rounds to a float32 of at most the threshold."""
    below: Any = np.float32(threshold)
    if below > threshold:
        below = np.nextafter(below, np.float32(-np.inf))
    middle = (np.float64(below) + np.float64(np.nextafter(below, np.float32(np.inf)))) / 2
    return float(middle if np.float32(middle) == below else np.nextafter(middle, -np.inf))


@inline
def _exceeds_float32(x: Floats) -> bool:
    """Return whether rounding would make a finite value infinite."""
    exceeds = False
    for value in x:
        exceeds |= np.isfinite(value) and np.isinf(np.float32(value))
    return exceeds


@subroutine
def _split_on(sample: IsolationSample, rows: Ints, j: int, seed: Any, x: Floats) -> RandomSplit:
    """Write the rows' values of feature j to x, and return a split of them if they vary."""
    low, high, n_missing = np.inf, -np.inf, 0
    for k in range(len(rows)):
        value = x[k] = _value(sample, rows[k], j)
        low = value if value < low else low
        high = value if value > high else high
        n_missing += value != value
    u = uniform(seed, THRESHOLD_DRAW)
    if low < high and (low == -np.inf or high == np.inf):
        takes_lowest = high < np.inf or (low == -np.inf and u < 0.5)
        threshold = -np.inf if takes_lowest else MAX_FINITE
        return RandomSplit(j, threshold, n_missing > 0, _exceeds_float32(x))
    needs_float64 = low < high and _needs_float64(sample, j, x, low, high)
    if not needs_float64:
        low, high = float(np.float64(np.float32(low))), float(np.float64(np.float32(high)))
    if not low < high:  # only missing values can be split off
        return RandomSplit(
            j if 0 < n_missing < len(rows) else NO_FEATURE, np.inf, n_missing > 0, False
        )
    threshold = low * (1 - u) + high * u
    if not low <= threshold < high:
        threshold = low
    if not needs_float64:
        threshold = _between_float32(threshold)
    return RandomSplit(j, threshold, n_missing > 0, needs_float64)


@inline
def _list_candidates(
    sample: IsolationSample, rows: Ints, node: int, workspace: IsolationWorkspace
) -> int:
    """Write the features that may vary among the rows, in any order, and count them."""
    count = 0
    if len(sample.dense) > 0:
        for j in sample.features:
            for i in rows:
                if sample.dense[i, j] != sample.dense[rows[0], j]:
                    workspace.candidates[count] = j
                    count += 1
                    break
        return count
    for i in rows:
        for j in sample.sparse.columns[sample.sparse.starts[i] : sample.sparse.starts[i + 1]]:
            if workspace.last_listed[j] < node:
                workspace.last_listed[j] = node
                workspace.candidates[count] = j
                count += 1
    return count


@inline
def find_random_split(
    sample: IsolationSample, rows: Ints, node: int, seed: Any, workspace: IsolationWorkspace
) -> RandomSplit:
    """Return the split of a node's rows, and leave their values of its feature in `workspace.x`.

    Features are drawn until one varies. If that takes long, each candidate gets a random priority
    and the first that varies is taken, which is uniform too and does not depend on their order.
    """
    x = workspace.x[: len(rows)]
    for attempt in range(N_ATTEMPTS):
        j = sample.features[int(uniform(seed, ATTEMPT_DRAWS + attempt) * len(sample.features))]
        split = _split_on(sample, rows, j, seed, x)
        if split.feature != NO_FEATURE:
            return split
    candidates = workspace.candidates
    for last in range(_list_candidates(sample, rows, node, workspace) - 1, -1, -1):
        first, first_priority = 0, draw(seed, PRIORITY_DRAWS + candidates[0])
        for k in range(1, last + 1):
            priority = draw(seed, PRIORITY_DRAWS + candidates[k])
            if priority < first_priority:
                first, first_priority = k, priority
        split = _split_on(sample, rows, candidates[first], seed, x)
        if split.feature != NO_FEATURE:
            return split
        candidates[first] = candidates[last]
    return split
