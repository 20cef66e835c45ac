"""Fitting a forest on Dask's workers."""

import copy
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.capacity import NotEnoughMemoryError
from fastml_kernels.tree.grower import check_size

# The memory that a Dask worker needs for each value of X (in its chunks, their joined copy and the
# ranks), and for each row.
WORKER_BYTES_PER_VALUE = 28
WORKER_BYTES_PER_ROW = 200


class _WorkerTask(NamedTuple):
    """One Dask worker's part of a fit."""

    forest: Any
    seeds: list[int]
    n_threads: int | None

    def own_forest(self) -> Any:
        """Return a copy that the task may change: a local scheduler passes the forest itself."""
        forest = copy.copy(self.forest)
        forest.n_jobs = forest.n_jobs or self.n_threads
        return forest


def _grow_on_worker(task: _WorkerTask, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
    """Return the forest's fitted state once it has the trees of the task's seeds."""
    forest = task.own_forest()
    forest._grow_trees(X, y, sample_weight, task.seeds)
    return forest._export_state()


def _score_on_worker(task: _WorkerTask, X: Any, y: Any) -> dict[str, Any]:
    """Return the fitted state of a finished forest, with its out-of-bag attributes."""
    forest = task.own_forest()
    X = forest._rows(X)
    forest._score_out_of_bag(X, forest._check_targets(y, X.shape[0]))
    return forest._export_state()


def fit_on_workers(forest: Any, X: DistributedArray, y: Any, sample_weight: Any) -> None:
    """Give each Dask worker all the rows and some of the seeds. The trees are the same."""
    check_size(X)
    workers = X.workers()
    n_bytes = WORKER_BYTES_PER_VALUE * X.size + WORKER_BYTES_PER_ROW * len(X)
    if n_bytes > workers.min_memory:
        raise NotEnoughMemoryError(
            f"A forest copies all the rows to each worker, which needs {n_bytes / 2**30:,.1f} "
            f"GiB of memory, but one has {workers.min_memory / 2**30:,.1f} GiB. Use a sample, "
            "or histogram boosting."
        )
    n_reused = forest._n_reused_members()
    seeds = forest._new_seeds()
    n_tasks = max(1, min(len(workers), len(seeds)))
    tasks = [
        _WorkerTask(forest=forest, seeds=part.tolist(), n_threads=workers.n_threads[i])
        for i, part in enumerate(np.array_split(np.array(seeds, int), n_tasks))
    ]
    state, *others = workers.map(_grow_on_worker, tasks, X, y, sample_weight)
    for other in others:
        state["estimators_"] += other["estimators_"][n_reused:]
        state["_member_seeds"] += other["_member_seeds"][n_reused:]
    forest._forget()
    forest._import_state(state)
    if forest.oob_score:
        task = _WorkerTask(forest=forest, seeds=[], n_threads=workers.n_threads[0])
        (state,) = workers.map(_score_on_worker, [task], X, y)
        forest._import_state(state)
