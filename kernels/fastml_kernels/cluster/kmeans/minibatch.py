"""Mini-batch k-means (Sculley, 2010): a centre is the running mean of the samples assigned to it.

For a batch, with counts n_c of the weight that each centre has seen so far,

    n_c ← n_c + Σ w        c ← c + Σ w·(x − c) / n_c,    over the batch's samples nearest to c
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.centres import (
    assign_and_sum,
    centres_for,
    check_inertia,
)
from fastml_kernels.cluster.kmeans.lloyd import mean_variance, variance_for_tol
from fastml_kernels.cluster.kmeans.sampling import Sampler
from fastml_kernels.data.rows import ArrayRows, RowSource, all_weights
from fastml_kernels.runtime.arrays import Floats, dense, frozen
from fastml_kernels.runtime.progress import Advance, silent

# Rarely used centres are reassigned once in this many samples for each cluster. A lower value
# revives them sooner, but judges them on fewer samples.
REASSIGNMENT_INTERVAL = 10


class MiniBatchState(NamedTuple):
    """The model between two steps."""

    centres: Floats  # float64, so that small shifts add up far from the origin
    counts: Floats  # the weight that each centre has seen
    n_since_reassignment: int = 0  # in samples


class MiniBatchSettings(NamedTuple):
    """The settings of a run, with the meanings that they have in `MiniBatchKMeans`."""

    batch_size: int
    max_steps: int
    tol: float
    max_no_improvement: int | None
    reassignment_ratio: float


class MiniBatchResult(NamedTuple):
    """The result of a run."""

    state: MiniBatchState
    mean_inertia: float  # estimated from the last batches, for a total weight of 1
    n_steps: int
    converged: bool


def _reassign_rare_centres(
    batch: RowSource, state: MiniBatchState, ratio: float, inertia: float, rng: np.random.Generator
) -> None:
    """Move the centres with the lowest counts to random samples: at most half of the batch.

    A centre stays if removing it would add more than the inertia of an average cluster, which
    bounds what it could gain elsewhere. Such a centre serves a small, distant group.
    """
    centres, counts = state.centres, state.counts
    eligible = np.flatnonzero(all_weights(batch))
    rare = counts.argsort(kind="stable")[: min(len(eligible) // 2, len(counts) - 1)]
    rare = rare[counts[rare] < ratio * counts.max()]
    if len(rare):
        others = centres_for(ArrayRows(centres), np.delete(centres, rare, axis=0))
        labels = others.nearest_labels(ArrayRows(centres[rare], n_jobs=1))
        removal_costs = (
            counts[rare] / counts.sum() * others.squared_residuals(frozen(centres), rare, labels)
        )
        rare = rare[removal_costs <= inertia / all_weights(batch).sum() / len(counts)]
    if len(rare):
        centres[rare] = dense(batch.take(rng.choice(eligible, len(rare), replace=False)))
        counts[rare] = np.delete(counts, rare).min()


def mini_batch_step(
    batch: RowSource, state: MiniBatchState, reassignment_ratio: float, rng: np.random.Generator
) -> tuple[MiniBatchState, float]:
    """Return the model after one float64 batch, and the batch's inertia before the update."""
    sums = assign_and_sum(batch, state.centres)
    inertia = check_inertia(sums.inertias.sum())
    counts = state.counts + sums.weights
    centres = state.centres + sums._replace(weights=counts).mean_residuals()
    updated = MiniBatchState(centres, counts, state.n_since_reassignment + batch.shape[0])
    if updated.n_since_reassignment < REASSIGNMENT_INTERVAL * len(counts) and state.counts.all():
        return updated, inertia
    _reassign_rare_centres(batch, updated, reassignment_ratio, inertia, rng)
    return updated._replace(n_since_reassignment=0), inertia


def mini_batch_kmeans(
    source: RowSource,
    draw: Sampler,
    state: MiniBatchState,
    settings: MiniBatchSettings,
    rng: np.random.Generator,
    advance: Advance = silent,
) -> MiniBatchResult:
    """Take steps from the given model until the centres or the smoothed inertia stop changing."""
    batch_size, tol, patience = settings.batch_size, settings.tol, settings.max_no_improvement
    n_clusters, n_features = state.centres.shape
    total_variance = mean_variance(source) if tol else 0.0
    # The inertia's exponentially weighted average remembers about one pass through the data.
    smoothing = min(1.0, 2 * batch_size / (source.shape[0] + 1))
    average = 0.0
    best_average, best_step = np.inf, 0
    converged = False
    n_steps = 0
    while n_steps < settings.max_steps and not converged:
        old_centres = state.centres
        state, inertia = mini_batch_step(draw(batch_size), state, settings.reassignment_ratio, rng)
        n_steps += 1
        advance(1)
        # The first batch measures only the initial centres, so the second replaces it.
        average += (inertia / batch_size - average) * (smoothing if n_steps > 2 else 1)
        if n_steps == 1:
            continue
        if average < best_average:
            best_average, best_step = average, n_steps
        within_variance = inertia / batch_size / n_features
        scale = variance_for_tol(total_variance, within_variance, n_clusters, n_features)
        squared_shift = np.square(state.centres - old_centres).sum()
        has_small_shift = tol > 0 and squared_shift <= tol * scale
        has_stalled = patience is not None and n_steps - best_step >= patience
        converged = bool(has_small_shift or has_stalled)
    return MiniBatchResult(state=state, mean_inertia=average, n_steps=n_steps, converged=converged)
