"""The intra- and inter-cluster distances of the silhouette and Dunn index, in linear memory.

The samples are sorted by cluster, and the distance matrix is computed one block at a time. Each
sample sees the others in sorted order, so it needs a partial sum for only one cluster.

A compiled metric is symmetric, so block (I, J) serves the samples of both I and J. The blocks of
one anti-diagonal, I + J, have no sample in common, so threads process them together.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.dot_products import MIN_PRODUCT_FEATURES, fill_by_products
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.space import Space
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    full_like,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    load_masked,
    maximum,
    minimum,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import parallel_map, spans

# The side of a block. It is no power of two, so that a column spreads over the cache's sets.
BLOCK_SIDE = 736
# The rows of `_accumulate_columns`'s workspace.
SUM, MIN, MAX = range(3)


class Separation(NamedTuple):
    """Four distances for each sample."""

    intra_mean: Floats  # the silhouette's a: to the rest of its cluster, or zero if it is alone
    intra_max: Floats
    inter_mean: Floats  # the silhouette's b: the smallest mean distance to another cluster
    inter_min: Floats


class _SortedClusters(NamedTuple):
    """The samples in sorted order. Cluster c is `bounds[c]:bounds[c + 1]`."""

    labels: Ints
    bounds: Ints
    partial_sums: Floats  # of each sample's distances to the cluster that it has seen in part
    result: Separation


@inline
def _add_distances(
    clusters: _SortedClusters, i: int, c: int, end: int, total: float, low: float, high: float
) -> None:
    """Record the sum, minimum and maximum of sample i's distances to cluster c, before `end`."""
    result = clusters.result
    is_own = c == clusters.labels[i]
    total += clusters.partial_sums[i]
    if is_own:
        result.intra_max[i] = max(result.intra_max[i], high)
    else:
        result.inter_min[i] = min(result.inter_min[i], low)
    if clusters.bounds[c + 1] > end:  # the cluster goes on in the next block
        clusters.partial_sums[i] = total
        return
    clusters.partial_sums[i] = 0
    size = clusters.bounds[c + 1] - clusters.bounds[c]
    if is_own:
        result.intra_mean[i] = total / max(size - 1, 1)
    else:
        result.inter_mean[i] = min(result.inter_mean[i], total / size)


@kernel
def _accumulate_rows(block: Floats, top: int, left: int, clusters: _SortedClusters) -> None:
    """Reduce each row of a block to a sum, minimum and maximum for each cluster, and record them.

    block[i, j] is the distance between the sorted samples top + i and left + j.
    """
    n_lanes, end, bounds = lanes(block), left + block.shape[1], clusters.bounds
    for i in range(len(block)):
        for c in range(clusters.labels[left], clusters.labels[end - 1] + 1):
            distances = block[i][max(bounds[c] - left, 0) : bounds[c + 1] - left]
            n_in_tail = len(distances) % n_lanes
            tail_start = len(distances) - n_in_tail
            total = high = load_masked(distances, tail_start, n_lanes, n_in_tail)
            low = where(lane_numbers(total) < n_in_tail, total, np.inf)
            for j in range(0, tail_start, n_lanes):
                d = load(distances, j, n_lanes)
                total, low, high = total + d, minimum(d, low), maximum(d, high)
            _add_distances(
                clusters, top + i, c, end, lane_sum(total), lane_min(low), lane_max(high)
            )


@kernel
def _accumulate_columns(
    block: Floats, top: int, left: int, clusters: _SortedClusters, workspace: Floats
) -> None:
    """Do as `_accumulate_rows` for each column. `workspace` is (3, n_columns in whole strips)."""
    n_lanes, end, bounds = strip_lanes(block), top + len(block), clusters.bounds
    n_columns = block.shape[1]
    for c in range(clusters.labels[top], clusters.labels[end - 1] + 1):
        distances = block[max(bounds[c] - top, 0) : bounds[c + 1] - top]
        for j in range(0, n_columns, n_lanes):
            total = high = zeros(block, n_lanes)
            low = full_like(total, np.inf)
            for i in range(len(distances)):
                if j + n_lanes <= n_columns:
                    d = load(distances, (i, j), n_lanes)
                else:
                    d = load_masked(distances, (i, j), n_lanes, n_columns - j)
                total, low, high = total + d, minimum(d, low), maximum(d, high)
            store(workspace, (SUM, j), total)
            store(workspace, (MIN, j), low)
            store(workspace, (MAX, j), high)
        for j in range(n_columns):
            _add_distances(
                clusters, left + j, c, end, workspace[SUM, j], workspace[MIN, j], workspace[MAX, j]
            )


def _accumulate_upper_triangle(space: Space, order: Ints, clusters: _SortedClusters) -> None:
    """Compute the blocks on and above the diagonal, one anti-diagonal at a time."""
    ranges, scratch, X = spans(len(order), BLOCK_SIDE), Scratch(), space.X
    is_euclidean = isinstance(space.metric, Euclidean) and space.metric.power == 2
    uses_dot_products = is_euclidean and X.shape[1] >= MIN_PRODUCT_FEATURES

    def accumulate_block(pair: tuple[slice, slice]) -> None:
        row_range, column_range = pair
        rows, columns = order[row_range], order[column_range]
        block = scratch("distances", len(rows), len(columns))
        if uses_dot_products:
            fill_by_products(X.take(rows, axis=0), X.take(columns, axis=0), block)
        else:
            space.write(rows, columns, block)
        top, left = row_range.start, column_range.start
        _accumulate_rows(block, top, left, clusters)
        if top != left:
            _accumulate_columns(block, top, left, clusters, scratch("reductions", 3, BLOCK_SIDE))

    for diagonal in range(2 * len(ranges) - 1):
        block_rows = range(max(0, diagonal - len(ranges) + 1), diagonal // 2 + 1)
        pairs = [(ranges[i], ranges[diagonal - i]) for i in block_rows]
        parallel_map(accumulate_block, pairs, space.threads(len(order) ** 2))


def separation(space: Space, labels: Ints) -> Separation:
    """Return the distances of samples whose clusters are numbered from zero, with none empty."""
    n_samples = len(labels)
    order = np.argsort(labels, kind="stable")
    result = Separation(
        intra_mean=np.zeros(n_samples),
        intra_max=np.zeros(n_samples),
        inter_mean=np.full(n_samples, np.inf),
        inter_min=np.full(n_samples, np.inf),
    )
    clusters = _SortedClusters(
        labels=labels[order].astype(np.int64),
        bounds=np.r_[0, np.bincount(labels).cumsum()],
        partial_sums=np.zeros(n_samples),
        result=result,
    )

    def accumulate_chunk(rows: Ints) -> None:
        _accumulate_rows(space.between(order[rows], order), int(rows[0]), 0, clusters)

    if space.metric:
        _accumulate_upper_triangle(space, order, clusters)
    else:
        row_chunks = space.row_chunks(np.arange(n_samples))
        parallel_map(accumulate_chunk, row_chunks, space.threads(n_samples**2))
    for distances in result:
        distances[order] = distances.copy()
    return result
