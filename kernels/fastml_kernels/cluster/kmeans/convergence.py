"""When a run of Lloyd's algorithm stops."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.statistics import ClusterSums
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel

# A variance this many times that of adjacent clusters comes from outliers or distant groups.
# A lower value makes more runs take more iterations.
MAX_VARIANCE_INFLATION = 100

# The record of where a run stands. A *step* is an iteration, or the assignment before the first.
RUN_STATUS = np.dtype(
    [
        ("n_steps", np.int64),
        ("n_changes", np.int64),  # of membership, since the last update of the centres
        ("squared_shift", np.float64),  # of that update, summed over the centres
        ("total_variance", np.float64),
        ("was_stable", np.bool_),  # no membership had changed before that update
        ("is_step_open", np.bool_),  # the step is yet to be counted by `close_step`
        ("has_converged", np.bool_),
        ("is_finished", np.bool_),
    ],
    align=True,
)


class StoppingRule(NamedTuple):
    """The parameters of `KMeans` that end a run."""

    max_iter: int
    tol: float


@inline
def variance_for_tol(
    total_variance: float, within_variance: float, n_clusters: int, n_features: int
) -> float:
    """Return what `tol` is relative to: the total variance, unless outliers have inflated it.

    If k clusters lie side by side in d dimensions, their total variance is about k^(2/d) times
    that within them. One outlier can make it so much larger that every shift would seem small.
    """
    if_adjacent = max(0.0, within_variance) * float(n_clusters) ** (2 / n_features)
    return total_variance if total_variance <= MAX_VARIANCE_INFLATION * if_adjacent else if_adjacent


@inline
def _between_cluster_variance(centres: Floats, sums: ClusterSums, total_weight: float) -> float:
    """Return how much the mean of |x − grand mean|² exceeds that of |x − centre(x)|²."""
    heaviest = 0  # taking its centre as the origin keeps the digits of data far from zero
    for c in range(len(centres)):
        if sums.weights[c] > sums.weights[heaviest]:
            heaviest = c
    variance = 0.0
    for j in range(centres.shape[1]):
        origin, grand_mean = centres[heaviest, j], 0.0
        for c in range(len(centres)):
            grand_mean += sums.weights[c] / total_weight * (centres[c, j] - origin)
            grand_mean += sums.residuals[c, j] / total_weight
        for c in range(len(centres)):
            offset = centres[c, j] - origin - grand_mean
            fraction = sums.weights[c] / total_weight
            variance += offset * (fraction * offset + 2 * sums.residuals[c, j] / total_weight)
    return variance


@kernel
def close_step(status: Any, centres: Floats, sums: ClusterSums, rule: StoppingRule) -> None:
    """Count a step in the `RUN_STATUS` record, and write there whether the run is over.

    It has converged if no label changed, or if Σ |shift|² ≤ tol·`variance_for_tol`. `sums` are
    those of the step's assignment, about `centres`, and must be accurate.
    """
    n_iter = status.n_steps
    status.n_steps += 1
    status.is_step_open = False
    if n_iter == 0:
        return
    n_clusters, n_features = centres.shape
    inertia = total_weight = 0.0
    for c in range(n_clusters):
        inertia += sums.inertias[c]
        total_weight += sums.weights[c]
    within_variance = inertia / total_weight / n_features
    if n_iter == 1:  # the initial centres may be too far away to give it
        between_variance = _between_cluster_variance(centres, sums, total_weight) / n_features
        status.total_variance = within_variance + between_variance
    scale = variance_for_tol(status.total_variance, within_variance, n_clusters, n_features)
    has_converged = status.was_stable or status.squared_shift <= rule.tol * scale
    status.is_finished = has_converged or n_iter == rule.max_iter
    status.has_converged = has_converged or status.n_changes == 0
