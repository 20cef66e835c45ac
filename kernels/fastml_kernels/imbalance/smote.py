"""SMOTE, the synthetic minority over-sampling technique (Chawla and others, 2002).

A synthetic sample is a random point on the segment from a sample to one of its k nearest neighbours
in the same class.
"""

from collections.abc import Sequence
from typing import NamedTuple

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


class Segments(NamedTuple):
    """For each synthetic sample: the two rows that it lies between, and how far along it lies."""

    starts: Ints
    ends: Ints
    fractions: Floats


def draw_segments(
    X: Matrix, n_new: int, k_neighbors: int, rng: np.random.Generator, n_jobs: int | None
) -> Segments:
    """Draw `n_new` rows of X, and for each a neighbour and a fraction of the way to it."""
    starts = rng.integers(X.shape[0], size=n_new)
    # Neighbours are searched for only the rows that were drawn, and once for each.
    is_drawn = np.bincount(starts, minlength=X.shape[0]) > 0
    drawn = np.flatnonzero(is_drawn)
    index = index_for(Euclidean(), X, None, n_jobs)
    neighbours = nearest(index, X[drawn], k_neighbors + 1, n_jobs).rows
    is_dropped = neighbours == drawn[:, None]
    # A row with more than k duplicates may be absent from its own list: then the last one goes.
    is_dropped[~is_dropped.any(axis=1), -1] = True
    neighbours = neighbours[~is_dropped].reshape(-1, k_neighbors)
    position_in_drawn = is_drawn.cumsum() - 1
    ends = neighbours[position_in_drawn[starts], rng.integers(k_neighbors, size=n_new)]
    return Segments(starts, ends, rng.random(n_new))


@kernel
def _interpolate_rows(X: Floats, starts: Ints, ends: Ints, fractions: Floats, out: Floats) -> None:
    """Write SMOTE's synthetic samples to `out`, which is (n_new, n_features).

    out[i] = X[starts[i]] + fractions[i] · (X[ends[i]] − X[starts[i]])
    """
    for i in range(len(out)):
        start = X[starts[i]]
        end = X[ends[i]]
        row = out[i]
        for j in range(len(row)):
            row[j] = start[j] + fractions[i] * (end[j] - start[j])


def interpolate(X: Floats, segments: Segments, out: Floats, n_jobs: int | None) -> Floats:
    """Write the point of each segment to a row of `out`, and return `out`. X is dense."""
    X = frozen(X, out.dtype)

    def fill(rows: slice) -> None:
        starts = frozen(segments.starts[rows], int)
        ends = frozen(segments.ends[rows], int)
        _interpolate_rows(X, starts, ends, frozen(segments.fractions[rows], float), out[rows])

    n_threads = thread_count(n_jobs, 8 * out.size)
    parallel_map(fill, even_spans(len(out), MAX_BLOCK_VALUES / X.shape[1], n_threads), n_threads)
    return out


def interpolate_sparse(X: Matrix, segments: Segments) -> Matrix:
    """Return the point of each segment, where X and the result are CSR."""
    starts, ends, fractions = segments
    return X[starts] + sparse.diags_array(fractions) @ (X[ends] - X[starts])


def oversample(
    X: Matrix,
    requests: Sequence[tuple[Ints, int]],
    k_neighbors: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    advance: Advance,
) -> tuple[Matrix, Ints]:
    """Return X followed by the synthetic samples, and the row of X that each result comes from.

    `requests` has, for each class to over-sample, its row indices and how many samples to add.
    """
    n_samples, n_features = X.shape
    is_sparse = sparse.issparse(X)
    dtype = np.float32 if X.dtype.type is np.float32 else np.float64
    n_total = n_samples + sum(n_new for _, n_new in requests)
    bytes_per_row = X.size / n_samples * (32 if is_sparse else 8) + 32
    require_memory(n_total * bytes_per_row, f"A table of {n_total:,} rows")
    dense_out = np.empty((0 if is_sparse else n_total, n_features), dtype)
    sparse_parts = [X]
    source_rows = [np.arange(n_samples)]
    n_written = n_samples
    for class_rows, n_new in requests:
        X_class = X[class_rows].astype(dtype, copy=False)
        segments = draw_segments(X_class, n_new, k_neighbors, rng, n_jobs)
        if is_sparse:
            sparse_parts.append(interpolate_sparse(X_class, segments))
        else:
            interpolate(X_class, segments, dense_out[n_written : n_written + n_new], n_jobs)
        source_rows.append(class_rows[segments.starts])
        n_written += n_new
        advance(1)
    if is_sparse:
        return sparse.vstack(sparse_parts, "csr", dtype), np.concatenate(source_rows)
    dense_out[:n_samples] = X
    return dense_out, np.concatenate(source_rows)
