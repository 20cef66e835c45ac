"""Collectors keep the neighbours that tiles, trees and matrices offer them.

`limits[q]` is the largest total that query q could still want. Neighbours are ordered by total,
and equal totals by row.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.distance.tiles import WIDEST_STRIP
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel, strategy

NO_ROW = np.iinfo(np.int64).max
# Lists up to this long are kept in order by shifting, which mispredicts less than a heap does.
SHORT_LIST = 32


class Lists(NamedTuple):
    """List q is `starts[q]:starts[q + 1]` of the other two arrays."""

    starts: Ints
    rows: Ints
    values: Floats

    def where(self, keep: Any) -> "Lists":
        """Return the lists without the entries where `keep` is false."""
        dropped = np.flatnonzero(~keep)
        if len(dropped) == 0:
            return self
        starts = self.starts - np.searchsorted(dropped, self.starts)
        return Lists(starts, self.rows[keep], self.values[keep])

    def by_row(self) -> "Lists":
        """Return each list in the order of its rows."""
        shape = len(self.starts) - 1, self.rows.max(initial=0) + 1
        matrix = sparse.csr_array((self.values, self.rows, self.starts), shape)
        matrix.sort_indices()
        return Lists(self.starts, matrix.indices.astype(np.int64, copy=False), matrix.data)


@inline
def _after(total: float, row: int, other_total: float, other_row: int) -> bool:
    return (total > other_total) | ((total == other_total) & (row > other_row))


@inline
def _sift(totals: Floats, rows: Ints, place: int, size: int, total: float, row: int) -> None:
    """Put an entry in the max-heap at `place`, or as far below as it belongs."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _after(totals[child + 1], rows[child + 1], totals[child], rows[child])
        if not _after(totals[child], rows[child], total, row):
            break
        totals[place], rows[place] = totals[child], rows[child]
        place = child
    totals[place], rows[place] = total, row


@strategy
class KNearest(NamedTuple):
    """The k best of each query, in a max-heap. Short heaps are fully sorted, the worst first."""

    limits: Floats
    totals: Floats  # (n_queries, k)
    rows: Ints

    def wants(self, q: int, row: int, total: float) -> bool:
        return _after(self.totals[q, 0], self.rows[q, 0], total, row)

    def offer(self, q: int, row: int, total: float) -> None:
        totals, rows = self.totals[q], self.rows[q]
        if not _after(totals[0], rows[0], total, row):
            return
        if len(rows) > SHORT_LIST:
            _sift(totals, rows, 0, len(rows), total, row)
        else:
            place = 1
            while place < len(rows) and _after(totals[place], rows[place], total, row):
                totals[place - 1], rows[place - 1] = totals[place], rows[place]
                place += 1
            totals[place - 1], rows[place - 1] = total, row
        self.limits[q] = totals[0]


@strategy
class Within(NamedTuple):
    """Every offer, in the order made. `offers` goes on counting when the arrays are full."""

    limits: Floats
    queries: Ints
    rows: Ints
    totals: Floats
    offers: Ints  # one number

    def wants(self, q: int, row: int, total: float) -> bool:
        return total <= self.limits[q]

    def offer(self, q: int, row: int, total: float) -> None:
        place = np.uint64(self.offers[0])
        if place < len(self.rows):
            self.queries[place], self.rows[place], self.totals[place] = q, row, total
        self.offers[0] += 1


def _ends(dtype: Any) -> tuple[float, float]:
    """Return a limit that wants no total, and one that wants all but those of padding."""
    if np.issubdtype(dtype, np.integer):
        return np.iinfo(dtype).min, np.iinfo(dtype).max - 1.0
    return -np.inf, float(np.finfo(dtype).max)


def _padded_limits(limits: Any, n_queries: int, dtype: Any) -> Floats:
    """Return finite limits in whole strips, so that neither kind of padding is ever offered."""
    lowest, highest = _ends(dtype)
    padded = np.full(n_queries + WIDEST_STRIP, lowest, dtype)
    padded[:n_queries] = np.minimum(limits, highest)
    return padded


def k_nearest(n_queries: int, k: int, dtype: Any = np.float64) -> KNearest:
    """Return an empty collector for totals of this dtype."""
    far, shape = _ends(dtype)[1], (n_queries, k)
    return KNearest(
        _padded_limits(far, n_queries, dtype), np.full(shape, far), np.full(shape, NO_ROW)
    )


def collect_within(
    limits: Floats, search: Callable[[Within], object], expected: int, dtype: Any = np.float64
) -> Within:
    """Run a search, again with more room if it offers more than `expected` pairs."""
    padded = _padded_limits(limits, len(limits), dtype)
    while True:
        require_memory(36 * expected, f"A list of {expected:,} neighbours")
        arrays = (np.empty(expected, kind) for kind in (np.int32, np.int64, np.float64))
        found = Within(padded, next(arrays), next(arrays), next(arrays), np.zeros(1, np.int64))
        search(found)
        count = int(found.offers[0])
        if count <= expected:
            queries, rows, totals = (array[:count] for array in found[1:4])
            return found._replace(queries=queries, rows=rows, totals=totals)
        expected = count


@kernel
def _group(keys: Ints, members: Ints, values: Floats, lists: Lists) -> None:
    """Sort by counting, stably. `lists.starts` comes as zeros, with one spare at the end."""
    ends = lists.starts[1:]
    for key in keys:
        ends[np.uint64(key + 1)] += 1
    for key in range(1, len(ends)):
        ends[key] += ends[key - 1]
    for i in range(len(keys)):
        key = np.uint64(keys[i])
        place = np.uint64(ends[key])
        lists.rows[place], lists.values[place] = members[i], values[i]
        ends[key] += 1


def grouped(keys: Ints, members: Ints, values: Floats, n_keys: int) -> Lists:
    """Return one list of members and values for each key."""
    lists = Lists(np.zeros(n_keys + 2, np.int64), np.empty_like(members), np.empty_like(values))
    _group(keys, members, values, lists)
    return lists._replace(starts=lists.starts[:-1])


@kernel
def sort_lists(lists: Lists) -> None:
    """Sort each list by value, and equal values by row."""
    for q in range(len(lists.starts) - 1):
        totals = lists.values[lists.starts[q] : lists.starts[q + 1]]
        rows = lists.rows[lists.starts[q] : lists.starts[q + 1]]
        size = len(rows)
        if size > SHORT_LIST:
            for place in range(size // 2 - 1, -1, -1):
                _sift(totals, rows, place, size, totals[place], rows[place])
            for last in range(size - 1, 0, -1):
                total, row = totals[last], rows[last]
                totals[last], rows[last] = totals[0], rows[0]
                _sift(totals, rows, 0, last, total, row)
            continue
        for i in range(size // 2):  # `KNearest` leaves the worst first
            j = size - 1 - i
            totals[i], totals[j], rows[i], rows[j] = totals[j], totals[i], rows[j], rows[i]
        for i in range(1, size):
            place, total, row = i, totals[i], rows[i]
            while place and _after(totals[place - 1], rows[place - 1], total, row):
                totals[place], rows[place] = totals[place - 1], rows[place - 1]
                place -= 1
            totals[place], rows[place] = total, row


def as_lists(found: KNearest) -> Lists:
    """Return a view of the collector's heaps as lists."""
    starts = np.arange(0, found.rows.size + 1, found.rows.shape[1])
    return Lists(starts, found.rows.reshape(-1), found.totals.reshape(-1))
