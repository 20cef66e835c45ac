"""Kohonen's online rule for wide rows, with the codebook read once for a *group* of samples.

A group's distances to the units are taken before any of its updates, and then corrected for each.
Its updates are applied together. Both steps are matrix products, and the result is that of
`som_online.py` but for rounding.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.neural.som_online import (
    CUTOFF,
    KohonenUpdate,
    neighbourhood,
    squared_grid_distances,
    to_strips,
)
from fastml_kernels.runtime.arrays import Floats, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    Vector,
    bits,
    fma,
    fold_rows,
    lane_min,
    lane_sum,
    lanes,
    load,
    load_column,
    load_spaced,
    lowest_bit,
    minimum,
    store,
    store_rows,
    strip_lanes,
    zero_tile,
    zeros,
)

# Larger groups read the codebook less often, and have more distances to correct.
GROUP_SIZE = 2 * TILE_ROWS
# A squared distance under this fraction of |w|² + |x|² has lost too many digits to cancellation.
MIN_RELATIVE_DISTANCE = 2.0**-16


class GroupedMap(NamedTuple):
    """The codebook in strips, and the workspace of one group. Distances and norms are squared."""

    codebook: Floats  # (n_strips, n_features, lanes)
    positions: Floats  # (n_strips, 2, lanes)
    distances: Floats  # (n_strips, GROUP_SIZE, lanes): from each unit to each sample
    step_sizes: Floats  # the same shape: η·h
    sample_distances: Floats  # (GROUP_SIZE,): from one sample to the later ones
    sample_norms: Floats  # (n_tasks, GROUP_SIZE)
    origin: Floats  # (n_features,): zeros


def new_grouped_map(codebook: Floats, positions: Floats, n_tasks: int) -> GroupedMap:
    """Return a copy of the map for `grouped_kohonen_updates`, padded to whole tiles of features."""
    n_features = round_up(codebook.shape[1], TILE_ROWS)
    return GroupedMap(
        codebook=to_strips(codebook, n_features),
        positions=to_strips(positions, 2),
        distances=to_strips(np.zeros((len(codebook), 1)), GROUP_SIZE),
        step_sizes=to_strips(np.zeros((len(codebook), 1)), GROUP_SIZE),
        sample_distances=np.empty(GROUP_SIZE),
        sample_norms=np.empty((n_tasks, GROUP_SIZE)),
        origin=np.zeros(n_features),
    )


@inline
def _decay_and_add(j: int, addend: Vector, r: int, target: tuple[Floats, Vector]) -> int:
    strip, decay = target
    store(strip, (j + r, 0), fma(decay, load(strip, (j + r, 0), lanes(addend)), addend))
    return j


@inline
def _apply_updates(strip: Floats, step_sizes: Floats, X: Floats) -> None:
    """Move a strip towards each row in turn, as one convex combination: w ← decay·w + Σ cₜ·xₜ.

    It overwrites `step_sizes` with the c.
    """
    width = strip_lanes(strip)
    decay = zeros(strip, width) + 1
    for t in range(GROUP_SIZE - 1, -1, -1):
        step_size = load(step_sizes, (t, 0), width)
        store(step_sizes, (t, 0), step_size * decay)
        decay = decay * (1 - step_size)
    if not bits(decay < 1):
        return
    for j in range(0, len(strip), TILE_ROWS):
        tile = zero_tile(strip)
        for t in range(GROUP_SIZE):
            tile = fma(load_spaced(X[t], j, 1), load(step_sizes, (t, 0), width), tile)
        fold_rows(_decay_and_add, j, tile, (strip, decay))


@inline
def _write_distances(strip: Floats, X: Floats, sample_norms: Floats, distances: Floats) -> None:
    """Write |w|² − 2·w·x + |x|², or the sum of squared differences where that cancels."""
    width = strip_lanes(strip)
    for first in range(0, GROUP_SIZE, TILE_ROWS):
        dot_products, unit_norms = zero_tile(strip), zeros(strip, width)
        for j in range(len(strip)):
            w = load(strip, (j, 0), width)
            dot_products = fma(load_column(X, first, j), w, dot_products)
            unit_norms = fma(w, w, unit_norms)
        store_rows(distances, first, 0, dot_products)
        for t in range(first, first + TILE_ROWS):
            norms = unit_norms + sample_norms[t]
            distance = fma(load(distances, (t, 0), width), -2, norms)
            if bits(distance < norms * MIN_RELATIVE_DISTANCE):
                distance = zeros(strip, width)
                for j in range(len(strip)):
                    difference = load(strip, (j, 0), width) - X[t, j]
                    distance = fma(difference, difference, distance)
            store(distances, (t, 0), distance)


@inline
def _squared_distance(a: Floats, b: Floats) -> float:
    total = zeros(a, lanes(a))
    for j in range(0, len(a), lanes(a)):
        difference = load(a, j, lanes(a)) - load(b, j, lanes(a))
        total = fma(difference, difference, total)
    return lane_sum(total)


@inline
def _update_and_measure(
    task: int, thread: int, som: GroupedMap, last_group: Floats, group: Floats
) -> None:
    """Apply the last group's updates to a task's strips, and write their distances to the next."""
    n_strips, n_tasks, norms = len(som.codebook), len(som.sample_norms), som.sample_norms[task]
    for t in range(GROUP_SIZE):
        norms[t] = _squared_distance(group[t], som.origin)
    for s in range(task * n_strips // n_tasks, (task + 1) * n_strips // n_tasks):
        _apply_updates(som.codebook[s], som.step_sizes[s], last_group)
        _write_distances(som.codebook[s], group, norms, som.distances[s])


@inline
def _best_matching_unit(som: GroupedMap, t: int) -> tuple[float, float]:
    """Return the grid position of the unit that is nearest to sample t, the first of equals."""
    distances, width = som.distances, strip_lanes(som.distances)
    lane_minima = load(distances, (0, t, 0), width)
    for s in range(1, len(distances)):
        lane_minima = minimum(load(distances, (s, t, 0), width), lane_minima)
    min_distance, s = lane_min(lane_minima), 0
    while s + 1 < len(distances) and not bits(load(distances, (s, t, 0), width) == min_distance):
        s += 1
    lane = lowest_bit(bits(load(distances, (s, t, 0), width) == min_distance)) % width
    return som.positions[s, 0, lane], som.positions[s, 1, lane]


@inline
def _defer_update(som: GroupedMap, group: Floats, t: int, update: KohonenUpdate) -> None:
    """Write sample t's step sizes p, and correct the distances to the group's later samples y.

    By Stewart's theorem, |w + p·(x − w) − y|² = (1 − p)·(|w − y|² − p·|w − x|²) + p·|x − y|².
    """
    width = strip_lanes(som.distances)
    for later in range(t + 1, GROUP_SIZE):
        som.sample_distances[later] = _squared_distance(group[t], group[later])
    for s in range(len(som.codebook)):
        grid_distances, p = squared_grid_distances(som.positions[s], update), zeros(group, width)
        if bits(grid_distances <= CUTOFF**2):
            p = neighbourhood(grid_distances) * update.learning_rate
            reduction = p * load(som.distances, (s, t, 0), width)
            for later in range(t + 1, GROUP_SIZE):
                reduced = load(som.distances, (s, later, 0), width) - reduction
                corrected = fma(1 - p, reduced, p * som.sample_distances[later])
                store(som.distances, (s, later, 0), corrected)
        store(som.step_sizes, (s, t, 0), p)


@kernel
def grouped_kohonen_updates(
    team: Team, X: Floats, som: GroupedMap, learning_rates: Floats, sigmas: Floats
) -> None:
    """For each row x: find the best matching unit, and move every unit by w += η·h·(x − w).

    X is whole groups of rows, and η and σ are given for each row. A group's updates reach
    `som.codebook` in the next group's pass, so the last group must have η = 0.
    """
    for start in range(0, len(X), GROUP_SIZE):
        last_group, group = X[max(0, start - GROUP_SIZE) :], X[start:]
        parallel_for(team, len(som.sample_norms), _update_and_measure, (som, last_group, group))
        for t in range(GROUP_SIZE):
            grid_x, grid_y = _best_matching_unit(som, t)
            update = KohonenUpdate(grid_x, grid_y, learning_rates[start + t], sigmas[start + t])
            _defer_update(som, group, t, update)
