"""Restarts of k-means, each with its own random stream."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastml_kernels.cluster.kmeans.centres import ROUNDING, labels_and_inertia
from fastml_kernels.cluster.kmeans.lloyd import Clustering, lloyd
from fastml_kernels.data.rows import RowSource
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream

Start: TypeAlias = Callable[[RowSource, np.random.Generator], Floats]


def best_run(
    source: RowSource,
    start: Start,
    n_init: int,
    seed: int,
    max_iter: int,
    tol: float,
    verbose: int = 0,
) -> Clustering:
    """Return the run of least inertia, the first of equals."""
    best = None
    for run in range(n_init):
        centres = start(source, stream(seed, run))
        with progress(f"k-means {run + 1}/{n_init}", max_iter, verbose) as advance:
            found = lloyd(source, centres, max_iter, tol, advance)
        if best is None or found.inertia < best.inertia * (1 - ROUNDING):
            best = found
    assert best is not None
    return best


def best_start(sample: Callable[[], RowSource], start: Start, n_init: int, seed: int) -> Floats:
    """Return the start of least inertia on one sample, each being made from another."""
    starts = [start(sample(), stream(seed, run)) for run in range(n_init)]
    if n_init == 1:
        return starts[0]
    held_out = sample()
    return min(starts, key=lambda centres: labels_and_inertia(held_out, centres)[1])
