"""SMOTE (Chawla and others, 2002): a new row lies between a row and one of its nearest
neighbours.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.distance.choice import index_for
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.search import nearest
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.rows import MOST_VALUES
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
    kinds: Any = int, int, float
    parallel_map(
        lambda cut: _interpolate(
            X,
            *(frozen(part[cut], kind) for part, kind in zip(segments, kinds, strict=True)),
            out[cut],
        ),  # type: ignore[call-arg]
        even_spans(len(out), MOST_VALUES / X.shape[1], n_threads),
        n_threads,
    )
    return out


def interpolate_sparse(X: Matrix, segments: Segments) -> Matrix:
    """Like `interpolate`, for CSR rows."""
    starts, ends, shares = segments
    return X[starts] + sparse.diags_array(shares) @ (X[ends] - X[starts])
