"""Entries for k-means on dense and sparse rows, LVQ, DBSCAN, HDBSCAN and the hierarchies."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.cluster.dbscan.definitions import DBSCANSettings
from fastml_kernels.cluster.dbscan.dual_tree import dbscan_by_tree
from fastml_kernels.cluster.dbscan.expansion import (
    MAX_MEAN_NEIGHBOURS,
    dbscan_by_blocks,
    dbscan_by_brute_force,
)
from fastml_kernels.cluster.hdbscan.condensed_tree import condense
from fastml_kernels.cluster.hdbscan.hierarchy import hierarchy_of, labels_at_distance
from fastml_kernels.cluster.hdbscan.selection import (
    SelectionSettings,
    label_samples,
    select_clusters,
)
from fastml_kernels.cluster.hierarchy.agglomerate import LANCE_WILLIAMS_LINKAGES, agglomerate
from fastml_kernels.cluster.hierarchy.dendrogram import HEIGHT, cut_tree
from fastml_kernels.cluster.hierarchy.divisive import diana
from fastml_kernels.cluster.kmeans.centres import distances_to, nearest_labels
from fastml_kernels.cluster.kmeans.lloyd import lloyd
from fastml_kernels.cluster.kmeans.minibatch import (
    MiniBatchSettings,
    MiniBatchState,
    mini_batch_kmeans,
    mini_batch_step,
)
from fastml_kernels.cluster.kmeans.sampling import weighted_indices
from fastml_kernels.cluster.kmeans.seeding import Seeds, kmeans_plusplus
from fastml_kernels.cluster.lvq import Prototypes, lvq_epoch
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.distance.space import Space, dense_space
from fastml_kernels.distance.spanning_tree import reachability_tree
from fastml_kernels.reference import cluster as reference
from fastml_kernels.registry.distance import COSINE, EUCLIDEAN, MINKOWSKIS, NamedMetric
from fastml_kernels.registry.entry import Entry, blobs, labels_of, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.streams import stream

N_FEATURES, MAX_CLUSTERS, N_ITER = 45, 21, 5
# The references hold every distance, and a hierarchy's search them all for each merge.
MAX_DBSCAN_SAMPLES, MAX_HIERARCHY_SAMPLES = 1601, 281


class _RowsInBlocks(ArrayRows):
    """Rows that no kernel gets all at once, like those of a Dask array."""

    def in_one_block(self, n_sums: int, work: float) -> None:
        return None


def _kmeans_entries(
    name: str,
    rows: Callable[..., Floats],
    convert: Callable[..., Matrix],
    source: type[ArrayRows] = ArrayRows,
) -> list[Entry]:
    def with_init(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        X = rows(random, size, N_FEATURES, dtype)
        return X, random.uniform(0.5, 2, size), X[: min(MAX_CLUSTERS, size // 4 + 1)]

    def with_empty_cluster(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        X, weights, init = with_init(random, size + 8, dtype)
        return X, weights, np.vstack([init, init[:1] + 100])

    def seeds(X: Floats, weights: Floats, k: int) -> Seeds:
        return kmeans_plusplus(source(convert(X), weights), k, stream(0))

    def with_draws(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        """The reference is given the rows that the driver draws, and chooses among them."""
        X, weights, init = with_init(random, size, dtype)
        drawn = seeds(X, weights, len(init))
        return X, weights, drawn.indices[0], drawn.candidates

    def with_batches(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        """The reference is given the batches that the driver draws."""
        X, weights, init = with_init(random, size, dtype)
        draw = weighted_indices(ArrayRows(X, weights), stream(0))
        return X, weights, init, draw(N_ITER * size).reshape(N_ITER, size)

    def run_lloyd(X: Floats, weights: Floats, init: Floats) -> Any:
        result = lloyd(source(convert(X), weights), init, N_ITER, tol=0)
        return result.centres, result.labels, result.inertia

    def one_step(X: Floats, weights: Floats, init: Floats) -> Any:
        state = MiniBatchState(centres=init.astype(np.float64), counts=np.ones(len(init)))
        state = mini_batch_step(source(convert(X), weights, dtype=float), state, 0, stream(0))
        return state.centres, state.counts

    def all_steps(X: Floats, weights: Floats, init: Floats, batches: Ints) -> Any:
        state = MiniBatchState(centres=init.astype(np.float64), counts=np.ones(len(init)))
        settings = MiniBatchSettings(
            batches.shape[1], len(batches), tol=0, max_no_improvement=None, reassignment_ratio=0
        )
        state = mini_batch_kmeans(source(convert(X), weights), state, settings, stream(0)).state
        return state.centres, state.counts

    iterations = Entry(
        f"kmeans.{name}",
        with_init,
        run_lloyd,
        lambda X, weights, init: reference.lloyd(X, weights, init, N_ITER),
        tolerance=1e-9,  # a float32 centre may round the other way, and move the inertia
    )
    runs = [
        iterations,
        iterations._replace(
            name=f"kmeans.{name}.empty_cluster", sample=with_empty_cluster, is_variant=True
        ),
        Entry(
            f"kmeans_plusplus.{name}",
            with_draws,
            lambda X, weights, _, candidates: seeds(X, weights, 1 + len(candidates)).indices,
            reference.greedy_kmeans_plusplus,
        ),
        Entry(
            f"mini_batch.{name}.run",
            with_batches,
            all_steps,
            lambda X, _, init, batches: reference.mini_batch_kmeans(X, init, batches),
        ),
    ]
    if source is _RowsInBlocks:  # only runs of many passes ask for one block
        return [entry._replace(is_variant=True) for entry in runs]
    return [
        *runs,
        Entry(
            f"kmeans_assignment.{name}",
            with_init,
            lambda X, _, centres: nearest_labels(source(convert(X)), centres),
            lambda X, _, centres: reference.assign_to_nearest_centre(X, centres)[0],
        ),
        Entry(
            f"kmeans_distances.{name}",
            with_init,
            lambda X, _, centres: distances_to(source(convert(X)), centres),
            lambda X, _, centres: EUCLIDEAN.distances(X, centres),
        ),
        Entry(
            f"mini_batch.{name}",
            with_init,
            one_step,
            lambda X, w, init: reference.mini_batch_step(X, w, init, np.ones(len(init))),
        ),
    ]


def _lvq_sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X = blobs(random, size, N_FEATURES, dtype)
    y, init = labels_of(random, X, 3), X[:MAX_CLUSTERS]
    return X, y, init, y[: len(init)], 0.1, size % 2 == 1


def _lvq(
    X: Floats, y: Ints, init: Floats, labels: Ints, learning_rate: float, is_decaying: bool
) -> Floats:
    prototypes = Prototypes(init.astype(np.float64), labels, np.zeros(len(init)))
    lvq_epoch(frozen(X), y, np.arange(len(X)), prototypes, learning_rate, is_decaying)
    return prototypes.vectors


def _space(metric: NamedMetric, X: Floats) -> Space:
    return dense_space(metric.strategy(X.shape[1]), X)


def _distances(metric: NamedMetric, X: Floats) -> Floats:
    return metric.distances(X, X) * (1 - np.eye(len(X)))


def _dbscan(method: str, metric: NamedMetric, n_features: int = 3, n_neighbours: int = 4) -> Entry:
    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        X = blobs(random, min(size, MAX_DBSCAN_SAMPLES), n_features, dtype)
        eps = 1.001 * np.quantile(metric.distances(X[:16], X), min(1, n_neighbours / len(X))) + 1e-9
        sample_weight = random.integers(3, size=len(X)) * 1.0 if size % 2 else None
        return X, DBSCANSettings(eps, min_samples=4, sample_weight=sample_weight)

    def driver(X: Floats, settings: DBSCANSettings) -> Any:
        space = _space(metric, X)
        if method in ("blocks", "recomputed"):
            return dbscan_by_blocks(space, settings)
        result = dbscan_by_brute_force(space, settings) if method == "brute_force" else None
        return result or dbscan_by_tree(
            metric.strategy(n_features), space.prepared_points(), settings
        )

    def by_definition(X: Floats, settings: DBSCANSettings) -> Any:
        return reference.dbscan(_distances(metric, X), *settings)

    return Entry(f"dbscan.{method}.{metric.name}", sample, driver, by_definition)


def _hierarchy_sample(n_features: int) -> Any:
    return lambda random, size, dtype: (
        blobs(random, min(size + 1, MAX_HIERARCHY_SAMPLES), n_features, dtype),
    )


def _linkage(linkage: str, metric: NamedMetric = EUCLIDEAN, n_features: int = 3) -> Entry:
    return Entry(
        f"linkage.{linkage}.{'wide' if n_features > 3 else metric.name}",
        _hierarchy_sample(n_features),
        lambda X: agglomerate(_space(metric, X), linkage),
        lambda X: reference.agnes(_distances(metric, X), linkage),
    )


def _distant_groups(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
    """Return two groups so far apart that the float32 filter resolves no distance within one."""
    (X,) = _hierarchy_sample(101)(random, size, dtype)
    X[::2, 0] += 1e5
    return (X,)


def _constrained(linkage: str, metric: NamedMetric = EUCLIDEAN) -> Entry:
    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
        (X,) = _hierarchy_sample(3)(random, size, dtype)
        path = np.stack([np.arange(len(X) - 1), np.arange(1, len(X))], axis=1)
        return X, np.concatenate([path, random.integers(len(X), size=(len(X), 2))])

    def by_definition(X: Floats, pairs: Ints) -> Floats:
        connected = np.zeros((len(X), len(X)), bool)
        connected[tuple(pairs.T)] = True
        return reference.agnes(_distances(metric, X), linkage, connected | connected.T)

    return Entry(
        f"constrained.{linkage}.{metric.name}",
        sample,
        lambda X, pairs: agglomerate(_space(metric, X), linkage, pairs),
        by_definition,
    )


def _tree_and_count(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, int]:
    (X,) = _hierarchy_sample(3)(random, size, dtype)
    return agglomerate(_space(EUCLIDEAN, X), "single"), 2 + len(X) // 3


def _reachability(metric: NamedMetric, n_features: int = 3) -> Entry:
    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
        """Groups that lie apart have no listed neighbours in each other, so they are searched."""
        (X,) = _hierarchy_sample(n_features)(random, size + 2, dtype)
        X[:, 0] += 9 * random.integers(-2, 3, len(X))
        return (X,)

    def driver(X: Floats) -> Floats:
        tree = reachability_tree(_space(metric, X), k=4, alpha=1.25)
        return reference.cophenetic(hierarchy_of(tree).matrix)

    def by_definition(X: Floats) -> Floats:
        weights = reference.mutual_reachability(_distances(metric, X), 4, alpha=1.25)
        return reference.minimax_distances(weights)

    name = "wide" if n_features > 3 else metric.name
    return Entry(f"spanning_tree.{name}", sample, driver, by_definition)


def _doubled_rows(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
    """Return whole numbers with every row twice, so that every core distance is tied."""
    X = blobs(random, min(size, MAX_HIERARCHY_SAMPLES) // 2 + 3, 3, dtype)
    return (np.tile(np.round(8 * X), (2, 1)),)


def _hdbscan(X: Floats) -> tuple[Ints, Floats]:
    tree = condense(hierarchy_of(reachability_tree(_space(EUCLIDEAN, X), k=5)), min_cluster_size=6)
    labels, probabilities = label_samples(tree, select_clusters(tree, SelectionSettings()), 0)
    return np.where(labels < 0, -1, (labels[:, None] == labels).argmax(axis=1)), probabilities


def _for_each_metric() -> Iterator[Entry]:
    for metric in [*MINKOWSKIS, COSINE]:
        entries = (
            _dbscan("tree", metric),
            _linkage("single", metric),
            _constrained("single", metric),
            _reachability(metric),
        )
        yield from (entry._replace(is_variant=metric is not EUCLIDEAN) for entry in entries)


ENTRIES = [
    *_kmeans_entries("dense", blobs, np.asarray),
    *_kmeans_entries("sparse", mostly_zeros, sparse.csr_array),
    *_kmeans_entries("dense_blocks", blobs, np.asarray, _RowsInBlocks),
    *_kmeans_entries("sparse_blocks", mostly_zeros, sparse.csr_array, _RowsInBlocks),
    Entry("lvq", _lvq_sample, _lvq, reference.lvq),
    *_for_each_metric(),
    _dbscan("brute_force", EUCLIDEAN, 45),
    _dbscan("blocks", EUCLIDEAN),
    _dbscan("recomputed", EUCLIDEAN, n_neighbours=2 * MAX_MEAN_NEIGHBOURS),
    _reachability(EUCLIDEAN, n_features=45),
    Entry(
        "hdbscan",
        _doubled_rows,
        _hdbscan,
        lambda X: reference.hdbscan(reference.mutual_reachability(_distances(EUCLIDEAN, X), 5), 6),
    ),
    Entry(
        "hdbscan.cut",
        lambda random, size, dtype: _tree_and_count(random, size, dtype)[:1],
        lambda matrix: (labels := labels_at_distance(matrix, 0.5, 1))[:, None] == labels,
        lambda matrix: reference.cophenetic(matrix) < 0.5,
    ),
    *map(_linkage, LANCE_WILLIAMS_LINKAGES),
    *map(_constrained, LANCE_WILLIAMS_LINKAGES),
    _linkage("ward", n_features=101),
    _linkage("ward")._replace(name="linkage.ward.distant", sample=_distant_groups, is_variant=True),
    Entry(
        "divisive",
        _hierarchy_sample(3),
        lambda X: reference.cophenetic(diana(_space(EUCLIDEAN, X))),
        lambda X: reference.diana(_distances(EUCLIDEAN, X)),
    ),
    Entry(
        "cut",
        _tree_and_count,
        lambda matrix, count: (labels := cut_tree(matrix, count))[:, None] == labels,
        lambda matrix, count: reference.cophenetic(matrix) < matrix[1 - count, HEIGHT],
    ),
]
