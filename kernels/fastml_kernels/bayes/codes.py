"""Columns as codes: (rows, columns) int32, where −1 is a value that is missing or unknown."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.boosting.binning import SAMPLE_ROWS, VALUE_COST, VALUES_AT_ONCE, quantile_edges
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

GAP = -1


class Coding(NamedTuple):
    """Column j holds codes already if `starts[j]` < 0. Else its bins are cut at `edges[start:]`."""

    columns: Ints  # of X
    sizes: Ints
    starts: Ints
    edges: Floats


def coding_of(columns: Sequence[int], sizes: Ints, edges: Sequence[Floats] = ()) -> Coding:
    """Return the coding of these columns. Those with no edges at all hold codes."""
    lengths = np.array([len(own) for own in edges] or [0] * len(sizes), int)
    starts = np.where(lengths > 0, lengths.cumsum() - lengths, -1)
    joined = frozen(np.concatenate([[], *edges]))
    return Coding(frozen(columns, int), frozen(sizes, int), frozen(starts), joined)


def learn_edges(
    X: Floats,
    weights: Floats | None,
    n_categories: Mapping[int, int],
    n_bins: int,
    n_jobs: int | None,
) -> list[Floats]:
    """Return the upper ends of each numeric column's bins, from a fixed sample of many rows."""
    rows = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
    if len(rows) > SAMPLE_ROWS:
        rows = np.sort(stream(0).choice(rows, SAMPLE_ROWS, replace=False, shuffle=False))
    masses = None if weights is None else weights[rows]

    def learn(j: int) -> Floats:
        if j in n_categories:
            return np.empty(0)
        return np.append(quantile_edges(working(X[rows, j]), masses, n_bins), np.inf)

    n_threads = thread_count(n_jobs, VALUE_COST * len(rows) * X.shape[1])
    return parallel_map(learn, range(X.shape[1]), n_threads)


@kernel
def _code(coding: Coding, X: Floats, out: Ints) -> None:
    for i in range(len(X)):
        for j in range(len(coding.columns)):
            x, size, start = X[i, np.uint64(coding.columns[j])], coding.sizes[j], coding.starts[j]
            if start < 0:
                out[i, j] = int(x) if 0 <= x < size else GAP
                continue
            low = start
            while size > 1:  # a binary search whose steps do not depend on the value
                half = size >> 1
                low += half * (coding.edges[np.uint64(low + half - 1)] < x)
                size -= half
            out[i, j] = low - start if x == x else GAP


def coded(coding: Coding, X: Floats, out: Ints | None = None) -> Ints:
    """Return the codes of some rows. Further columns of `out` are left alone."""
    out = np.empty((len(X), len(coding.columns)), np.int32) if out is None else out
    _code(coding, working(X), out)
    return out


def all_codes(coding: Coding, X: Floats, labels: Ints, n_jobs: int | None) -> Ints:
    """Return the codes of all the rows, with their labels as a last column."""
    require_memory(8 * X.size, "Coding X")
    out = np.empty((len(X), len(coding.columns) + 1), np.int32)
    out[:, -1] = labels
    cuts = spans(len(X), VALUES_AT_ONCE / X.shape[1])
    n_threads = thread_count(n_jobs, VALUE_COST * X.size)
    parallel_map(lambda cut: coded(coding, X[cut], out[cut]), cuts, n_threads)
    return out
