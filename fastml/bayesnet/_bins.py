"""Continuous columns, whose states are bins of about equal weight."""

import itertools
import math
from typing import Any

import numpy as np

from fastml_kernels.naive_bayes.bins import learn_edges
from fastml_kernels.runtime.arrays import Floats, Ints

# A column with fractions is continuous if it has more values than its rows can repeat so often,
ROWS_PER_STATE = 10
# but always if it has more than the second of these, and never with only the first.
FEW_VALUES, MANY_VALUES = 10, 100


def is_continuous(values: list[Any], places: Ints) -> bool:
    """Return whether a column's distinct values are measurements, rather than states."""
    if len(values) <= FEW_VALUES or not all(isinstance(value, int | float) for value in values):
        return False
    if all(isinstance(value, int) or value.is_integer() for value in values):
        return False
    return len(values) > min(MANY_VALUES, int(np.count_nonzero(places >= 0)) / ROWS_PER_STATE)


def column_edges(values: list[Any], places: Ints, weights: Floats | None, n_bins: int) -> Floats:
    """Return the upper ends of a column's bins, of which the last is infinity."""
    return learn_edges(np.append(values, np.nan)[places, None], weights, {}, n_bins, 1)[0]


def bin_names(edges: Floats) -> list[str]:
    """Return the intervals as text, such as "(0.5, 1.25]", in as few digits as tell them apart."""
    for digits in range(4, 18):
        ends = [f"{edge:.{digits}g}" for edge in (-math.inf, *edges)]
        if len(set(ends)) == len(ends):
            break
    return [f"({low}, {high}]" for low, high in itertools.pairwise(ends)]
