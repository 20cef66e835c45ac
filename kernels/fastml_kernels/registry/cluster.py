"""Entries for k-means, on dense and sparse rows, and for LVQ."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.cluster.kmeans.lloyd import lloyd
from fastml_kernels.cluster.kmeans.minibatch import Running, step
from fastml_kernels.cluster.kmeans.seeding import Seeds, plus_plus
from fastml_kernels.cluster.lvq import Prototypes, present
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.reference import cluster as reference
from fastml_kernels.registry.entry import Entry, blobs, labels_of, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.streams import stream

N_COLUMNS, MOST_CLUSTERS, N_ROUNDS = 45, 21, 5


def _entries(name: str, rows: Callable[..., Floats], convert: Callable[..., Matrix]) -> list[Entry]:
    def with_start(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        X = rows(random, size, N_COLUMNS, dtype)
        return X, random.uniform(0.5, 2, size), X[: min(MOST_CLUSTERS, size // 4 + 1)]

    def seeds(X: Floats, weights: Floats, k: int) -> Seeds:
        return plus_plus(ArrayRows(convert(X), weights), k, stream(0))

    def with_draws(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        """The reference is given the rows that the driver draws, and chooses among them."""
        X, weights, start = with_start(random, size, dtype)
        drawn = seeds(X, weights, len(start))
        return X, weights, drawn.rows[0], drawn.trials

    def one_step(X: Floats, weights: Floats, start: Floats) -> Any:
        running = Running(start.astype(np.float64), np.ones(len(start)))
        return step(ArrayRows(convert(X), weights, dtype=float), running, 0, stream(0))[0][:2]

    return [
        Entry(
            f"kmeans.{name}",
            with_start,
            lambda X, weights, start: lloyd(ArrayRows(convert(X), weights), start, N_ROUNDS, 0)[:3],
            lambda X, weights, start: reference.lloyd(X, weights, start, N_ROUNDS),
            tolerance=1e-9,  # a float32 centre may round the other way, and move the inertia
        ),
        Entry(
            f"kmeans_plusplus.{name}",
            with_draws,
            lambda X, weights, _, trials: seeds(X, weights, 1 + len(trials)).rows,
            reference.greedy_seeds,
        ),
        Entry(
            f"mini_batch.{name}",
            with_start,
            one_step,
            lambda X, w, start: reference.mini_batch_step(X, w, start, np.ones(len(start))),
        ),
    ]


def _lvq_sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X = blobs(random, size, N_COLUMNS, dtype)
    y, start = labels_of(random, X, 3), X[:MOST_CLUSTERS]
    return X, y, start, y[: len(start)], 0.1, size % 2 == 1


def _lvq(X: Floats, y: Ints, start: Floats, labels: Ints, rate: float, decays: bool) -> Floats:
    prototypes = Prototypes(start.astype(np.float64), labels, np.zeros(len(start)))
    present(frozen(X), y, np.arange(len(X)), prototypes, rate, decays)
    return prototypes.points


ENTRIES = [
    *_entries("dense", blobs, np.asarray),
    *_entries("sparse", mostly_zeros, sparse.csr_array),
    Entry("lvq", _lvq_sample, _lvq, reference.lvq),
]
