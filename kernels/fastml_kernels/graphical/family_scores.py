"""Scores of families. A network's is the sum, over its variables, of

Σ n·ln(n / the n of the parents' states) − cost·(states − 1)·(the parents' combinations)
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.contingency import Counter
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import check_interrupt

# Up to this many entries for each distinct row, one table of all the candidates beats a sort each.
ENTRIES_PER_ROW, FEW_ENTRIES = 64, 2**16


class Family(NamedTuple):
    """A variable's score, and what adding or removing each parent would gain. −∞ is ruled out."""

    score: float
    gains: Floats


@kernel
def _likelihoods(table: Floats, starts: Ints, out: Floats) -> None:
    """Write each column's Σ n·ln(n / Σ n over the states), from (parents, states, codes) counts."""
    for j in range(len(out)):
        total = 0.0
        for counts in table:
            for code in range(starts[j], starts[j + 1]):
                mass = 0.0
                for state in range(len(counts)):
                    mass += counts[state, code]
                for state in range(len(counts)):
                    if 0 < counts[state, code] < mass:
                        total += counts[state, code] * math.log(counts[state, code] / mass)
        out[j] = total


def log_likelihood(table: Floats) -> float:
    """Return that of a table whose last axis is the child's."""
    counts, out = frozen(table.reshape(-1, table.shape[-1], 1)), np.empty(1)
    _likelihoods(counts, frozen([0, 1], int), out)
    return float(out[0])


class Scores:
    """Families, each scored once. No table may exceed `most` entries.

    A variable that has missing values is scored on the rest, and cannot be judged as a parent.
    """

    def __init__(self, counter: Counter, cost: float, most_parents: int, most: int) -> None:
        self.counter, self._cost, self._most_parents, self._most = counter, cost, most_parents, most
        self._known: dict[tuple[int, tuple[int, ...]], Family] = {}

    def _sparse_likelihood(self, child: int, parents: list[int]) -> float:
        check_interrupt()
        weights, total = self.counter.weights, 0.0
        is_known: slice | Ints = slice(None)
        if self.counter.has_missing.any():
            is_known = self.counter.keys([*parents, child]) >= 0
        for sign, columns in ((1, [*parents, child]), (-1, parents)):
            keys = self.counter.keys(columns)[is_known]
            if math.prod(self.counter.sizes[columns].tolist()) > 8 * len(keys):
                keys = np.unique(keys, return_inverse=True)[1]
            counts = np.bincount(keys, weights[is_known])
            total += sign * (counts[counts > 0] * np.log(counts[counts > 0])).sum()
        return total

    def _family(self, child: int, parents: list[int]) -> Family:
        counter, sizes, found = self.counter, self.counter.sizes, np.empty(len(self.counter.sizes))
        n_entries = math.prod(sizes[[*parents, child]].tolist())
        price = self._cost * (n_entries - n_entries // int(sizes[child]))
        is_open = (sizes <= self._most // n_entries) & (len(parents) < self._most_parents)
        is_open[[child, *parents]] = False
        limit = max(FEW_ENTRIES, ENTRIES_PER_ROW * len(counter.weights))
        if is_open.any() and n_entries * counter.width <= limit:
            beside = counter.beside([*parents, child])
            _likelihoods(frozen(beside.reshape(-1, *beside.shape[-2:])), counter.starts, found)
            table = beside[..., counter.starts[child] : counter.starts[child + 1]].sum(axis=-1)
            own = log_likelihood(table)
        else:
            own = log_likelihood(table := counter.table([*parents, child]))
            is_open &= price * (sizes - 1) < -own  # no likelihood is above 1
            for j in np.flatnonzero(is_open).tolist():
                found[j] = self._sparse_likelihood(child, [*parents, j])
        gains = np.full(len(sizes), -np.inf)
        gains[is_open] = found[is_open] - own - price * (sizes[is_open] - 1)
        for axis, j in enumerate(parents):
            gains[j] = log_likelihood(table.sum(axis=axis)) - own + price * (1 - 1 / sizes[j])
        return Family(own - price, gains)

    def family(self, child: int, parents: tuple[int, ...]) -> Family:
        """Return the family of a child and its sorted parents."""
        if (child, parents) not in self._known:
            self._known[child, parents] = self._family(child, list(parents))
        return self._known[child, parents]
