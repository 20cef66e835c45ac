"""Entries for the distance engine: each metric, with each way to use it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance import metrics, search, votes
from fastml_kernels.distance.cell_index import CellIndex
from fastml_kernels.distance.choice import index_for
from fastml_kernels.distance.coarse_quantiser import Quantiser
from fastml_kernels.distance.dot_products import pairwise_by_blas_if_wide
from fastml_kernels.distance.inverted_file import InvertedFile
from fastml_kernels.distance.kd_search import MIN_VALUES_TO_SORT_QUERIES, QUERY_GROUP_SIZE
from fastml_kernels.distance.neighbour_lists import MAX_INSERTION_LENGTH
from fastml_kernels.distance.pairwise import pairwise
from fastml_kernels.distance.panels import SPAN
from fastml_kernels.distance.tile_index import TileIndex
from fastml_kernels.reference import distance as reference
from fastml_kernels.registry.entry import Entry, blobs, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Matrix, csr_of

MAX_QUERIES, N_NEIGHBOURS = 500, 10


class NamedMetric(NamedTuple):
    """Weighted Minkowski of power p, or cosine if p is None."""

    name: str
    p: float | None
    is_weighted: bool = False

    def strategy(self, n_features: int) -> metrics.Metric:
        if self.p is None:
            return metrics.cosine(n_features)
        weights = np.linspace(0.5, 2, n_features) if self.is_weighted else None
        return metrics.minkowski(self.p, n_features, weights)

    def distances(self, X: Floats, Y: Floats) -> Floats:
        if self.p is None:
            return reference.cosine(X, Y)
        weights = np.linspace(0.5, 2, X.shape[1]) if self.is_weighted else 1.0
        return reference.minkowski(X, Y, self.p, weights)


class _Layout(NamedTuple):
    """Rows that suit one kind of index."""

    name: str
    rows: Callable[[np.random.Generator, int, int, Any], Floats]
    n_features: int
    convert: Callable[[Floats], Matrix] = np.asarray

    def sample(self, random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
        """Return queries, and the rows to search."""
        rows = self.rows(random, size + min(size, MAX_QUERIES), self.n_features, dtype)
        return rows[size:], rows[:size]

    def indexed(self, metric: NamedMetric, X: Floats) -> search.Index:
        return index_for(metric.strategy(X.shape[1]), self.convert(X), self.name == "tree")


EUCLIDEAN = NamedMetric("euclidean", 2)
MANHATTAN = NamedMetric("manhattan", 1)
COSINE = NamedMetric("cosine", None)
MINKOWSKIS = [
    EUCLIDEAN,
    MANHATTAN,
    NamedMetric("chebyshev", np.inf),
    NamedMetric("minkowski", 2.5, is_weighted=True),
    NamedMetric("large_p_minkowski", 12, is_weighted=True),
]
TILES = _Layout("tiles", blobs, 19)
NARROW = _Layout("narrow", blobs, 13)  # too few features for the int16 filter
WIDE = _Layout("wide", blobs, 131)
TREE = _Layout("tree", blobs, 3)
SPARSE = _Layout("sparse", mostly_zeros, 101, csr_of)


def _pairwise(metric: NamedMetric, layout: _Layout) -> Entry:
    def driver(X: Floats, Y: Floats) -> Floats:
        dtype = X.dtype if metric in (EUCLIDEAN, COSINE) else np.float64
        compute = pairwise_by_blas_if_wide if layout is WIDE else pairwise
        return compute(metric.strategy(X.shape[1]), layout.convert(X), layout.convert(Y), dtype)

    return Entry(f"pairwise.{metric.name}.{layout.name}", layout.sample, driver, metric.distances)


def _mixed_dtypes() -> Entry:
    """Return an entry whose X and Y differ in dtype, which BLAS's path does not convert."""

    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
        X, Y = WIDE.sample(random, size, np.float32)
        return (X.astype(float), Y) if dtype == np.float64 else (X, Y.astype(float))

    def driver(X: Floats, Y: Floats) -> Floats:
        return pairwise_by_blas_if_wide(metrics.Euclidean(), X, Y)

    name = "pairwise.euclidean.mixed_dtypes"
    return Entry(name, sample, driver, EUCLIDEAN.distances, is_variant=True)


def _nearest(metric: NamedMetric, layout: _Layout, k: int = N_NEIGHBOURS) -> Entry:
    def driver(queries: Floats, X: Floats) -> Any:
        index = layout.indexed(metric, X)
        return search.nearest(index, layout.convert(queries), min(k, len(X)))

    def by_sorting(queries: Floats, X: Floats) -> Any:
        return reference.nearest(metric.distances(queries, X), k)

    return Entry(f"nearest.{layout.name}.{metric.name}", layout.sample, driver, by_sorting)


def _within(metric: NamedMetric, layout: _Layout) -> Entry:
    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        queries, X = layout.sample(random, size, dtype)
        return queries, X, 1.001 * np.quantile(metric.distances(queries[:8], X), 0.01)

    def driver(queries: Floats, X: Floats, radius: float) -> Any:
        radii = np.full(len(queries), radius)
        lists = search.radius_neighbours(layout.indexed(metric, X), layout.convert(queries), radii)
        return np.diff(lists.starts), lists.indices, lists.distances

    def by_definition(queries: Floats, X: Floats, radius: float) -> Any:
        return reference.within_radius(metric.distances(queries, X), radius)

    return Entry(f"within.{layout.name}.{metric.name}", sample, driver, by_definition)


def _near_copies(metric: NamedMetric, radius: float) -> Entry:
    """Return an entry whose radius is too small for the float32 filter to resolve."""

    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        queries, X = TILES.sample(random, size, dtype)
        return X[: len(queries)] + queries / 1e5, X, radius

    return _within(metric, TILES)._replace(name=f"within.copies.{metric.name}", sample=sample)


def _large_tree() -> Entry:
    """Return an entry whose tree is split level by level, and whose queries are sorted."""
    checked = slice(None, None, QUERY_GROUP_SIZE)

    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
        n_queries = 8 * QUERY_GROUP_SIZE + size
        rows = blobs(random, n_queries + MIN_VALUES_TO_SORT_QUERIES // 4 + size, 4, dtype)
        return rows[:n_queries], rows[n_queries:]

    entry = _nearest(EUCLIDEAN, TREE)
    return Entry(
        "nearest.large_tree.euclidean",
        sample,
        lambda queries, X: tuple(part[checked] for part in entry.driver(queries, X)),
        lambda queries, X: entry.reference(queries[checked], X),
    )


def _in_given_cells() -> Entry:
    """Return an entry that misses some neighbours. Large samples have over a span of cells."""
    reach = 0.0  # with more, the probes depend on how loose the bound of the k-th distance is

    def centres_of(X: Floats) -> Floats:
        return X[: min(1 + len(X) // 4, SPAN + 9)].astype(np.float64)

    def driver(queries: Floats, X: Floats) -> Any:
        centres, k = centres_of(X), min(N_NEIGHBOURS, len(X))
        labels, homes = (Quantiser(centres).homes(Z.__getitem__, len(Z), 1) for Z in (X, queries))
        file = InvertedFile(TileIndex(metrics.Euclidean(), X), centres, labels, 1)
        answer = file.search(queries, homes, file.exact_plan(k)._replace(reach=reach))
        return np.sqrt(answer.rdists), answer.rows

    def by_definition(queries: Floats, X: Floats) -> Any:
        k = min(N_NEIGHBOURS, len(X))
        return reference.nearest_in_cells(queries, X, centres_of(X), k, reach)

    return Entry("nearest.given_cells.euclidean", TILES.sample, driver, by_definition)


def _in_trained_cells(metric: NamedMetric) -> Entry:
    """Return an entry that asks for a recall of 1, which is exact."""

    def driver(queries: Floats, X: Floats) -> Any:
        index = CellIndex(metric.strategy(X.shape[1]), X)
        return index.approximate(queries, min(N_NEIGHBOURS, len(X)), recall=1.0)

    return _nearest(metric, TILES._replace(name="cells"))._replace(driver=driver)


def _votes_sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    shape = size, N_NEIGHBOURS
    return random.integers(7, size=shape), random.integers(1, 4, shape).astype(np.float64), 7


def _entries() -> Iterator[Entry]:
    for use in (_pairwise, _nearest, _within):
        yield from (use(metric, TILES) for metric in [*MINKOWSKIS, COSINE])
        yield from (use(metric, TREE) for metric in MINKOWSKIS if use is not _pairwise)
        yield from (use(metric, SPARSE) for metric in (EUCLIDEAN, MANHATTAN, COSINE))
    yield from (_pairwise(metric, WIDE) for metric in (EUCLIDEAN, COSINE))
    yield _nearest(EUCLIDEAN, NARROW)
    yield _nearest(EUCLIDEAN, TILES._replace(name="heap"), k=MAX_INSERTION_LENGTH + 9)
    yield _large_tree()
    yield _in_given_cells()
    yield from (_in_trained_cells(metric) for metric in (EUCLIDEAN, COSINE))
    yield _near_copies(EUCLIDEAN, 1e-3)
    yield _near_copies(COSINE, 1e-7)


def _is_variant(name: str) -> bool:
    """Every metric is tried in `pairwise`, and every search with the Euclidean one."""
    return not (name.startswith("pairwise") or name.endswith("euclidean"))


ENTRIES = [
    *(entry._replace(is_variant=_is_variant(entry.name)) for entry in _entries()),
    _mixed_dtypes(),
    Entry(
        "votes",
        _votes_sample,
        lambda *b: (votes.majority_vote(*b), votes.class_probabilities(*b)),
        reference.votes,
    ),
]
