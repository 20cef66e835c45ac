"""Finding equal rows by 64-bit hashes, which depend on neither the dtype nor the sparsity."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import row_range
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Larger pieces spend less time in Python, and smaller ones stay in cache.
VALUES_PER_PIECE = 2**16


def _mixed(words: Ints) -> Ints:
    """Scramble uint64 in place, by SplitMix64's finaliser. It is one to one, and keeps zero."""
    words ^= words >> 30
    words *= 0xBF58476D1CE4E5B9
    words ^= words >> 27
    words *= 0x94D049BB133111EB
    words ^= words >> 31
    return words


def _terms(values: Floats, columns: Ints) -> Ints:
    """Return what each value adds to its row's hash. A zero of either sign adds nothing."""
    words = _mixed(np.add(values, 0.0, dtype=np.float64, casting="unsafe").view(np.uint64))
    words *= _mixed(columns.astype(np.uint64) + 1) | 1
    return words


def row_hashes(X: Matrix, n_jobs: int | None) -> Ints:
    """Return a uint64 for each row, dense or CSR."""

    def hash_rows(span: slice) -> Ints:
        rows = row_range(X, span)
        if not sparse.issparse(rows):
            return _terms(rows, np.arange(X.shape[1])).sum(axis=1)
        sums = np.pad(_terms(rows.data, rows.indices), (1, 0)).cumsum()
        return np.diff(sums[rows.indptr])

    pieces = spans(X.shape[0], X.shape[0] * VALUES_PER_PIECE / max(1, X.size))
    return np.concatenate(parallel_map(hash_rows, pieces, thread_count(n_jobs, 30 * X.size)))


class KnownRows(NamedTuple):
    """The distinct rows of a matrix."""

    hashes: Ints  # sorted
    rows: Ints  # the first that has each

    def find(self, hashes: Ints) -> Ints:
        """Return the row that has each hash, or −1."""
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.rows[places], -1)


def distinct_rows(hashes: Ints) -> tuple[KnownRows, Ints]:
    """Return the distinct rows, and each row's *original*: the first that equals it."""
    distinct, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
    return KnownRows(distinct, firsts), firsts[codes]
