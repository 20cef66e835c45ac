"""How strongly each of a point's nearest neighbours belongs to its neighbourhood.

    wⱼ = exp(−max(0, dⱼ − ρ) / σ)

ρ is the distance to the nearest neighbour, so every point has an edge of weight 1. σ makes the
weights add up to log₂ k, where k counts the point itself.
"""

import math

import numpy as np

from fastml_kernels.runtime.arrays import Floats, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    Vector,
    convert,
    exp,
    fma,
    lane_numbers,
    lane_sum,
    load_masked,
    maximum,
    store_masked,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# σ is at least this fraction of the mean distance. Ties at ρ can put the sum out of reach.
MIN_BANDWIDTH = 1e-3
TOLERANCE = 1e-6  # of the sum's logarithm
MAX_ITER = 100
LANES = 8
DISTANCES_PER_CALL = 2**16


@inline
def _local_radius(distances: Floats, local_connectivity: float) -> float:
    """Return ρ: the positive distance of this rank, counted from 1, and linear between ranks."""
    below, rank = 0.0, 0
    for distance in distances:
        if distance > 0:
            if rank + 1 > local_connectivity:
                return below + (local_connectivity - rank) * (distance - below)
            below, rank = distance, rank + 1
    return below


@inline
def _excess(distances: Floats, j: int, radius: float, unit: float) -> Vector:
    return maximum(load_masked(distances, j, LANES, len(distances) - j) - radius, 0) / unit


@kernel
def _write_memberships(distances: Floats, local_connectivity: float, out: Floats) -> None:
    """Write w for each row of sorted distances. Both arrays are (n_points, k − 1).

    log Σw is convex and falling in 1/σ, so Newton's method from 1/σ = 0 never overshoots.
    """
    n_others = distances.shape[1]
    log_target = math.log(math.log2(n_others + 1))
    for i in range(len(distances)):
        row, mean = distances[i], 0.0
        for distance in row:
            mean += distance / (n_others + 1)
        radius, unit = _local_radius(row, local_connectivity), mean if mean > 0 else 1.0
        decay = 0.0  # unit / σ
        for _ in range(MAX_ITER):
            totals = moments = zeros(row, LANES)
            for j in range(0, n_others, LANES):
                excess = _excess(row, j, radius, unit)
                weights = where(lane_numbers(excess) < n_others - j, exp(excess * -decay), 0)
                store_masked(out, (i, j), convert(weights, out), n_others - j)
                totals, moments = totals + weights, fma(weights, excess, moments)
            total, moment = lane_sum(totals), lane_sum(moments)
            error = math.log(total) - log_target
            if error < TOLERANCE or moment == 0 or decay == 1 / MIN_BANDWIDTH:
                break
            decay = min(decay + error * total / moment, 1 / MIN_BANDWIDTH)


def memberships(distances: Floats, local_connectivity: float, n_jobs: int | None) -> Floats:
    """Return the float32 weights of each point's neighbours, from their sorted distances.

    A distance that is undefined, such as a constant row's correlation, counts as the farthest.
    """
    weights = np.empty(distances.shape, np.float32)

    def weigh(span: slice) -> None:
        part = distances[span]
        if not (is_defined := np.isfinite(part)).all():
            farthest = part.max(axis=1, where=is_defined, initial=0, keepdims=True)
            part = np.where(is_defined, part, farthest)
        _write_memberships(frozen(part, np.float64), float(local_connectivity), weights[span])

    parts = spans(len(distances), DISTANCES_PER_CALL / distances.shape[1])
    parallel_map(weigh, parts, thread_count(n_jobs, 300 * distances.size))
    return weights
