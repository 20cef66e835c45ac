"""SMOTE (Chawla and others, 2002): a new row lies between a row and one of its nearest
neighbours.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import MAX_BLOCK_VALUES
from fastml_kernels.distance.choice import index_for
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.search import nearest
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count

Segments = tuple[Ints, Ints, Floats]


def draw_segments(
    X: Matrix, n: int, k: int, random: np.random.Generator, n_jobs: int | None
) -> Segments:
    """Return n rows, one of the k nearest others of each, and how far to go.

    Only drawn rows are searched.
    """
    starts = random.integers(X.shape[0], size=n)
    is_drawn = np.bincount(starts, minlength=X.shape[0]) > 0
    drawn = np.flatnonzero(is_drawn)
    near = nearest(index_for(Euclidean(), X, None, n_jobs), X[drawn], k + 1, n_jobs).rows
    is_self = near == drawn[:, None]
    is_self[~is_self.any(axis=1), -1] = True  # it has more than k copies
    others = near[~is_self].reshape(-1, k)
    return (
        starts,
        others[(is_drawn.cumsum() - 1)[starts], random.integers(k, size=n)],
        random.random(n),
    )


@kernel
def _interpolate(X: Floats, starts: Ints, ends: Ints, shares: Floats, out: Floats) -> None:
    for i in range(len(out)):
        start, end, row = X[starts[i]], X[ends[i]], out[i]
        for j in range(len(row)):
            row[j] = start[j] + shares[i] * (end[j] - start[j])


def interpolate(X: Floats, segments: Segments, out: Floats, n_jobs: int | None) -> Floats:
    """Write X[start] + share·(X[end] − X[start]) for each segment."""
    X, n_threads = frozen(X, out.dtype), thread_count(n_jobs, 8 * out.size)
    starts, ends, shares = segments

    def fill(cut: slice) -> None:
        rows = frozen(starts[cut], int), frozen(ends[cut], int)
        _interpolate(X, *rows, frozen(shares[cut], float), out[cut])

    parallel_map(fill, even_spans(len(out), MAX_BLOCK_VALUES / X.shape[1], n_threads), n_threads)
    return out


def interpolate_sparse(X: Matrix, segments: Segments) -> Matrix:
    """Like `interpolate`, for CSR rows."""
    starts, ends, shares = segments
    return X[starts] + sparse.diags_array(shares) @ (X[ends] - X[starts])


def oversample(
    X: Matrix,
    growth: Sequence[tuple[Ints, int]],
    k: int,
    random: np.random.Generator,
    n_jobs: int | None,
    advance: Advance,
) -> tuple[Matrix, Ints]:
    """Return X's rows and then new ones, and the row of X that each comes from.

    `growth` has a class's rows and how many to add, for each class that grows.
    """
    (n, d), is_sparse = X.shape, sparse.issparse(X)
    dtype = np.float32 if X.dtype.type is np.float32 else np.float64
    total, row_bytes = n + sum(count for _, count in growth), X.size / n * (32 if is_sparse else 8)
    require_memory(total * (row_bytes + 32), f"A table of {total:,} rows")
    out = np.empty((0 if is_sparse else total, d), dtype)
    parts, sources, n_done = [X], [np.arange(n)], n
    for members, count in growth:
        own = X[members].astype(dtype, copy=False)
        segments = draw_segments(own, count, k, random, n_jobs)
        if is_sparse:
            parts.append(interpolate_sparse(own, segments))
        else:
            interpolate(own, segments, out[n_done : n_done + count], n_jobs)
        sources.append(members[segments[0]])
        n_done += count
        advance(1)
    if is_sparse:
        return sparse.vstack(parts, "csr", dtype), np.concatenate(sources)
    out[:n] = X
    return out, np.concatenate(sources)
