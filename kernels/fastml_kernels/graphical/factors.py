"""Factors of discrete variables, in logarithms, so that no product overflows or vanishes."""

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
