"""Factors of discrete variables, in logarithms, so that no product overflows or vanishes."""

from collections.abc import Iterable, Mapping, Sequence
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

    def spread(self, scope: Sequence[int]) -> Floats:
        """Return the table as a view that broadcasts over a wider scope."""
        axes = [scope.index(v) for v in self.scope]
        others = tuple(axis for axis in range(len(scope)) if axis not in axes)
        return np.expand_dims(self.logs.transpose(np.argsort(axes)), others)

    def onto(self, kept: Sequence[int], is_best: bool = False) -> "Factor":
        """Return the factor with all other variables summed out, or maximised."""
        axes = tuple(axis for axis, v in enumerate(self.scope) if v not in kept)
        logs = peaks = self.logs.max(axis=axes, keepdims=True)
        if not is_best:
            with np.errstate(divide="ignore", under="ignore"):
                below = np.asarray(self.logs - np.where(peaks > -np.inf, peaks, 0))
                logs = peaks + np.log(np.exp(below, out=below).sum(axis=axes, keepdims=True))
        return Factor(tuple(v for v in self.scope if v in kept), np.squeeze(logs, axes))


def product(factors: Iterable[Factor], scope: Sequence[int], sizes: Sequence[int]) -> Factor:
    """Return the product over a scope that holds all of theirs."""
    logs = np.zeros([sizes[v] for v in scope])
    for factor in factors:
        logs += factor.spread(scope)
    return Factor(tuple(scope), logs)


def probabilities(factor: Factor) -> Floats:
    """Return the table, scaled to add up to 1."""
    with np.errstate(under="ignore"):
        weights = np.exp(factor.logs - factor.logs.max())
    return weights / weights.sum()
