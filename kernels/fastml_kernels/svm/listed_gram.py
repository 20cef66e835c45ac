"""Gram matrices whose rows are listed in memory a few at a time: sparse, given and called ones."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import magnitude
from fastml_kernels.distance.sparse import InvertedRows, Prepared, prepare
from fastml_kernels.runtime.arrays import (
    Floats,
    Ints,
    Matrix,
    csr_of,
    frozen,
    shifted,
    sparse_origin,
    working,
)
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.simd import (
    convert,
    fma,
    load,
    load_some,
    prefetch,
    store_some,
    strip_lanes,
)
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count
from fastml_kernels.svm.functions import Finish, KernelFunction
from fastml_kernels.svm.gram import Columns, Costs, Sink, check_size

# Values listed at once. Fewer stay in cache; more spend less time in Python.
VALUES_AT_ONCE, FEWEST_ROWS = 2**17, 16
# Listing one value, and each pair of stored values behind it, in multiply-adds of the tiles.
VALUE_COST, PAIR_COST = 60.0, 20.0
# Rounding, as a share of the largest value. A sparse total may have cancelled some digits.
ROUNDING = 2.0**-49
AS_GIVEN = KernelFunction("linear").finish


@kernel
def _pour_values(finish: Finish, totals: Floats, sink: Sink) -> None:
    n, width = len(sink.sums), strip_lanes(totals)
    for r in range(len(totals)):
        for j in range(0, n, width):
            values = finish.of(load_some(totals, (r, j), width, n - j))
            if sink.slots[r] >= 0:
                store_some(sink.kept, (sink.slots[r], j), convert(values, sink.kept), n - j)
            total = fma(values, load(sink.weights, r, 1), load_some(sink.sums, j, width, n - j))
            store_some(sink.sums, j, total, n - j)


def _in_pieces(pour_some: Callable[[Ints, Sink], None], n_values: float) -> Columns:
    """Return the columns whose rows the function pours, about `n_values` values at a time."""

    def pour_rows(which: Ints, sink: Sink, n_threads: int) -> None:
        n = len(sink.sums)

        def pour(cut: slice) -> Floats:
            part = Sink(sink.weights[cut], np.zeros(n), sink.slots[cut], sink.kept)
            pour_some(which[cut], part)
            return part.sums

        cuts = spans(len(which), max(FEWEST_ROWS, n_values / n))
        n_threads = thread_count(n_threads, VALUE_COST * len(which) * n)
        for wave in spans(len(cuts), FEWEST_ROWS * n_threads):
            for sums in parallel_map(pour, cuts[wave], n_threads):
                np.add(sink.sums, sums, out=sink.sums)

    return pour_rows


def _listed(
    totals: Callable[[Ints], Floats], finish: Finish, n_values: float = VALUES_AT_ONCE
) -> Columns:
    """Return the columns whose rows the function lists."""
    return _in_pieces(
        lambda rows, sink: _pour_values(finish, frozen(totals(rows), np.float64), sink), n_values
    )


class _ListedGram:
    dtype: Any = np.float64
    costs, is_worth_keeping = Costs(0.0, VALUE_COST), True
    largest, is_thread_safe = 0.0, True

    @property
    def error(self) -> float:
        return ROUNDING * self.largest

    def rough(self) -> None:
        return None


class SparseGram(_ListedGram):
    """The `Gram` of CSR rows. With `centre`, the linear kernel is about `origin`."""

    def __init__(self, function: KernelFunction, X: Matrix, centre: bool = False) -> None:
        self._function, self._X, self._is_linear = function, X, function.name == "linear"
        # Among themselves the rows need only the columns that they use, and may be moved.
        used, columns = np.unique(X.indices, return_inverse=True)
        own = sparse.csr_array((X.data, columns, X.indptr), (X.shape[0], max(1, len(used))), float)
        origin = sparse_origin(own) * (function.is_radial or (centre and self._is_linear))
        self._own, self.origin = shifted(own, origin), np.zeros(X.shape[1] * self._is_linear)
        if self._is_linear:
            self.origin[used] = origin[: len(used)]
        with np.errstate(over="ignore"):
            self.largest = check_size(function.largest(self._own.power(2).sum(axis=1).max()))
        n_pairs = float(np.square(np.bincount(columns) / X.shape[0]).sum())
        self.costs = Costs(0.0, VALUE_COST + PAIR_COST * n_pairs)
        if self._is_linear:
            self.costs, self.is_worth_keeping = Costs(PAIR_COST * X.nnz / X.shape[0], 0.0), False

    @lazy
    def _own_queries(self) -> Prepared:
        return prepare(self._function.metric, self._own)

    @lazy
    def _queries(self) -> Prepared:
        return prepare(self._function.metric, self._X)

    def columns(self, chosen: Ints, others: Matrix | None = None) -> Columns:
        queries = self._own_queries if others is None else self._queries

        @functools.cache
        def index() -> InvertedRows:
            Y = queries.part(chosen) if others is None else csr_of(others[chosen])
            return InvertedRows(self._function.metric, Y)

        @functools.cache
        def own_rows() -> Matrix:
            return self._own[chosen]

        def pour_rows(which: Ints, sink: Sink, n_threads: int) -> None:
            if self._is_linear and others is None and not sink.kept.size:
                np.add(sink.sums, own_rows() @ (sink.weights @ self._own[which]), out=sink.sums)
            else:
                totals, finish = index().totals, self._function.finish
                _listed(lambda rows: totals(queries.part(rows)), finish)(which, sink, n_threads)

        return pour_rows


@kernel
def _pour_given(K: Floats, rows: Ints, columns: Ints, sink: Sink) -> None:
    """Each value may be in a cache line of its own, so the next row's are fetched meanwhile."""
    for r in range(len(rows)):
        source, coming, weight = K[rows[r]], K[rows[min(r + 1, len(rows) - 1)]], sink.weights[r]
        for j in range(len(columns)):
            prefetch(coming, columns[j])
            value = source[np.uint64(columns[j])]
            sink.sums[j] += weight * value
            if sink.slots[r] >= 0:
                sink.kept[sink.slots[r], j] = value


class GivenGram(_ListedGram):
    """A precomputed `Gram`, whose values are at most `largest` in size."""

    is_worth_keeping = False

    def __init__(self, K: Floats, largest: float) -> None:
        self._K, self.largest = working(K), check_size(largest)

    def columns(self, chosen: Ints, others: Matrix | None = None) -> Columns:
        def pour(rows: Ints, sink: Sink) -> None:
            _pour_given(self._K, frozen(rows), frozen(chosen), sink)

        return _in_pieces(pour, VALUES_AT_ONCE)


class CalledGram(_ListedGram):
    """The `Gram` whose blocks come from `call(rows, columns)`."""

    costs, is_thread_safe = Costs(0.0, 10 * VALUE_COST), False

    def __init__(self, call: Callable[[Ints, Ints], Floats]) -> None:
        self._call = call
        self._values(np.arange(1), np.arange(1))

    def _values(self, chosen: Ints, rows: Ints) -> Floats:
        values = self._call(rows, chosen)
        self.largest = max(self.largest, check_size(magnitude(values, 1)))
        return values

    def columns(self, chosen: Ints, others: Matrix | None = None) -> Columns:
        pour = _listed(functools.partial(self._values, chosen), AS_GIVEN, 8 * VALUES_AT_ONCE)
        return lambda which, sink, _: pour(which, sink, 1)
