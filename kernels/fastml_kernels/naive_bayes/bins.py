"""Cutting numeric columns into bins of about equal weight, and coding a whole table."""

from collections.abc import Mapping

import numpy as np

from fastml_kernels.data import bin_edges
from fastml_kernels.data.bin_edges import VALUE_COST, VALUES_AT_ONCE
from fastml_kernels.naive_bayes.codes import Coding, coded
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count


def learn_edges(
    X: Floats,
    weights: Floats | None,
    n_categories: Mapping[int, int],
    n_bins: int,
    n_jobs: int | None,
) -> list[Floats]:
    """Return the upper ends of each numeric column's bins."""
    rows = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
    masses = np.ones(len(X)) if weights is None else weights[rows]
    numeric = [j for j in range(X.shape[1]) if j not in n_categories]
    found, _ = bin_edges.learn_edges(X, rows, masses, numeric, n_bins, n_jobs)
    return [np.append(found[j], np.inf) if j in found else np.empty(0) for j in range(X.shape[1])]


def all_codes(coding: Coding, X: Floats, labels: Ints, n_jobs: int | None) -> Ints:
    """Return the codes of all the rows, with their labels as a last column."""
    require_memory(8 * X.size, "Coding X")
    out = np.empty((len(X), len(coding.columns) + 1), np.int32)
    out[:, -1] = labels
    cuts = spans(len(X), VALUES_AT_ONCE / X.shape[1])
    n_threads = thread_count(n_jobs, VALUE_COST * X.size)
    parallel_map(lambda cut: coded(coding, X[cut], out[cut]), cuts, n_threads)
    return out
