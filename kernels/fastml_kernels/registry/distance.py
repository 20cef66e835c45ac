"""Entries for the distance engine: each metric, with each way to use it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance import metrics, search, votes
from fastml_kernels.distance.choice import index_for
from fastml_kernels.distance.dot_products import quick_pairwise
from fastml_kernels.distance.pairwise import pairwise
from fastml_kernels.reference import distance as reference
from fastml_kernels.registry.entry import Entry, blobs, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Matrix, csr_of

MOST_QUERIES, NEIGHBOURS = 500, 10


class NamedMetric(NamedTuple):
    """Weighted Minkowski of power p, or cosine if p is None."""

    name: str
    p: float | None
    is_weighted: bool = False

    def strategy(self, n_columns: int) -> metrics.Metric:
        if self.p is None:
            return metrics.cosine(n_columns)
        weights = np.linspace(0.5, 2, n_columns) if self.is_weighted else None
        return metrics.minkowski(self.p, n_columns, weights)

    def distances(self, X: Floats, Y: Floats) -> Floats:
        if self.p is None:
            return reference.cosine(X, Y)
        weights = np.linspace(0.5, 2, X.shape[1]) if self.is_weighted else 1.0
        return reference.minkowski(X, Y, self.p, weights)


class _Layout(NamedTuple):
    """Rows that suit one kind of index."""

    name: str
    rows: Callable[[np.random.Generator, int, int, Any], Floats]
    n_columns: int
    convert: Callable[[Floats], Matrix] = np.asarray

    def sample(self, random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
        """Return queries, and the rows to search."""
        rows = self.rows(random, size + min(size, MOST_QUERIES), self.n_columns, dtype)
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
    NamedMetric("steep_minkowski", 12, is_weighted=True),
]
TILES = _Layout("tiles", blobs, 19)
NARROW = _Layout("narrow", blobs, 13)  # too few columns for the grid
WIDE = _Layout("wide", blobs, 131)
TREE = _Layout("tree", blobs, 3)
SPARSE = _Layout("sparse", mostly_zeros, 101, csr_of)


def _pairwise(metric: NamedMetric, layout: _Layout) -> Entry:
    def driver(X: Floats, Y: Floats) -> Floats:
        dtype = X.dtype if metric in (EUCLIDEAN, COSINE) else np.float64
        measure = quick_pairwise if layout is WIDE else pairwise
        return measure(metric.strategy(X.shape[1]), layout.convert(X), layout.convert(Y), dtype)

    return Entry(f"pairwise.{layout.name}.{metric.name}", layout.sample, driver, metric.distances)


def _nearest(metric: NamedMetric, layout: _Layout) -> Entry:
    def driver(queries: Floats, X: Floats) -> Any:
        index = layout.indexed(metric, X)
        return search.nearest(index, layout.convert(queries), min(NEIGHBOURS, len(X)))

    def by_sorting(queries: Floats, X: Floats) -> Any:
        return reference.nearest(metric.distances(queries, X), NEIGHBOURS)

    return Entry(f"nearest.{layout.name}.{metric.name}", layout.sample, driver, by_sorting)


def _within(metric: NamedMetric, layout: _Layout) -> Entry:
    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        queries, X = layout.sample(random, size, dtype)
        return queries, X, 1.001 * np.quantile(metric.distances(queries[:8], X), 0.01)

    def driver(queries: Floats, X: Floats, radius: float) -> Any:
        radii = np.full(len(queries), radius)
        lists = search.within(layout.indexed(metric, X), layout.convert(queries), radii)
        return np.diff(lists.starts), lists.rows, lists.values

    def by_testing(queries: Floats, X: Floats, radius: float) -> Any:
        return reference.within(metric.distances(queries, X), radius)

    return Entry(f"within.{layout.name}.{metric.name}", sample, driver, by_testing)


def _near_copies(metric: NamedMetric, radius: float) -> Entry:
    """Return an entry whose radius is too small for the screen to resolve."""

    def sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        queries, X = TILES.sample(random, size, dtype)
        return X[: len(queries)] + queries / 1e5, X, radius

    return _within(metric, TILES)._replace(name=f"within.copies.{metric.name}", sample=sample)


def _ballots(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    shape = size, NEIGHBOURS
    return random.integers(7, size=shape), random.integers(1, 4, shape).astype(np.float64), 7


def _entries() -> Iterator[Entry]:
    for use in (_pairwise, _nearest, _within):
        yield from (use(metric, TILES) for metric in [*MINKOWSKIS, COSINE])
        yield from (use(metric, TREE) for metric in MINKOWSKIS if use is not _pairwise)
        yield from (use(metric, SPARSE) for metric in (EUCLIDEAN, MANHATTAN, COSINE))
    yield from (_pairwise(metric, WIDE) for metric in (EUCLIDEAN, COSINE))
    yield _nearest(EUCLIDEAN, NARROW)
    yield _near_copies(EUCLIDEAN, 1e-3)
    yield _near_copies(COSINE, 1e-7)


def _is_variant(name: str) -> bool:
    """Every metric is tried in `pairwise`, and every search with the Euclidean one."""
    return not (name.startswith("pairwise") or name.endswith("euclidean"))


ENTRIES = [
    *(entry._replace(is_variant=_is_variant(entry.name)) for entry in _entries()),
    Entry("votes", _ballots, lambda *b: (votes.majority(*b), votes.shares(*b)), reference.votes),
]
