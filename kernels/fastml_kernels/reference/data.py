"""The passes over data, written directly. A code of −1 is a missing value."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def contingency_table(
    codes: np.ndarray, cardinalities: Any, sample_weight: np.ndarray, columns: Sequence[int]
) -> np.ndarray:
    """Return the total weight of each combination of these columns' codes."""
    counts = np.zeros([cardinalities[j] for j in columns])
    selected = codes[:, columns]
    is_complete = (selected >= 0).all(axis=1)
    np.add.at(counts, tuple(selected[is_complete].T), sample_weight[is_complete])
    return counts


def max_abs(values: np.ndarray) -> float:
    """Return the largest absolute value that is not NaN."""
    return float(np.nanmax(np.abs(values), initial=0))


def quantile_edges(x: np.ndarray, sample_weight: np.ndarray, max_bins: int) -> np.ndarray:
    """Return the edges between bins of finite values that have about equal weight.

    A value that is heavier than a bin counts as one bin.
    """
    values, inverse = np.unique(x, return_inverse=True)
    bin_starts = np.arange(1, len(values))
    if len(values) > max_bins:
        weights = np.bincount(inverse, sample_weight)
        while weights.max() > 1.001 * weights.sum() / max_bins:
            is_heavy = weights > weights.sum() / max_bins
            weights = np.minimum(weights, weights[~is_heavy].sum() / (max_bins - is_heavy.sum()))
        quantiles = weights.sum() * np.arange(max_bins) / max_bins
        firsts = np.searchsorted(weights.cumsum() - weights / 2, quantiles)
        bin_starts = np.unique(np.minimum(firsts, len(values) - 1))[1:]
    return (values[bin_starts - 1].astype(float) + values[bin_starts]) / 2


def bin_values(X: np.ndarray, upper_edges: Sequence[np.ndarray]) -> np.ndarray:
    """Return the number of edges below each value. A missing value gets the bin after the last."""
    return np.column_stack(
        [
            np.where(np.isnan(x), len(edges), (edges < x[:, None]).sum(axis=1))
            for x, edges in zip(X.T, upper_edges, strict=True)
        ]
    )


def usable_edges(x: np.ndarray, upper_edges: np.ndarray, min_samples_leaf: int) -> np.ndarray:
    """Return the last edge, and those at which a split could leave enough rows on each side."""
    n_missing = np.isnan(x).sum()
    n_left = (x <= upper_edges[:, None]).sum(axis=1)
    n_right = (x > upper_edges[:, None]).sum(axis=1)
    is_usable = np.minimum(n_left, n_right) + n_missing >= min_samples_leaf
    return np.append(upper_edges[:-1][is_usable[:-1]], np.inf)


def unsampled_values(X: np.ndarray, sample: np.ndarray) -> tuple[Any, Any]:
    """Return the finite values that the sample lacks, among zeros, and which features have NaN."""
    is_new = np.isfinite(X) & (X[:, None] != sample).all(axis=1)
    return np.where(is_new, X, 0), np.isnan(X).any(axis=0)
