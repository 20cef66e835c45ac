"""Weighted mini-bucket elimination (Liu and Ihler, 2011), which keeps its tables for sampling.

A variable's *bucket* is the set of factors that have it in their scope. Summing it out of their
product leaves a *message*, and the product divided by the message is P(variable | its neighbours).
Any number of samples can be drawn from those tables.

A bucket whose product would be too large is partitioned into *mini-buckets*, and the variable is
eliminated from each separately. The product of all the buckets' tables is still proportional to the
model, but the tables of a partitioned bucket do not form a normalised distribution.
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

# A factor may join any of so many of the latest mini-buckets. Trying them all would pack a little
# better, but take quadratic time.
MAX_OPEN_MINI_BUCKETS = 32


def log_sum_exp(log_values: Floats) -> Floats:
    """Return ln Σ exp(log_values) along the first axis."""
    maximum = log_values.max(axis=0)
    maximum = np.where(maximum > -np.inf, maximum, 0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(log_values - maximum).sum(axis=0)) + maximum


def log_divide(log_numerator: Floats, log_denominator: Floats) -> Floats:
    """Return the logarithm of a quotient, where 0 / 0 is 0."""
    return log_numerator - np.where(log_denominator > -np.inf, log_denominator, 0)


def _table_size(factor: Factor) -> int:
    return factor.log_values.size


def _factor_product(
    factors: Collection[Factor], first_variable: int, cardinalities: Sequence[int]
) -> Factor:
    """Return the product of some factors, with `first_variable` on its first axis."""
    others = {v for factor in factors for v in factor.scope} - {first_variable}
    scope = (first_variable, *sorted(others))
    log_product = np.zeros([cardinalities[first_variable]] + [1] * len(others))
    for factor in sorted(factors, key=_table_size):  # the sum then stays small for longest
        axes = [factor.scope.index(v) for v in scope if v in factor.scope]
        shape = [cardinalities[v] if v in factor.scope else 1 for v in scope]
        log_product = log_product + factor.log_values.transpose(axes).reshape(shape)
    return Factor(scope, log_product)


def _partition_bucket(
    factors: Iterable[Factor], cardinalities: Sequence[int], max_entries: int
) -> list[list[Factor]]:
    """Return mini-buckets: each factor, largest first, joins the one that it enlarges least."""
    mini_buckets: list[list[Factor]] = []
    scopes: list[set[int]] = []
    for factor in sorted(factors, key=_table_size, reverse=True):
        growths = {}  # of the mini-buckets in which the factor fits
        for b in range(max(0, len(scopes) - MAX_OPEN_MINI_BUCKETS), len(scopes)):
            growth = math.prod(cardinalities[v] for v in factor.scope if v not in scopes[b])
            size = growth * math.prod(cardinalities[v] for v in scopes[b])
            if growth == 1 or size <= max_entries:
                growths[b] = growth
        if growths:
            best = min(growths, key=growths.__getitem__)
            mini_buckets[best].append(factor)
            scopes[best].update(factor.scope)
        else:
            mini_buckets.append([factor])
            scopes.append(set(factor.scope))
    return mini_buckets


def _match_moments(products: Sequence[Factor]) -> list[Factor]:
    """Rescale mini-buckets to agree on their first variable's marginal. Their product is unchanged.

    This moment matching tightens the bound, and so improves the tables as a proposal distribution.
    """
    n = len(products)
    marginals = [log_sum_exp(n * table.reshape(len(table), -1).T) / n for _, table in products]
    mean = np.mean(marginals, axis=0)
    return [
        Factor(scope, (table.T + log_divide(mean, marginal)).T)
        for (scope, table), marginal in zip(products, marginals, strict=True)
    ]


class MiniBucketElimination:
    """A product of factors, known up to a constant, from which variables are eliminated in turn."""

    def __init__(
        self, factors: Iterable[Factor], variables: Collection[int], cardinalities: Sequence[int]
    ) -> None:
        self.cardinalities = cardinalities
        self.is_impossible = False  # whether every assignment is known to have probability zero
        self._factor_ids = itertools.count()
        self._buckets: dict[int, dict[int, Factor]] = {v: {} for v in variables}
        # How many of v's factors hold u. Each variable counts once more in its own bucket.
        self._n_common_factors: dict[int, Counter[int]] = {v: Counter([v]) for v in variables}
        self._product_size = {v: cardinalities[v] for v in variables}
        for factor in factors:
            self._add_factor(factor)

    @property
    def variables(self) -> list[int]:
        """The variables that are not yet eliminated."""
        return list(self._buckets)

    @property
    def factors(self) -> list[Factor]:
        """The factors and messages of those variables."""
        by_id = {i: factor for bucket in self._buckets.values() for i, factor in bucket.items()}
        return list(by_id.values())

    def _add_factor(self, factor: Factor) -> None:
        maximum = factor.log_values.max()
        if maximum == -np.inf:
            self.is_impossible = True
            return
        # The maximum is taken out, so that a large factor cannot round the others away.
        scaled = Factor(factor.scope, factor.log_values - maximum)
        factor_id = next(self._factor_ids)
        for v in factor.scope:
            self._buckets[v][factor_id] = scaled
            for u in factor.scope:
                self._n_common_factors[v][u] += 1
                if self._n_common_factors[v][u] == 1:
                    self._product_size[v] *= self.cardinalities[u]

    def _remove_factor(self, factor_id: int, factor: Factor) -> None:
        for v in factor.scope:
            del self._buckets[v][factor_id]
            for u in factor.scope:
                self._n_common_factors[v][u] -= 1
                if self._n_common_factors[v][u] == 0:
                    self._product_size[v] //= self.cardinalities[u]

    def min_weight_order(self, max_entries: float = math.inf) -> Iterator[int]:
        """Yield the variable whose bucket has the smallest product. The caller must eliminate it.

        Stop when that product has more than `max_entries`.
        """
        heap = sorted((self._product_size[v], v) for v in self._buckets)
        while heap:
            size, v = heapq.heappop(heap)
            if v not in self._buckets or size != self._product_size[v]:  # a stale item
                continue
            if size > max_entries:
                return
            neighbours = [u for u, count in self._n_common_factors[v].items() if count and u != v]
            yield v
            for u in neighbours:
                heapq.heappush(heap, (self._product_size[u], u))

    def eliminate(self, v: int, max_entries: int) -> list[Factor]:
        """Eliminate v, and return each mini-bucket's product over its message, with v's axis first.

        With n mini-buckets, the message of a product ψ is the power sum (Σᵥ ψⁿ)^(1/n), which comes
        from Hölder's inequality with equal weights. With one, that is exact.
        """
        check_interrupt()
        bucket = dict(self._buckets[v])
        if self._product_size[v] <= max_entries or not bucket:
            products = [_factor_product(bucket.values(), v, self.cardinalities)]
        else:
            mini_buckets = _partition_bucket(bucket.values(), self.cardinalities, max_entries)
            products = _match_moments(
                [_factor_product(factors, v, self.cardinalities) for factors in mini_buckets]
            )
        for factor_id, factor in bucket.items():
            self._remove_factor(factor_id, factor)
        del self._buckets[v], self._n_common_factors[v], self._product_size[v]
        n = len(products)
        tables = []
        for scope, log_product in products:
            log_message = log_sum_exp(n * log_product) / n
            self._add_factor(Factor(scope[1:], log_message))
            tables.append(Factor(scope, log_divide(log_product, log_message)))
        return tables
