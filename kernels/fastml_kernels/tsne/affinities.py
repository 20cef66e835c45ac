"""The joint probabilities P, from each row's Gaussian of a given perplexity."""

import math

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    convert,
    exp,
    fma,
    lane_numbers,
    lane_sum,
    lanes,
    load_masked,
    minimum,
    store_masked,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

ENTROPY_TOLERANCE = 1e-9
# Newton's steps in log β are cut to this length. So many of them cross all of float64's range.
MAX_STEP, MAX_STEPS = 3.0, 300
# A weight below exp(−this) is zero, which keeps subnormal numbers out of the float32 forces.
MAX_EXPONENT = 36.0
# The distances in one task, and the entries of P in one block of its transpose. More spend less
# time in Python; fewer divide more evenly among threads.
DISTANCES_PER_TASK, ENTRIES_PER_BLOCK = 2**16, 2**19
MAX_BLOCKS = 64


@inline
def _gaussian(excess: Floats, beta: float, weights: Floats) -> tuple[float, float, float]:
    """Write exp(−β·excess). Return its sum, and the mean and variance of β·excess under it."""
    width, n = lanes(excess), len(excess)
    total = first = second = zeros(excess, width)
    lane = convert(lane_numbers(total), excess)
    for j in range(0, n, width):
        exponent = minimum(load_masked(excess, j, width, n - j) * beta, MAX_EXPONENT)
        weight = where((lane < n - j) & (exponent < MAX_EXPONENT), exp(-exponent), 0)
        store_masked(weights, j, weight, n - j)
        total += weight
        first = fma(weight, exponent, first)
        second = fma(weight * exponent, exponent, second)
    mean = lane_sum(first) / lane_sum(total)
    return lane_sum(total), mean, lane_sum(second) / lane_sum(total) - mean * mean


@inline
def _calibrate(row: Floats, perplexity: float, weights: Floats) -> None:
    """Replace distances d by probabilities ∝ exp(−β·d²), whose entropy is log(perplexity).

    Newton's method finds log β, inside a bracket. If no β will do, the limit is taken: equal
    probabilities for all, or for all that tie as the nearest.
    """
    nearest, farthest = np.inf, 0.0
    for distance in row:
        nearest, farthest = min(nearest, distance), max(farthest, distance)
    if perplexity >= len(row) or nearest == farthest:
        for j in range(len(row)):
            row[j] = 1 / len(row)
        return
    n_nearest = 0
    for j in range(len(row)):
        row[j] = (row[j] - nearest) / farthest * (row[j] / farthest + nearest / farthest)
        n_nearest += row[j] == 0
    if perplexity <= n_nearest:
        for j in range(len(row)):
            row[j] = (row[j] == 0) / n_nearest
        return
    log_beta, low, high, total = 2.0, -np.inf, 700.0, 1.0
    for _ in range(MAX_STEPS):
        total, mean, variance = _gaussian(row, math.exp(log_beta), weights)
        surplus = math.log(total / perplexity) + mean
        if abs(surplus) < ENTROPY_TOLERANCE:
            break
        if surplus > 0:
            low = log_beta
        else:
            high = log_beta
        log_beta += min(max(surplus / max(variance, 1e-300), -MAX_STEP), MAX_STEP)
        if not low < log_beta < high:
            log_beta = (low + high) / 2
    for j in range(len(row)):
        row[j] = weights[j] / total


@kernel
def _calibrate_rows(rows: Floats, perplexity: float, diagonal: int, weights: Floats) -> None:
    """Replace each row of distances by its conditional probabilities. `weights` is workspace.

    Unless `diagonal` is negative, rows[i, diagonal + i] is a row's own entry, and becomes zero.
    """
    n_others = rows.shape[1] - (diagonal >= 0)
    for i in range(len(rows)):
        row = rows[i]
        if diagonal >= 0:
            row[diagonal + i] = row[n_others]
        _calibrate(row[:n_others], perplexity, weights)
        if diagonal >= 0:
            row[n_others] = row[diagonal + i]
            row[diagonal + i] = 0


def _to_conditional(distances: Floats, perplexity: float, is_square: bool, n_threads: int) -> None:
    n_samples, n_columns = distances.shape

    def calibrate(span: slice) -> None:
        diagonal = span.start if is_square else -1
        _calibrate_rows(distances[span], float(perplexity), diagonal, np.empty(n_columns))

    parallel_map(calibrate, spans(n_samples, DISTANCES_PER_TASK / n_columns), n_threads)


def dense_affinities(distances: Floats, perplexity: float, n_jobs: int | None = None) -> Floats:
    """Return P of all pairs. It takes the place of their distances, a C-ordered float64 array."""
    n_samples = len(distances)
    n_threads = thread_count(n_jobs, 100 * distances.size)
    _to_conditional(distances, perplexity, True, n_threads)

    def symmetrise(span: slice) -> None:
        joint = distances[span, span.start :] + distances[span.start :, span].T
        joint /= 2 * n_samples
        distances[span, span.start :], distances[span.start :, span] = joint, joint.T

    parallel_map(symmetrise, spans(n_samples, ENTRIES_PER_BLOCK / n_samples), n_threads)
    return distances


def sparse_affinities(
    distances: Floats, neighbours: Ints, perplexity: float, n_jobs: int | None = None
) -> Matrix:
    """Return P of each row and its neighbours, as a float32 CSR array.

    Both arguments are (n_samples, n_neighbors). The distances, in float64, are overwritten.
    """
    n_samples, n_neighbors = distances.shape
    n_threads = thread_count(n_jobs, 100 * distances.size)
    _to_conditional(distances, perplexity, False, n_threads)
    blocks = spans(n_samples, max(ENTRIES_PER_BLOCK / n_neighbors, n_samples / MAX_BLOCKS))

    def half_of(span: slice) -> Matrix:
        values = (distances[span] / (2 * n_samples)).astype(np.float32)
        starts = np.arange(0, values.size + 1, n_neighbors, dtype=np.int32)
        entries = values.ravel(), neighbours[span].astype(np.int32).ravel(), starts
        return sparse.csr_array(entries, (len(values), n_samples))

    def joint_rows(span: slice) -> Matrix:
        return half_of(span) + sparse.hstack([block[span] for block in transposed], "csr")

    transposed = parallel_map(lambda span: half_of(span).T.tocsr(), blocks, n_threads)
    rows = parallel_map(joint_rows, blocks, n_threads)
    transposed.clear()
    return sparse.vstack(rows, "csr")
