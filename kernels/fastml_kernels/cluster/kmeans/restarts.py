"""Restarts of k-means (`n_init`), each with its own random stream."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import ROUNDING_TOLERANCE
from fastml_kernels.cluster.kmeans.centres import labels_and_inertia
from fastml_kernels.cluster.kmeans.lloyd import KMeansResult, lloyd
from fastml_kernels.data.rows import RowSource
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream

# A function that returns initial centres for some samples.
Initialiser: TypeAlias = Callable[[RowSource, np.random.Generator], Floats]


def best_run(
    source: RowSource,
    initialise: Initialiser,
    n_init: int,
    seed: int,
    max_iter: int,
    tol: float,
    verbose: int = 0,
) -> KMeansResult:
    """Run Lloyd's algorithm `n_init` times, and return the first run of the lowest inertia."""
    best = None
    for run in range(n_init):
        centres = initialise(source, stream(seed, run))
        with progress(f"k-means {run + 1}/{n_init}", max_iter, verbose) as advance:
            result = lloyd(source, centres, max_iter, tol, advance)
        if best is None or result.inertia < best.inertia * (1 - ROUNDING_TOLERANCE):
            best = result
    assert best is not None
    return best


def best_initial_centres(
    draw_sample: Callable[[], RowSource], initialise: Initialiser, n_init: int, seed: int
) -> Floats:
    """Initialise on `n_init` samples, and return the centres of lowest inertia on one more."""
    candidates = [initialise(draw_sample(), stream(seed, run)) for run in range(n_init)]
    if n_init == 1:
        return candidates[0]
    validation_sample = draw_sample()
    return min(candidates, key=lambda centres: labels_and_inertia(validation_sample, centres)[1])
