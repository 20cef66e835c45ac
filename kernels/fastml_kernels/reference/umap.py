"""UMAP's memberships and its epoch, written plainly."""

from typing import Any

import numpy as np

Floats = np.ndarray[Any, Any]


def memberships(distances: Floats, local_connectivity: float) -> Floats:
    """Return exp(−max(0, d − ρ) / σ) for rows of sorted distances, with σ found by bisection."""
    k = distances.shape[1] + 1
    weights = np.ones(distances.shape)
    for i, row in enumerate(distances.astype(float)):
        if row.any():
            ranked = np.append(0, row[row > 0])
            rho = np.interp(local_connectivity, np.arange(len(ranked)), ranked)
            excess = np.maximum(row - rho, 0)
            low, high = 1e-3 * row.sum() / k, 1e3 * row.max()
            for _ in range(32):
                sigma = np.sqrt(low * high)
                weights[i] = np.exp(-excess / sigma)
                low, high = (low, sigma) if weights[i].sum() > np.log2(k) else (sigma, high)
    return weights


def systematic_sample(weights: Floats, phase: float) -> Floats:
    """Lay the weights end to end from `phase`, and return which of them pass a whole number."""
    ends = phase + np.cumsum(weights)
    return np.floor(ends) > np.floor(ends - weights)


def mean_force(
    point: Floats, tails: Floats, negatives: Floats, a: float, b: float, repulsion_strength: float
) -> Floats:
    """Return the sum of the clipped gradients of log q and log(1 − q), over the number of tails."""
    total = np.zeros(len(point))
    for tail in tails:
        if r := np.sum((tail - point) ** 2):
            total += 2 * (2 * a * b * r ** (b - 1) / (1 + a * r**b) * (tail - point)).clip(-4, 4)
    for negative in negatives:
        r = np.sum((point - negative) ** 2)
        factor = 2 * b * repulsion_strength / ((0.001 + r) * (1 + a * r**b))
        total += (factor * (point - negative)).clip(-4, 4)
    return total / max(1, len(tails))


def step(current: Floats, previous: Floats, mean_forces: Floats, learning_rate: float) -> Floats:
    """Return the next positions, by gradient ascent with momentum."""
    return current + 0.5 * (current - previous) + learning_rate * mean_forces.clip(-2, 2)
