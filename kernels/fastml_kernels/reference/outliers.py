"""The isolation forest and the local outlier factor, as their papers define them."""

import math

import numpy as np

N_ATTEMPTS = 8


def _draw(seed: int, index: int) -> int:
    """Return number `index` of the SplitMix64 sequence of a seed."""
    state = seed + index * 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state %= 2**64
        state = (state ^ state >> shift) * factor
    return state % 2**64


def _uniform(seed: int, index: int) -> float:
    return (_draw(seed, index) >> 12) / 2**52


def average_path_length(n: int) -> float:
    """Return c(n), the mean length of an unsuccessful search in a binary search tree of n keys."""
    return n - 1.0 if n <= 2 else 2 * (math.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n


def _varies(x: np.ndarray) -> bool:
    return len(np.unique(x, equal_nan=True)) > 1


def isolation_path_lengths(X: np.ndarray, seed: int) -> np.ndarray:
    """Return the path length of each row in an isolation tree that is grown on them all.

    The values must be those of float32, or so near each other that they are split in float64.
    """
    n_samples, n_features = X.shape
    max_depth = math.ceil(math.log2(max(2, n_samples)))
    lengths = np.empty(n_samples)
    node_numbers = iter(range(1, 2 * n_samples))

    def grow(rows: np.ndarray, depth: int) -> None:
        node_seed = _draw(seed, next(node_numbers))
        order = [int(_uniform(node_seed, 2 + i) * n_features) for i in range(N_ATTEMPTS)]
        order += sorted(range(n_features), key=lambda j: _draw(node_seed, 2 + N_ATTEMPTS + j))
        feature = next((j for j in order if _varies(X[rows, j])), None)
        if feature is None or depth == max_depth:
            lengths[rows] = depth + average_path_length(len(rows))
            return
        x, u = X[rows, feature].astype(float), _uniform(node_seed, 1)
        low, high = np.nanmin(x), np.nanmax(x)
        if low == high:  # only the missing values differ
            goes_left = x == low
        elif low == -np.inf and (high < np.inf or u < 0.5):
            goes_left = x == -np.inf
        else:
            goes_left = x < np.inf if high == np.inf else x <= low * (1 - u) + high * u
        goes_left[np.isnan(x)] = low < high and _uniform(node_seed, 0) < 0.5
        grow(rows[goes_left], depth + 1)
        grow(rows[~goes_left], depth + 1)

    grow(np.arange(n_samples), 0)
    return lengths


def local_outlier_factors(distances: np.ndarray, k: int) -> np.ndarray:
    """Return each row's factor, from the distances among the rows. Ties go to the first row.

    A row that has k duplicates takes its k-distinct distance, so there must be k other locations.
    """
    n_samples = len(distances)
    others = distances + np.diag(np.full(n_samples, np.inf))
    neighbours = np.argsort(others, axis=1, kind="stable")[:, :k]
    near = np.take_along_axis(distances, neighbours, axis=1)
    k_distances = near[:, -1].copy()
    is_first_at_location = (distances == 0).argmax(axis=1) == np.arange(n_samples)
    for i in np.flatnonzero(k_distances == 0):
        k_distances[i] = np.sort(distances[i, is_first_at_location])[k]
    densities = 1 / np.maximum(near, k_distances[neighbours]).mean(axis=1)
    return densities[neighbours].mean(axis=1) / densities
