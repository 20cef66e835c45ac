"""The entries for UMAP's memberships and for an epoch of its layout."""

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
_SCHEDULE = Schedule(1, 0.02, 0)  # a higher rate would let rounding errors grow


def _distances(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return sorted rows, of which some have ties and zeros."""
    distances = np.sort(rng.gamma(2, size=(1 + size // 8, 14)))
    distances[::3] = distances[::3].round()
    return distances.astype(dtype), 1.5


def _points_and_edges(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return more edges than one test takes, with weights that fixed point holds exactly."""
    n_points = min(size, BLOCK + size // 32)
    weights = rng.integers(UNIT_WEIGHT // 4, size=(n_points, 37)) / UNIT_WEIGHT
    weights[:, 0] = 1
    points = rng.uniform(0, 10, (2, n_points, 3)).astype(np.float32)
    return *points, rng.integers(n_points, size=weights.shape), weights


def _epoch(new: Floats, points: Floats, tails: Ints, weights: Floats) -> tuple[Floats, Floats]:
    edges = separate_edges(tails, weights)
    return (
        descend(edges, points, None, _FORCES, _SCHEDULE, None),
        descend(edges, new, points, _FORCES, _SCHEDULE, None),
    )


@np.errstate(over="ignore")  # the generator's arithmetic wraps
def _plain_epoch(new: Floats, points: Floats, tails: Ints, weights: Floats) -> tuple[Floats, ...]:
    (epoch,), rate = _SCHEDULE.epochs(False), _FORCES.negative_sample_rate

    def negatives_of(block: int, itself: int, step: int) -> list[Floats]:
        seed, indices = draw(epoch.seed, block), range(step * rate, (step + 1) * rate)
        drawn = [int(uniform(seed, index) * len(points)) for index in indices]
        return [points[k] for k in drawn if k != itself]

    def moved(i: int, are_new: bool) -> Floats:
        start, block, itself = (new[i], 0, -1) if are_new else (points[i], i // BLOCK, i)
        return reference.move_point(
            start.astype(float),
            points[tails[i, reference.systematic_sample(weights[i], epoch.phase / UNIT_WEIGHT)]],
            functools.partial(negatives_of, block, itself),
            _FORCES.a,
            _FORCES.b,
            _FORCES.repulsion_strength,
            epoch.learning_rate,
        )

    return tuple(np.array([moved(i, mode) for i in range(len(new))]) for mode in (False, True))


ENTRIES = [
    Entry(
        "umap.memberships",
        _distances,
        functools.partial(memberships, n_jobs=None),
        reference.memberships,
        tolerance=1e-5,
    ),
    # The kernel's powers have four digits.
    Entry("umap.epoch", _points_and_edges, _epoch, _plain_epoch, tolerance=1e-4),
]
