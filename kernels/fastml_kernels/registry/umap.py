"""The entries for UMAP's memberships and for two epochs of its layout."""

import functools
from typing import Any

import numpy as np

from fastml_kernels.reference import umap as reference
from fastml_kernels.registry.entry import Entry
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import draw, uniform
from fastml_kernels.umap.epoch import BLOCK, UNIT_WEIGHT, Forces
from fastml_kernels.umap.layout import Schedule, descend, separate_edges
from fastml_kernels.umap.memberships import memberships

_FORCES = Forces(1.5, 0.9, 1.25, 2)
_SCHEDULE = Schedule(2, 0.2, 0)  # a higher rate would let rounding errors grow


def _distances(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return sorted rows, of which some have ties and zeros."""
    distances = np.sort(rng.gamma(2, size=(1 + size // 8, 14)))
    distances[::3] = distances[::3].round()
    return distances.astype(dtype), 1.5


def _points_and_edges(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return more edges than one test takes, with weights that fixed point holds exactly."""
    n_points = min(size, 2 * BLOCK + size // 64)
    weights = rng.integers(UNIT_WEIGHT // 8, size=(n_points, 37)) / UNIT_WEIGHT
    weights[:, 0] = 1
    points = rng.uniform(0, 10, (2, n_points, 3)).astype(np.float32)
    return *points, rng.integers(n_points, size=weights.shape), weights


def _epochs(new: Floats, points: Floats, tails: Ints, weights: Floats) -> tuple[Floats, Floats]:
    edges = separate_edges(tails, weights)
    return (
        descend(edges, points, None, _FORCES, _SCHEDULE, None),
        descend(edges, new, points, _FORCES, _SCHEDULE, None),
    )


@np.errstate(over="ignore")  # the generator's arithmetic wraps
def _plain_descent(start: Floats, fixed: Floats | None, tails: Ints, weights: Floats) -> Floats:
    current = previous = start.astype(float)
    for epoch in _SCHEDULE.epochs(fixed is not None):
        others, forces = current if fixed is None else fixed, np.empty(start.shape)
        for i, point in enumerate(current):
            sampled = tails[i, reference.systematic_sample(weights[i], epoch.phase / UNIT_WEIGHT)]
            seed = draw(epoch.seed, 0 if epoch.are_new else i // BLOCK)
            counters = range(len(sampled) * _FORCES.negative_sample_rate)
            negatives = others[[int(uniform(seed, counter) * len(others)) for counter in counters]]
            forces[i] = reference.mean_force(
                point, others[sampled], negatives, _FORCES.a, _FORCES.b, _FORCES.repulsion_strength
            )
        current, previous = reference.step(current, previous, forces, epoch.learning_rate), current
    return current


def _plain_epochs(new: Floats, points: Floats, tails: Ints, weights: Floats) -> tuple[Floats, ...]:
    return _plain_descent(points, None, tails, weights), _plain_descent(new, points, tails, weights)


ENTRIES = [
    Entry(
        "umap.memberships",
        _distances,
        functools.partial(memberships, n_jobs=None),
        reference.memberships,
        tolerance=1e-5,
    ),
    # The kernel's powers have four digits.
    Entry("umap.epoch", _points_and_edges, _epochs, _plain_epochs, tolerance=1e-4),
]
