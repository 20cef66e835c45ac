"""Discretising a Bayesian network's continuous columns, whose states are then quantile bins.

A column comes as its sorted distinct `values`, and each row's index into them, or −1 if missing.
"""

import itertools
import math
from typing import Any

import numpy as np

from fastml_kernels.naive_bayes.bins import quantile_bin_edges
from fastml_kernels.runtime.arrays import Floats, Ints

# A column with fractional values is continuous if it has fewer than so many rows for each value.
MIN_ROWS_PER_STATE = 10
# Whatever its rows, it is discrete up to the first number of values, and continuous past the next.
ALWAYS_DISCRETE_UP_TO = 10
ALWAYS_CONTINUOUS_ABOVE = 100


def is_continuous(values: list[Any], indices: Ints) -> bool:
    """Return whether a column's values are measurements, rather than states."""
    if len(values) <= ALWAYS_DISCRETE_UP_TO:
        return False
    if not all(isinstance(value, int | float) for value in values):
        return False
    if all(isinstance(value, int) or value.is_integer() for value in values):
        return False
    n_observed = int(np.count_nonzero(indices >= 0))
    return len(values) > min(ALWAYS_CONTINUOUS_ABOVE, n_observed / MIN_ROWS_PER_STATE)


def column_bin_edges(
    values: list[Any], indices: Ints, sample_weight: Floats | None, n_bins: int
) -> Floats:
    """Return the upper edges of a column's bins, of which the last is infinity."""
    X = np.append(values, np.nan)[indices, None]
    [edges] = quantile_bin_edges(X, sample_weight, (), n_bins, n_jobs=1)
    return edges


def bin_names(edges: Floats) -> list[str]:
    """Return the intervals as text, such as "(0.5, 1.25]", in as few digits as tell them apart."""
    for n_digits in range(4, 18):
        bounds = [f"{edge:.{n_digits}g}" for edge in (-math.inf, *edges)]
        if len(set(bounds)) == len(bounds):
            break
    return [f"({low}, {high}]" for low, high in itertools.pairwise(bounds)]
