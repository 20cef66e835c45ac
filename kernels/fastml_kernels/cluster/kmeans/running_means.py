"""The steps of mini-batch k-means as kernels. `minibatch.py` gives the method."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import (
    BATCH_SIZE,
    AssignmentWorkspace,
    PackedCentres,
    assign_to_nearest_centre,
    repack_centres,
)
from fastml_kernels.cluster.kmeans.convergence import variance_for_tol
from fastml_kernels.cluster.kmeans.statistics import (
    ClusterSums,
    Members,
    add_members,
    cluster_sums_in,
    squared_residual,
)
from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel

# Rarely used centres are reassigned once in this many samples for each cluster. A lower value
# revives them sooner, but judges them on fewer samples.
REASSIGNMENT_INTERVAL = 10

# The record of where a run stands.
MINI_BATCH_STATUS = np.dtype(
    [
        ("n_since_reassignment", np.int64),  # in samples
        ("inertia", np.float64),  # of the last batch, before the update, for a total weight of 1
        ("squared_shift", np.float64),  # of that update, summed over the centres
        ("n_steps", np.int64),
        ("average", np.float64),  # of the inertias, exponentially weighted
        ("best_average", np.float64),
        ("best_step", np.int64),
        ("has_converged", np.bool_),
    ],
    align=True,
)


class RunningMeans(NamedTuple):
    """The model that the steps update."""

    centres: Floats  # float64, so that small shifts add up far from the origin
    counts: Floats  # the weight that each centre has seen
    reassignment_ratio: float
    to_move: Ints  # (n_clusters,): a step lists here the centres to reassign
    is_listed: Ints  # (n_clusters,), boolean: a workspace


class MiniBatchRule(NamedTuple):
    """When a run stops."""

    tol: float
    total_variance: float
    patience: float  # the steps without a better average; infinite for no limit
    smoothing: float  # the weight of a new inertia in the average


@inline
def _lowest_unlisted(means: RunningMeans) -> int:
    """Return the first centre of the lowest count that is not listed."""
    lowest = -1
    for c in range(len(means.counts)):
        if not means.is_listed[c] and (lowest < 0 or means.counts[c] < means.counts[lowest]):
            lowest = c
    return lowest


@inline
def _list_rare_centres(means: RunningMeans, max_count: int, inertia: float) -> int:
    """List at most `max_count` centres of the lowest counts to be moved, and return their number.

    A centre stays if removing it would add more than the inertia of an average cluster, which
    bounds what it could gain elsewhere. Such a centre serves a small, distant group.
    """
    centres, counts, n_clusters = means.centres, means.counts, len(means.counts)
    largest = total = 0.0
    for c in range(n_clusters):
        largest, total = max(largest, counts[c]), total + counts[c]
        means.is_listed[c] = False
    n_rare = 0
    while n_rare < min(max_count, n_clusters - 1):
        rare = _lowest_unlisted(means)
        if not counts[rare] < means.reassignment_ratio * largest:
            break
        means.to_move[n_rare], means.is_listed[rare] = rare, True
        n_rare += 1
    n_moved, lowest_count = 0, counts[_lowest_unlisted(means)]
    for rare in means.to_move[:n_rare]:
        is_spare = False
        for c in range(n_clusters):
            if not (is_spare or means.is_listed[c]):
                removal_cost = counts[rare] / total * squared_residual(centres, rare, centres, c)
                is_spare = removal_cost <= inertia / n_clusters
        if is_spare:
            means.to_move[n_moved] = rare
            n_moved += 1
        else:
            lowest_count = min(lowest_count, counts[rare])
    for moved in means.to_move[:n_moved]:
        counts[moved] = lowest_count
    return n_moved


@kernel
def update_running_means(
    means: RunningMeans, status: Any, sums: ClusterSums, n_samples: int, n_weighted: int
) -> int:
    """n_c ← n_c + Σ w and c ← c + Σ w·(x − c) / n_c, from the sums of a batch of `n_samples`.

    It returns how many centres of `means.to_move` the caller must move to random samples. They are
    at most half of the `n_weighted` samples that have any weight.
    """
    centres, counts = means.centres, means.counts
    inertia = weight = squared_shift = 0.0
    has_unused = False
    for c in range(len(centres)):
        has_unused |= counts[c] == 0
        counts[c] += sums.weights[c]
        inertia += sums.inertias[c]
        weight += sums.weights[c]
        if counts[c] > 0:
            for j in range(centres.shape[1]):
                shift = sums.residuals[c, j] / counts[c]
                centres[c, j] += shift
                squared_shift += shift * shift
    status.inertia, status.squared_shift = inertia / weight, squared_shift
    status.n_since_reassignment += n_samples
    if status.n_since_reassignment < REASSIGNMENT_INTERVAL * len(counts) and not has_unused:
        return 0
    status.n_since_reassignment = 0
    return _list_rare_centres(means, n_weighted // 2, inertia / weight)


@inline
def move_centre(centre: Floats, sample: Floats, status: Any) -> None:
    """Put a centre on a sample, and count that among the step's shifts."""
    for j in range(len(centre)):
        status.squared_shift += (sample[j] - centre[j]) * (sample[j] - centre[j])
        centre[j] = sample[j]


@inline
def count_step(status: Any, rule: MiniBatchRule, n_clusters: int, n_features: int) -> None:
    """Count a step, and note whether the centres or the smoothed inertia have stopped changing."""
    status.n_steps += 1
    n_steps, inertia = status.n_steps, status.inertia
    # The first batch measures only the initial centres, so the second replaces it.
    status.average += (inertia - status.average) * (rule.smoothing if n_steps > 2 else 1.0)
    if n_steps == 1:
        return
    if n_steps == 2 or status.average < status.best_average:
        status.best_average, status.best_step = status.average, n_steps
    scale = variance_for_tol(rule.total_variance, inertia / n_features, n_clusters, n_features)
    has_small_shift = rule.tol > 0 and status.squared_shift <= rule.tol * scale
    status.has_converged = has_small_shift or n_steps - status.best_step >= rule.patience


@inline
def _sum_batch_chunk(
    start: int,
    stop: int,
    thread: int,
    totals: Floats,
    X: Floats,
    batch: Ints,
    centres: PackedCentres,
    uses_filter: bool,
    workspace: AssignmentWorkspace,
) -> None:
    n_clusters, n_features = centres.centres.shape
    for first in range(start, stop, BATCH_SIZE):
        indices = batch[first : min(first + BATCH_SIZE, stop)]
        nearest = assign_to_nearest_centre(X, indices, centres, uses_filter, workspace, thread)
        members = Members(indices, nearest.labels, workspace.change_weights[thread])
        add_members(X, members, centres.centres, cluster_sums_in(totals, n_clusters, n_features))


@kernel
def mini_batch_steps(
    chunks: Chunks,
    X: Floats,
    batches: Ints,
    means: RunningMeans,
    status: Any,
    rule: MiniBatchRule,
    centres: PackedCentres,
    workspace: AssignmentWorkspace,
) -> None:
    """Take a step for each of the random batches of dense samples, until the run converges.

    `batches` is (n_steps, batch_size) indices of X, and `chunks` cuts one batch. `centres` packs
    `means.centres` itself, and `workspace.change_weights` holds ones.
    """
    n_clusters, n_features = means.centres.shape
    sums = cluster_sums_in(chunks.total, n_clusters, n_features)
    for step in range(len(batches)):
        batch, uses_filter = batches[step], repack_centres(centres)
        for i in range(len(chunks.total)):
            chunks.total[i] = 0
        sum_over_chunks(chunks, _sum_batch_chunk, (X, batch, centres, uses_filter, workspace))
        for i in range(update_running_means(means, status, sums, len(batch), len(batch))):
            move_centre(means.centres[means.to_move[i]], X[batch[i]], status)
        count_step(status, rule, n_clusters, n_features)
        if status.has_converged:
            return
