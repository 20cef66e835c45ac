"""Factors of discrete variables, in logarithms, so that no product overflows or vanishes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats


class Factor(NamedTuple):
    """A table of log-potentials, with an axis for each variable of its scope."""

    scope: tuple[int, ...]
    logs: Floats

    def given(self, evidence: Mapping[int, int]) -> "Factor":
        """Return the factor of the variables that are not observed."""
        place = tuple(evidence.get(v, slice(None)) for v in self.scope)
        return Factor(
            tuple(v for v in self.scope if v not in evidence), np.asarray(self.logs[place])
        )

    def may_trap(self) -> bool:
        """Return whether its zeros rule out combinations of states, not just single states."""
        is_possible, axes = self.logs > -np.inf, range(len(self.scope))
        alone = (np.moveaxis(is_possible, a, 0).reshape(self.logs.shape[a], -1) for a in axes)
        return bool(is_possible.sum() < math.prod(int(own.any(axis=1).sum()) for own in alone))
