"""Factors: non-negative functions of a few discrete variables, which are called their *scope*.

They are stored as logarithms, so that no product of them overflows or underflows.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen


class Factor(NamedTuple):
    """A table of log-potentials, with an axis for each variable of its scope."""

    scope: tuple[int, ...]
    log_values: Floats

    def condition(self, evidence: Mapping[int, int]) -> "Factor":
        """Return the factor with its observed variables fixed, and dropped from its scope."""
        index = tuple(evidence.get(v, slice(None)) for v in self.scope)
        unobserved = tuple(v for v in self.scope if v not in evidence)
        return Factor(unobserved, np.asarray(self.log_values[index]))


def stride(table: Floats, axis: int) -> int:
    """Return the distance, in entries, between consecutive states of an axis of a flat table."""
    return math.prod(table.shape[axis + 1 :])


def concatenate_tables(factors: Sequence[Factor]) -> tuple[Floats, Ints]:
    """Return all the log-values end to end, and the (n_factors + 1,) offsets of the tables."""
    log_values = np.concatenate([[], *(factor.log_values.ravel() for factor in factors)])
    offsets = np.cumsum([0, *(factor.log_values.size for factor in factors)])
    return log_values, frozen(offsets, int)
