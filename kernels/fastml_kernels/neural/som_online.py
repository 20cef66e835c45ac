"""Kohonen's online rule, one sample at a time.

The units lie across the SIMD lanes, in *strips*. One pass over the codebook applies a sample's
update, and finds the next sample's best matching unit (BMU).
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import (
    LOG2_E,
    STRIP_BYTES,
    Vector,
    bits,
    exp2_nonpositive,
    fma,
    lane_min,
    load,
    lowest_bit,
    store,
    strip_lanes,
    where,
    zeros,
)

STRIP = STRIP_BYTES // 8
# The neighbourhood function is zero beyond so many σ from the best matching unit.
CUTOFF = 4.0
# The columns of `OnlineMap.matches`.
SQUARED_DISTANCE, GRID_X, GRID_Y = range(3)


class OnlineMap(NamedTuple):
    """The codebook in strips, and each task's best match among its own units."""

    codebook: Floats  # (n_strips, n_features, lanes)
    positions: Floats  # (n_strips, 2, lanes)
    matches: Floats  # a row of whole cache lines for each task


class KohonenUpdate(NamedTuple):
    """The update for one sample: where its best matching unit is on the grid, η and σ."""

    grid_x: float
    grid_y: float
    learning_rate: float
    sigma: float


def to_strips(rows: Floats, n_columns: int) -> Floats:
    """Return a matrix with a row for each unit as (n_strips, n_columns, lanes).

    Further columns are zero. Spare lanes copy the last unit, which wins their ties.
    """
    strips = aligned_empty((round_up(len(rows), STRIP) // STRIP, n_columns, STRIP), float)
    padded = rows.take(np.arange(len(strips) * STRIP), axis=0, mode="clip")
    strips[:, : rows.shape[1]] = padded.reshape(len(strips), STRIP, -1).mT
    strips[:, rows.shape[1] :] = 0
    return strips


def new_online_map(codebook: Floats, positions: Floats, n_tasks: int) -> OnlineMap:
    """Return a copy of the map in the layout of `kohonen_updates`."""
    return OnlineMap(
        codebook=to_strips(codebook, codebook.shape[1]),
        positions=to_strips(positions, 2),
        matches=np.zeros((n_tasks, 2 * CACHE_LINE // 8)),
    )


@inline
def squared_grid_distances(positions: Floats, update: KohonenUpdate) -> Vector:
    """Return (r / σ)² for a strip of units, where r is the distance on the grid to the BMU."""
    dx = load(positions, (0, 0), strip_lanes(positions)) - update.grid_x
    dy = load(positions, (1, 0), strip_lanes(positions)) - update.grid_y
    return fma(dx, dx, dy * dy) * (1 / update.sigma**2)


@inline
def neighbourhood(squared_distances: Vector) -> Vector:
    """Return the Gaussian neighbourhood function h = exp(−r² / 2σ²), from (r / σ)²."""
    gaussian = exp2_nonpositive(squared_distances * (-LOG2_E / 2))
    return where(squared_distances <= CUTOFF**2, gaussian, 0)


@inline
def _update_and_measure(
    som: OnlineMap, s: int, update: KohonenUpdate, x: Floats, next_x: Floats
) -> Vector:
    """Move strip s towards x, and return its squared distances to `next_x`."""
    codebook, width = som.codebook, strip_lanes(som.codebook)
    grid_distances = squared_grid_distances(som.positions[s], update)
    even = odd = zeros(codebook, width)  # two sums, so that neither waits for itself
    if not bits(grid_distances <= CUTOFF**2):
        for j in range(len(x)):
            difference = load(codebook, (s, j, 0), width) - next_x[j]
            even, odd = odd, fma(difference, difference, even)
        return even + odd
    step_size = neighbourhood(grid_distances) * update.learning_rate
    for j in range(len(x)):
        w = load(codebook, (s, j, 0), width)
        w = fma(step_size, x[j] - w, w)
        difference = w - next_x[j]
        store(codebook, (s, j, 0), w)
        even, odd = odd, fma(difference, difference, even)
    return even + odd


@inline
def _update_and_match(
    task: int, thread: int, som: OnlineMap, update: KohonenUpdate, x: Floats, next_x: Floats
) -> None:
    """Move a task's strips towards x, and write their best match for `next_x`."""
    n_strips, n_tasks = len(som.codebook), len(som.matches)
    min_distance, best_strip, best_lane = np.inf, 0, 0
    for s in range(task * n_strips // n_tasks, (task + 1) * n_strips // n_tasks):
        distances = _update_and_measure(som, s, update, x, next_x)
        if lane_min(distances) < min_distance:
            min_distance = lane_min(distances)
            best_strip, best_lane = s, lowest_bit(bits(distances == min_distance))
    som.matches[task, SQUARED_DISTANCE] = min_distance
    som.matches[task, GRID_X] = som.positions[best_strip, 0, best_lane]
    som.matches[task, GRID_Y] = som.positions[best_strip, 1, best_lane]


@inline
def best_matching_unit(matches: Floats) -> tuple[float, float]:
    """Return the grid position of the best of the tasks' matches, the first of equals."""
    best = 0
    for task in range(1, len(matches)):
        if matches[task, SQUARED_DISTANCE] < matches[best, SQUARED_DISTANCE]:
            best = task
    return matches[best, GRID_X], matches[best, GRID_Y]


@kernel
def kohonen_updates(
    team: Team, X: Floats, som: OnlineMap, learning_rates: Floats, sigmas: Floats
) -> None:
    """For each row x: find the best matching unit, and move every unit by w += η·h·(x − w).

    h is the neighbourhood function about that unit. X is (n_samples, n_features), and η and σ are
    given for each row. It writes `som.codebook`.
    """
    update = KohonenUpdate(0.0, 0.0, 0.0, sigmas[0])  # the first pass only finds a match
    for i in range(len(X) + 1):
        x, next_x = X[max(0, i - 1)], X[min(i, len(X) - 1)]
        parallel_for(team, len(som.matches), _update_and_match, (som, update, x, next_x))
        if i < len(X):
            grid_x, grid_y = best_matching_unit(som.matches)
            update = KohonenUpdate(grid_x, grid_y, learning_rates[i], sigmas[i])
