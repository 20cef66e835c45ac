"""Restarts of k-means (`n_init`), each with its own random stream."""

import itertools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import ROUNDING_TOLERANCE
from fastml_kernels.cluster.kmeans.centres import assignment_work, labels_and_inertia
from fastml_kernels.cluster.kmeans.lloyd import KMeansResult, lloyd
from fastml_kernels.data.rows import ArrayRows, RowSource
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map

# A function that returns initial centres for some samples.
Initialiser: TypeAlias = Callable[[RowSource, np.random.Generator], Floats]

# Runs on up to this many values are made side by side. Longer ones keep all the threads busy, and
# would each need their own arrays of labels, bounds and candidates.
MAX_SIDE_BY_SIDE_VALUES = 2**21
# With more threads than this for each run, so many would be idle that dividing each run is faster.
MAX_THREADS_PER_RUN = 4
# The results that are held at once, for each thread. More even out runs of unequal length.
RUNS_PER_THREAD = 16


def _runs_side_by_side(
    source: RowSource, run: Callable[[RowSource, int], KMeansResult], n_init: int
) -> Iterator[KMeansResult] | None:
    """Return the runs, each made on one thread, or None if threads had better divide each run."""
    if n_init == 1 or source.is_sparse or source.size > MAX_SIDE_BY_SIDE_VALUES:
        return None
    whole = source.in_one_block(0, assignment_work(source, 0))
    if whole is None:
        return None
    block, chunks = whole
    n_threads = chunks.team.n_threads
    if n_threads > n_init * MAX_THREADS_PER_RUN:
        return None

    def run_alone(number: int) -> KMeansResult:
        return run(ArrayRows(block.X, block.sample_weight, n_jobs=1), number)

    size = RUNS_PER_THREAD * n_threads
    waves = (range(first, min(first + size, n_init)) for first in range(0, n_init, size))
    return itertools.chain.from_iterable(parallel_map(run_alone, wave, n_threads) for wave in waves)


def best_run(
    source: RowSource,
    initialise: Initialiser,
    n_init: int,
    seed: int,
    max_iter: int,
    tol: float,
    verbose: int = 0,
    is_thread_safe: bool = True,
) -> KMeansResult:
    """Run Lloyd's algorithm `n_init` times, and return the first run of the lowest inertia.

    Short runs are made side by side, if `initialise` is thread-safe and no progress is shown.
    """

    def run(rows: RowSource, number: int) -> KMeansResult:
        centres = initialise(rows, stream(seed, number))
        with progress(f"k-means {number + 1}/{n_init}", max_iter, verbose) as advance:
            return lloyd(rows, centres, max_iter, tol, advance)

    results = _runs_side_by_side(source, run, n_init) if is_thread_safe and not verbose else None
    best = None
    for result in results or (run(source, number) for number in range(n_init)):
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
