"""Cutting numeric columns into bins of about equal weight, and coding a whole table."""

from collections.abc import Mapping

import numpy as np

from fastml_kernels.bayes.codes import Coding, coded
from fastml_kernels.boosting.edges import SAMPLE_ROWS, VALUE_COST, VALUES_AT_ONCE, quantile_edges
from fastml_kernels.runtime.arrays import Floats, Ints, working
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count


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


def all_codes(coding: Coding, X: Floats, labels: Ints, n_jobs: int | None) -> Ints:
    """Return the codes of all the rows, with their labels as a last column."""
    require_memory(8 * X.size, "Coding X")
    out = np.empty((len(X), len(coding.columns) + 1), np.int32)
    out[:, -1] = labels
    cuts = spans(len(X), VALUES_AT_ONCE / X.shape[1])
    n_threads = thread_count(n_jobs, VALUE_COST * X.size)
    parallel_map(lambda cut: coded(coding, X[cut], out[cut]), cuts, n_threads)
    return out
