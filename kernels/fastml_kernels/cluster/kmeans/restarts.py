"""Restarts of k-means (`n_init`), each with its own random stream."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import ROUNDING_TOLERANCE
from fastml_kernels.cluster.kmeans.centres import assignment_work, labels_and_inertia
from fastml_kernels.cluster.kmeans.convergence import StoppingRule
from fastml_kernels.cluster.kmeans.lloyd import KMeansResult, lloyd_runs
from fastml_kernels.cluster.kmeans.side_by_side import threads_for_runs
from fastml_kernels.data.rows import RowSource
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import WORK_PER_CALL, spans

# A function that returns initial centres, (n_runs, n_clusters, n_features), for each run's stream.
Initialiser: TypeAlias = Callable[[RowSource, list[np.random.Generator]], Floats]

# Runs on up to this many values, and with steps of up to this many multiply-adds, are made side by
# side. Longer ones keep all the threads busy, and would each need their own labels and bounds.
MAX_SIDE_BY_SIDE_VALUES = 2**21
MAX_SIDE_BY_SIDE_WORK = 4 * WORK_PER_CALL
# The runs that are under way at once, for each thread. More even out runs of unequal length.
MAX_RUNS_PER_THREAD = 64


def _runs_at_once(source: RowSource, n_clusters: int, n_init: int) -> int:
    work = assignment_work(source, n_clusters)
    is_short = source.size <= MAX_SIDE_BY_SIDE_VALUES and work <= MAX_SIDE_BY_SIDE_WORK
    if n_init == 1 or source.is_sparse or not is_short:
        return 1
    runs_per_thread = max(1, min(MAX_RUNS_PER_THREAD, int(WORK_PER_CALL / work)))
    return max(1, runs_per_thread * threads_for_runs(source, n_init))


def best_run(
    source: RowSource,
    initialise: Initialiser,
    n_clusters: int,
    n_init: int,
    seed: int,
    rule: StoppingRule,
    verbose: int = 0,
) -> KMeansResult:
    """Run Lloyd's algorithm `n_init` times, and return the first run of the lowest inertia.

    Short runs are made side by side, unless each shows its progress.
    """
    best = None
    for wave in spans(n_init, 1 if verbose else _runs_at_once(source, n_clusters, n_init)):
        inits = initialise(source, [stream(seed, number) for number in range(n_init)[wave]])
        with progress(f"k-means {wave.stop}/{n_init}", rule.max_iter, verbose) as advance:
            results = lloyd_runs(source, inits, rule, advance)
        for result in results:
            if best is None or result.inertia < best.inertia * (1 - ROUNDING_TOLERANCE):
                best = result
    assert best is not None
    return best if n_init == 1 else best._replace(labels=best.labels.copy())  # frees the others'


def best_initial_centres(
    draw_sample: Callable[[], RowSource], initialise: Initialiser, n_init: int, seed: int
) -> Floats:
    """Initialise on `n_init` samples, and return the centres of lowest inertia on one more."""
    candidates = [initialise(draw_sample(), [stream(seed, run)])[0] for run in range(n_init)]
    if n_init == 1:
        return candidates[0]
    validation_sample = draw_sample()
    return min(candidates, key=lambda centres: labels_and_inertia(validation_sample, centres)[1])
