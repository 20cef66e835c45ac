"""Ranks of sparse rows. Searching a column costs only as much as the node stores in it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import inline, strategy, subroutine
from fastml_kernels.tree.criteria import NARROW, add, clear
from fastml_kernels.tree.cuts import offer, scan
from fastml_kernels.tree.grower_records import COLUMN, HIGH, LOW, Node, Room
from fastml_kernels.tree.keys import random_threshold
from fastml_kernels.tree.ranks import (
    CONSTANT,
    NEEDS_LANE,
    SEARCHED,
    Encoded,
    all_columns,
    rank,
    values_by_rank,
)
from fastml_kernels.tree.sorting import LANES, PLACE, sort


class Compressed(NamedTuple):
    """Ranks by rows or by columns: line i is `starts[i]:starts[i + 1]` of the other two."""

    starts: Ints
    indices: Ints
    ranks: Ints


@subroutine
def _list_entries(ranks: "SparseRanks", column: int, entries: Ints) -> int:
    """Write the node's entries that are not zero, and return how many."""
    visit, count = ranks.visit[0], 0
    if ranks.visit[1]:
        at = ranks.latest[column] & PLACE if ranks.latest[column] >> 32 == visit else -1
        while at >= 0:
            entries[count], at, count = ranks.chain[at, 0], ranks.chain[at, 1], count + 1
        return count
    by_column = ranks.by_column
    for at in range(by_column.starts[column], by_column.starts[column + 1]):
        mark = ranks.places[by_column.indices[at]]
        entries[count] = (np.int64(by_column.ranks[at]) << 32) + (mark & PLACE)
        count += mark >> 32 == visit
    return count


@inline
def _search_entries(job: Any, node: Node, entries: Ints, zero: int, turn: int, sign: int) -> None:
    """Try the cuts among the negative entries, after the zeros, and among the positive."""
    sums, width, n_negative = job.sums, node.width, 0
    sort(entries, job.room.spare)
    while n_negative < len(entries) and entries[n_negative] >> 32 < zero:
        n_negative += 1
    left, positive = job.room.bins[:width], entries[n_negative:]
    clear(left, width)
    if n_negative:
        scan(sums, job.limits, node, entries[:n_negative], left, turn, sign)
        clear(left, width)
    if len(positive):
        for entry in positive:
            add(sums, max(NARROW, width), entry & PLACE, left, 0)
        for k in range(width):
            left[k] = sums.total[k] - left[k]
        offer(sums, job.limits, node, left, turn, sign, zero)
        scan(sums, job.limits, node, positive, left, turn, sign)


@strategy
class SparseRanks(NamedTuple):
    """One ranking of all the values, by rows and by columns. The methods are `DenseRanks`' own.

    A node reads the columns that it tries, or chains its rows' entries by column if that is less.
    Marks begin with the number of the visit, so none need be cleared.
    """

    by_row: Compressed
    by_column: Compressed
    zero: int  # its rank
    visit: Ints  # its number, and whether the entries are chained
    places: Ints  # for each row: its mark in the node
    latest: Ints  # for each column: the mark of its last link in the chain
    chain: Ints  # an entry, and the column's link before it
    entries: Ints

    def private(self) -> "SparseRanks":
        n_rows, n_columns = len(self.by_row.starts) - 1, len(self.by_column.starts) - 1
        visit, places, latest = (np.zeros(n, np.int64) for n in (2, n_rows, n_columns))
        chain, entries = np.empty((len(self.by_row.ranks), 2), int), np.empty(n_rows + 1, int)
        return SparseRanks(*self[:3], visit, places, latest, chain, entries)

    def enter(self, rows: Ints, n_tried: int) -> None:
        self.visit[0] += 1
        self.visit[1] = len(rows) * len(self.latest) < n_tried * len(self.places)
        visit, by_row, count = self.visit[0], self.by_row, 0
        if not self.visit[1]:
            for i in range(len(rows)):
                self.places[rows[i]] = (visit << 32) + i
            return
        for i in range(len(rows)):
            for at in range(by_row.starts[rows[i]], by_row.starts[np.int64(rows[i]) + 1]):
                mark = self.latest[by_row.indices[at]]
                self.chain[count, 0] = (np.int64(by_row.ranks[at]) << 32) + i
                self.chain[count, 1] = mark & PLACE if mark >> 32 == visit else -1
                self.latest[by_row.indices[at]], count = (visit << 32) + count, count + 1

    def search_alone(self, job: Any, node: Node, column: int, turn: int, sign: int) -> int:
        if self.visit[1] and self.latest[column] >> 32 != self.visit[0]:
            return CONSTANT
        entries, zero = self.entries[: _list_entries(self, column, self.entries)], self.zero
        low = high = entries[0] >> 32 if len(entries) == node.end - node.start else zero
        for entry in entries:
            low, high = min(low, entry >> 32), max(high, entry >> 32)
        if low == high:
            return CONSTANT
        if high == job.columns.missing[column] or not job.finder.is_additive():
            return NEEDS_LANE
        if job.limits.is_random:
            values = job.columns.values
            threshold = random_threshold(node, turn, values[low], values[high])
            for i in range(len(entries)):
                entries[i] = (1 + (values[entries[i] >> 32] > threshold) << 32) + (
                    entries[i] & PLACE
                )
            zero, count = 1 + (threshold < 0), 0
            for entry in entries:  # those on the side of the zeros are counted with them
                entries[count], count = entry, count + (entry >> 32 != zero)
            entries = entries[:count]
        _search_entries(job, node, entries, zero, turn, sign)
        return SEARCHED

    def line(self, column: int, rows: Ints, keys: Ints) -> None:
        for i in range(len(rows)):
            keys[i] = self.zero
        for entry in self.entries[: _list_entries(self, column, self.entries)]:
            keys[entry & PLACE] = entry >> 32

    def fill(self, rows: Ints, room: Room) -> None:
        for lane in range(LANES):
            self.line(room.lanes[COLUMN, lane], rows, room.line)
            low = high = room.line[0]
            for i in range(len(rows)):
                room.keys[i, lane] = room.line[i]
                low, high = min(low, room.line[i]), max(high, room.line[i])
            room.lanes[LOW, lane], room.lanes[HIGH, lane] = low, high


def _compressed(matrix: Matrix) -> Compressed:
    indices = frozen(matrix.indices, np.int32).view(np.uint32)
    return Compressed(frozen(matrix.indptr, np.int64), indices, frozen(matrix.data))


def encode_sparse(X: Matrix) -> Encoded:
    """Return the ranks of CSR rows."""
    values, ranks = np.append(X.data.astype(float), 0), np.empty(X.nnz + 1, np.int32)
    missing, nothing = rank(values, ranks), np.zeros(X.shape[1])
    by_row = sparse.csr_array((ranks[:-1] * (X.data != 0), X.indices, X.indptr), X.shape, copy=True)
    by_row.eliminate_zeros()
    table, none = values_by_rank(values, ranks, missing), np.empty(0)
    layout = SparseRanks(
        _compressed(by_row), _compressed(by_row.tocsc()), int(ranks[-1]), *[none] * 5
    )
    gappy = np.unique(X.indices[np.isnan(values[:-1])]).tolist()
    return Encoded(X, layout, all_columns(nothing + missing, nothing, nothing, table), gappy)
