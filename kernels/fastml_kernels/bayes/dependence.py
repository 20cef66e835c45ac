"""Classifiers in which a column depends on the class and on one other column.

Their counter has the class as its last column. Counts are (classes, parent's codes, codes).
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import special

from fastml_kernels.bayes.branching import best_branching
from fastml_kernels.bayes.codes import Coding, coded
from fastml_kernels.bayes.counts import Counter
from fastml_kernels.bayes.lookup import Products, look_up, one_product, room_for
from fastml_kernels.graphical.buckets import TOTAL
from fastml_kernels.graphical.elimination import Elimination
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.mixture.chances import conditional, logs_of
from fastml_kernels.mixture.gaussians import STRIP
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, frozen, padded
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Scores that differ by a smaller share than this are equal but for rounding.
DIGITS = 10
# Codes that stay in cache while each super-parent is tried on them.
CODES_AT_ONCE = 2**18


def pair_counts(counter: Counter, parent: int) -> Floats:
    """Return the counts of all the columns beside one parent, end to end on the last axis."""
    return counter.beside([len(counter.sizes) - 1, parent])[..., : counter.starts[-2]]


def tree_counts(counter: Counter, parents: Sequence[int]) -> list[Floats]:
    """Return each column's counts. One with no parent has a middle axis of 1."""
    label = len(parents)
    return [
        counter.table([label, j])[:, None] if i < 0 else counter.table([label, i, j])
        for j, i in enumerate(parents)
    ]


def mutual_information(counter: Counter, n_jobs: int | None, advance: Advance = silent) -> Floats:
    """Return I(xᵢ; xⱼ | class) in nats, each from the rows that have both columns."""
    starts = counter.starts[:-2]
    require_memory(32 * len(starts) ** 2, "Comparing all pairs of columns")

    def spread(table: Floats) -> Floats:
        return special.xlogy(table, table).sum(axis=(0, 1))

    def beside(i: int) -> Floats:
        pairs = pair_counts(counter, i)
        parents = np.add.reduceat(pairs, starts, axis=2)
        classes = parents.sum(axis=1, keepdims=True)
        own = np.add.reduceat(spread(pairs) - spread(pairs.sum(axis=1, keepdims=True)), starts)
        totals = classes.sum(axis=(0, 1))
        advance(1)
        return (own - spread(parents) + spread(classes)) / np.where(totals > 0, totals, 1)

    n_threads = thread_count(n_jobs, 16 * len(counter.weights) * len(starts) ** 2)
    found = np.array(parallel_map(beside, range(len(starts)), n_threads))
    np.fill_diagonal(found, 0)
    return np.maximum(0, found + found.T) / 2


def spanning_tree(information: Floats, root: int) -> Ints:
    """Return each column's parent in the tree of the most information."""
    alone = np.where(np.arange(len(information)) == root, 0, -np.inf)
    return best_branching(information.round(DIGITS), alone)


class _Coded:
    """The classes as a mixture's components, whose weights are the `prior`."""

    coding: Coding
    n_components: int
    prior: Floats

    def joint(self, codes: Ints) -> Floats:
        """Return ln P(class, x) as (rows, classes)."""
        raise NotImplementedError

    def weigh(self, X: Floats, scratch: Scratch) -> Floats:
        """Return ln P(x | class) as (classes, rows padded to strips)."""
        table = scratch("table", self.n_components, padded(len(X), STRIP))
        found = self.joint(coded(self.coding, X)) - np.log(np.where(self.prior > 0, self.prior, 1))
        table[:, : len(X)], table[:, len(X) :] = found.T, 0
        return table


class Tree(_Coded):
    """P(class, root)·Π P(xⱼ | class, parent). A missing value is summed out."""

    def __init__(
        self, coding: Coding, totals: Floats, counts: Sequence[Floats], parents: Ints, alpha: float
    ) -> None:
        self.coding, self._parents, self.n_components = coding, parents.tolist(), len(totals)
        self.row_cost = (32 + len(totals)) * (4 + len(parents))
        self.prior = conditional(totals, alpha * coding.sizes[parents.argmin()])
        self._tables = [logs_of(conditional(own, alpha)) for own in counts]
        self._products = one_product(self._tables, self._parents)
        self._inner = np.unique(parents[parents >= 0])

    def _summed_out(self, codes: Ints) -> Floats:
        d, k = codes.shape[1], self.n_components
        factors = [
            Factor((d, j), logs[:, 0]) if i < 0 else Factor((d, i, j), logs)
            for j, (i, logs) in enumerate(zip(self._parents, self._tables, strict=True))
        ]
        network = Elimination(factors, [*self.coding.sizes.tolist(), k], 2**62)
        plan = network.plan(range(d))
        rows = (np.pad(codes, ((0, 0), (0, 1)), constant_values=c) for c in range(k))
        return np.transpose([network.ask_rows(own, TOTAL, plan=plan).totals for own in rows])

    def joint(self, codes: Ints) -> Floats:
        found = look_up(self._products, codes, self.n_components)
        if codes.min() < 0 and (is_broken := (codes[:, self._inner] < 0).any(axis=1)).any():
            found[is_broken] = self._summed_out(codes[is_broken])
        return found + logs_of(self.prior)


def require_pairs(sizes: Ints, k: int, n_copies: int) -> None:
    """Refuse at once to count every pair of codes, if memory cannot hold them."""
    n_bytes = 8 * n_copies * max(8, k) * float((sizes + 1).sum()) ** 2
    require_memory(n_bytes, "Counting all pairs", "Use fewer columns, bins or categories.")


def all_pairs(counter: Counter, n_jobs: int | None, advance: Advance = silent) -> Floats:
    """Return the counts of every code beside every other, as (classes, codes, codes)."""
    starts, d = counter.starts, len(counter.sizes) - 1
    pairs = np.empty((counter.sizes[-1], starts[d], starts[d]))

    def count(i: int) -> None:
        pairs[:, starts[i] : starts[i + 1]] = pair_counts(counter, i)
        advance(1)

    parallel_map(count, range(d), thread_count(n_jobs, 16 * len(counter.weights) * d**2))
    return pairs


class Average(_Coded):
    """The mean of P(class, xᵢ)·Π P(xⱼ | class, xᵢ), over the xᵢ seen at least `least` times.

    A missing value drops out of each product. A row with no such xᵢ gets naive Bayes.
    """

    def __init__(
        self, coding: Coding, totals: Floats, pairs: Floats, alpha: float, least: float
    ) -> None:
        sizes, k, d = coding.sizes, len(totals), len(coding.sizes)
        self.coding, self.n_components, self.row_cost = coding, k, (4 + k) * (32 + 2 * d * d)
        starts, singles = sizes.cumsum() - sizes, np.einsum("cii->ci", pairs)
        owners, width = np.repeat(np.arange(d), sizes), int(sizes.sum()) + d
        slots = np.arange(len(owners)) + owners + 1  # each column's gap comes before its codes
        self._origins, self._is_parent = slots[starts], np.zeros(width, bool)
        self._is_parent[slots] = singles.sum(axis=0) >= max(least, 1e-300)
        logs = room_for(width**2, k)
        square, naive = logs.reshape(width, width, -1)[..., :k], []
        for j in range(d):
            own, places = slice(starts[j], starts[j] + sizes[j]), slots[owners == j]
            square[np.ix_(slots, places)] = np.moveaxis(
                logs_of(conditional(pairs[..., own], alpha)), 0, 2
            )
            both = conditional(singles[:, own].ravel(), alpha).reshape(k, -1)
            square[places, places] = logs_of(both).T
            naive.append(logs_of(conditional(singles[:, None, own], alpha)))
        unfit = np.flatnonzero(~self._is_parent)
        square[unfit, unfit] = -np.inf
        hubs, others = np.indices((d, d))
        origins = self._origins[hubs] * width + self._origins[others]
        terms = np.dstack([others, hubs, np.full((d, d), width), origins])
        self._products = Products(frozen(terms), frozen(logs))
        self._naive = one_product(naive, [-1] * d)
        self.prior = conditional(totals, alpha)

    def joint(self, codes: Ints) -> Floats:
        n_parents = self._is_parent.take(codes + self._origins).sum(axis=1)
        found = look_up(self._products, codes, self.n_components)
        found -= np.log(np.maximum(1, n_parents))[:, None]
        if (is_alone := n_parents == 0).any():
            naive = look_up(self._naive, codes[is_alone], self.n_components)
            found[is_alone] = naive + logs_of(self.prior)
        return found

    def guesses(self, codes: Ints, n_threads: int) -> Ints:
        """Return each SPODE's class for each row. Where its super-parent fails, naive Bayes's."""
        (terms, logs), k = self._products, self.n_components
        naive = (look_up(self._naive, codes, k) + logs_of(self.prior)).round(DIGITS).argmax(axis=1)

        def guess(hub: int) -> Ints:
            found = look_up(Products(terms[hub : hub + 1], logs), codes, k).round(DIGITS)
            is_parent = self._is_parent[codes[:, hub] + self._origins[hub]]
            return np.where(is_parent, found.argmax(axis=1), naive)

        return np.array(parallel_map(guess, range(len(terms)), n_threads))


def judge_hubs(
    coding: Coding,
    codes: Ints,
    k: int,
    weights: Floats,
    folds: Sequence[Ints],
    alpha: float,
    n_jobs: int | None,
    advance: Advance = silent,
) -> Floats:
    """Return the accuracy of each super-parent on held-out rows. The last code is the class."""
    sizes, d = np.append(coding.sizes, k), len(coding.sizes)
    require_pairs(coding.sizes, k, len(folds) + 3)
    parts = [all_pairs(Counter(codes[rows], sizes, weights[rows]), n_jobs) for rows in folds]
    totals, right = [np.bincount(codes[rows, d], weights[rows], k) for rows in folds], np.zeros(d)
    for held, rows in enumerate(folds):
        known, pairs = (reduce(np.add, own[:held] + own[held + 1 :]) for own in (totals, parts))
        spodes = Average(coding, known, pairs, alpha, 0)
        for cut in spans(len(rows), CODES_AT_ONCE / d):
            own = codes[rows[cut]]
            guesses = spodes.guesses(own[:, :d].copy(), thread_count(n_jobs, 16 * own.size * d))
            right += ((guesses == own[:, d]) * weights[rows[cut]]).sum(axis=1)
        advance(1)
    return right / weights.sum()
