"""Entries for DBSCAN, the hierarchies and the validity indices, which all start from a space."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml_kernels.cluster.dbscan.dual_tree import Density, dbscan
from fastml_kernels.cluster.dbscan.expansion import dbscan_by_screen, dbscan_of_space
from fastml_kernels.cluster.hierarchy.agglomerate import RULES, agglomerate
from fastml_kernels.cluster.hierarchy.dendrogram import cut
from fastml_kernels.cluster.hierarchy.divisive import divide
from fastml_kernels.distance.space import Space, dense_space
from fastml_kernels.metrics.cluster_distances import separation
from fastml_kernels.reference import density, hierarchy, metrics
from fastml_kernels.registry.distance import COSINE, EUCLIDEAN, MINKOWSKIS, NamedMetric
from fastml_kernels.registry.entry import Entry, blobs
from fastml_kernels.runtime.arrays import Floats, Ints

# The references hold every distance, and a hierarchy's search them all for each merge.
MOST_ROWS, MOST_LEAVES = 1601, 281


def _space(metric: NamedMetric, X: Floats) -> Space:
    return dense_space(metric.strategy(X.shape[1]), X)


def _distances(metric: NamedMetric, X: Floats) -> Floats:
    return metric.distances(X, X) * (1 - np.eye(len(X)))


def _dbscan(way: str, metric: NamedMetric, n_columns: int = 3) -> Entry:
    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        X = blobs(random, min(size, MOST_ROWS), n_columns, dtype)
        eps = 1.001 * np.quantile(metric.distances(X[:16], X), min(1, 4 / len(X))) + 1e-9
        return X, Density(eps, 4, random.integers(3, size=len(X)) * 1.0 if size % 2 else None)

    def driver(X: Floats, settings: Density) -> Any:
        space = _space(metric, X)
        if way == "blocks":
            return dbscan_of_space(space, settings)
        screened = dbscan_by_screen(space, settings) if way == "screen" else None
        return screened or dbscan(metric.strategy(n_columns), space.rows(), settings)

    def by_definition(X: Floats, settings: Density) -> Any:
        return density.dbscan(_distances(metric, X), *settings)

    return Entry(f"dbscan.{way}.{metric.name}", sample, driver, by_definition)


def _leaves(n_columns: int) -> Any:
    return lambda random, size, dtype: (
        blobs(random, min(size + 1, MOST_LEAVES), n_columns, dtype),
    )


def _linkage(linkage: str, metric: NamedMetric = EUCLIDEAN, n_columns: int = 3) -> Entry:
    return Entry(
        f"linkage.{linkage}.{'wide' if n_columns > 3 else metric.name}",
        _leaves(n_columns),
        lambda X: agglomerate(_space(metric, X), linkage),
        lambda X: hierarchy.agnes(_distances(metric, X), linkage),
    )


def _constrained(linkage: str, metric: NamedMetric = EUCLIDEAN) -> Entry:
    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
        (X,) = _leaves(3)(random, size, dtype)
        path = np.stack([np.arange(len(X) - 1), np.arange(1, len(X))], axis=1)
        return X, np.concatenate([path, random.integers(len(X), size=(len(X), 2))])

    def by_definition(X: Floats, pairs: Ints) -> Floats:
        linked = np.zeros((len(X), len(X)), bool)
        linked[tuple(pairs.T)] = True
        return hierarchy.agnes(_distances(metric, X), linkage, linked | linked.T)

    return Entry(
        f"constrained.{linkage}.{metric.name}",
        sample,
        lambda X, pairs: agglomerate(_space(metric, X), linkage, pairs),
        by_definition,
    )


def _tree_and_count(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, int]:
    (X,) = _leaves(3)(random, size, dtype)
    return agglomerate(_space(EUCLIDEAN, X), "single"), 2 + len(X) // 3


def _labelled(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
    X = blobs(random, min(size + 1, MOST_ROWS), 19, dtype)
    return X, random.permutation(np.arange(len(X)) % 7)


def _for_each_metric() -> Iterator[Entry]:
    for metric in [*MINKOWSKIS, COSINE]:
        entries = (
            _dbscan("tree", metric),
            _linkage("single", metric),
            _constrained("single", metric),
        )
        yield from (entry._replace(is_variant=metric is not EUCLIDEAN) for entry in entries)


ENTRIES = [
    *_for_each_metric(),
    _dbscan("screen", EUCLIDEAN, 45),
    _dbscan("blocks", EUCLIDEAN),
    *map(_linkage, RULES),
    *map(_constrained, RULES),
    _linkage("ward", n_columns=1500),
    Entry(
        "divisive",
        _leaves(3),
        lambda X: hierarchy.cophenetic(divide(_space(EUCLIDEAN, X))),
        lambda X: hierarchy.diana(_distances(EUCLIDEAN, X)),
    ),
    Entry(
        "cut",
        _tree_and_count,
        lambda matrix, count: (labels := cut(matrix, count))[:, None] == labels,
        lambda matrix, count: hierarchy.cophenetic(matrix) < matrix[1 - count, 2],
    ),
    Entry(
        "separation",
        _labelled,
        lambda X, labels: separation(_space(EUCLIDEAN, X), labels),
        lambda X, labels: metrics.separation(_distances(EUCLIDEAN, X), labels),
    ),
]
