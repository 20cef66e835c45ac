"""Elimination that keeps its tables, so that any number of samples can be drawn from them.

A variable's *bucket* is the factors that hold it. Summing it out of their product leaves a message,
and the product less the message is ln P(variable | its neighbours).

A bucket whose product would be too large is split into *mini-buckets*, and the variable is taken
out of each alone: Liu and Ihler's weighted mini-bucket elimination. The tables of all the buckets
still add up to the model's logarithm, but those of a split bucket are no distribution.
"""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from fastml_kernels.graphical.factors import Factor
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.threads import check_interrupt

# A factor may join any of so many of the latest mini-buckets. Trying all would cost a square.
OPEN_MINI_BUCKETS = 32


def log_sum(logs: Floats) -> Floats:
    """Return ln Σ exp along the first axis."""
    peak = logs.max(axis=0)
    peak = np.where(peak > -np.inf, peak, 0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - peak).sum(axis=0)) + peak


def log_ratio(top: Floats, bottom: Floats) -> Floats:
    """Return the difference of logarithms, where 0 / 0 is 0."""
    return top - np.where(bottom > -np.inf, bottom, 0)


def _product(factors: Sequence[Factor], first: int, sizes: Sequence[int]) -> Factor:
    """Return the product of some factors, with one variable on the first axis."""
    scope = (first, *sorted({v for factor in factors for v in factor.scope} - {first}))
    total = np.zeros([sizes[first]] + [1] * (len(scope) - 1))
    for own, logs in sorted(factors, key=lambda factor: factor.logs.size):
        axes = [own.index(v) for v in scope if v in own]
        total = total + logs.transpose(axes).reshape([sizes[v] if v in own else 1 for v in scope])
    return Factor(scope, total)


def _split(factors: Iterable[Factor], sizes: Sequence[int], max_entries: int) -> list[list[Factor]]:
    """Return mini-buckets: each factor, largest first, joins the one that it enlarges least."""
    groups: list[list[Factor]] = []
    scopes: list[set[int]] = []
    for factor in sorted(factors, key=lambda factor: -factor.logs.size):
        fitting = []
        for g in range(max(0, len(groups) - OPEN_MINI_BUCKETS), len(groups)):
            growth = math.prod(sizes[v] for v in factor.scope if v not in scopes[g])
            if growth == 1 or growth * math.prod(sizes[v] for v in scopes[g]) <= max_entries:
                fitting.append((growth, g))
        if fitting:
            _, g = min(fitting)
            groups[g].append(factor)
            scopes[g].update(factor.scope)
        else:
            groups.append([factor])
            scopes.append(set(factor.scope))
    return groups


def _matched(products: Sequence[Factor]) -> list[Factor]:
    """Return mini-buckets of the same product, which agree on their first variable's marginal."""
    n = len(products)
    marginals = [log_sum(n * logs.reshape(len(logs), -1).T) / n for _, logs in products]
    mean = np.mean(marginals, axis=0)
    return [
        Factor(scope, (logs.T + log_ratio(mean, marginal)).T)
        for (scope, logs), marginal in zip(products, marginals, strict=True)
    ]


class Buckets:
    """A product of factors, known up to a constant, from which variables are eliminated."""

    def __init__(
        self, factors: Iterable[Factor], variables: Collection[int], sizes: Sequence[int]
    ) -> None:
        self.sizes = sizes
        self.is_impossible = False  # whether every assignment is known to have probability zero
        self._numbers = itertools.count()
        self._buckets: dict[int, dict[int, Factor]] = {v: {} for v in variables}
        # For each variable, the number of factors that it shares with itself and each neighbour.
        self._shared: dict[int, Counter[int]] = {v: Counter([v]) for v in variables}
        self._entries = {v: sizes[v] for v in variables}
        for factor in factors:
            self._add(factor)

    @property
    def variables(self) -> list[int]:
        """The variables that are left."""
        return list(self._buckets)

    @property
    def factors(self) -> list[Factor]:
        """The factors that are left."""
        found = {n: factor for bucket in self._buckets.values() for n, factor in bucket.items()}
        return list(found.values())

    def _add(self, factor: Factor) -> None:
        peak = factor.logs.max()
        if peak == -np.inf:
            self.is_impossible = True
            return
        # The peak is lowered to zero, so that a large one leaves the others their digits.
        number, lowered = next(self._numbers), Factor(factor.scope, factor.logs - peak)
        for v in factor.scope:
            self._buckets[v][number] = lowered
            for u in factor.scope:
                self._shared[v][u] += 1
                if self._shared[v][u] == 1:
                    self._entries[v] *= self.sizes[u]

    def _remove(self, number: int, factor: Factor) -> None:
        for v in factor.scope:
            del self._buckets[v][number]
            for u in factor.scope:
                self._shared[v][u] -= 1
                if self._shared[v][u] == 0:
                    self._entries[v] //= self.sizes[u]

    def smallest_first(self, max_entries: float = math.inf) -> Iterator[int]:
        """Yield the variable of the smallest bucket, which the caller then eliminates.

        Stop when that bucket's product has more than `max_entries`.
        """
        heap = sorted((self._entries[v], v) for v in self._buckets)
        while heap:
            entries, v = heapq.heappop(heap)
            if v not in self._buckets or entries != self._entries[v]:
                continue
            if entries > max_entries:
                return
            neighbours = [u for u, count in self._shared[v].items() if count and u != v]
            yield v
            for u in neighbours:
                heapq.heappush(heap, (self._entries[u], u))

    def eliminate(self, v: int, max_entries: int) -> list[Factor]:
        """Take a variable out, and return a table for each mini-bucket, with its axis first."""
        check_interrupt()
        bucket = dict(self._buckets[v])
        if self._entries[v] <= max_entries or not bucket:
            products = [_product(list(bucket.values()), v, self.sizes)]
        else:
            groups = _split(bucket.values(), self.sizes, max_entries)
            products = _matched([_product(group, v, self.sizes) for group in groups])
        for number, factor in bucket.items():
            self._remove(number, factor)
        del self._buckets[v], self._shared[v], self._entries[v]
        tables, n = [], len(products)
        for scope, logs in products:
            message = log_sum(n * logs) / n  # Hölder's inequality, with equal weights
            self._add(Factor(scope[1:], message))
            tables.append(Factor(scope, log_ratio(logs, message)))
        return tables
