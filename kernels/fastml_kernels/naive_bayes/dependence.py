"""Classifiers in which a column depends on the class and on one other column.

Counts are (classes, parent's codes, codes), or the blocks of `pairs`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.contingency import Counter
from fastml_kernels.graphical.buckets import TOTAL
from fastml_kernels.graphical.elimination import Elimination
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.mixture.gaussians import STRIP
from fastml_kernels.mixture.probabilities import conditional, logs_of
from fastml_kernels.naive_bayes import smoothing
from fastml_kernels.naive_bayes.codes import Coding, coded
from fastml_kernels.naive_bayes.lookup import (
    COLUMN,
    ORIGIN,
    PARENT,
    STRIDE,
    Products,
    look_up,
    one_product,
    room_for,
)
from fastml_kernels.naive_bayes.pairs import DIGITS, all_blocks, require_blocks
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, frozen, round_up
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

# Codes that stay in cache while each super-parent is tried on them.
CODES_AT_ONCE = 2**18
# A super-parent that may be naive Bayes in disguise must beat it by so many standard errors.
SIGNIFICANT = 3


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
        table = scratch("table", self.n_components, round_up(len(X), STRIP))
        found = self.joint(coded(self.coding, X)) - np.log(np.where(self.prior > 0, self.prior, 1))
        table[:, : len(X)], table[:, len(X) :] = found.T, 0
        return table


class Tree(_Coded):
    """P(class)·Π P(xⱼ | class, its parent if any). A missing value is summed out.

    Summing out a parent of many values with few rows each would be slow, and would give little but
    its children's P(x | class). They take that instead.
    """

    def __init__(
        self,
        coding: Coding,
        totals: Floats,
        counts: Sequence[Floats],
        singles: Sequence[Floats],
        parents: Ints,
        alpha: float,
    ) -> None:
        self.coding, self._parents, self.n_components = coding, parents.tolist(), len(totals)
        self.row_cost = (32 + len(totals)) * (4 + len(parents))
        self.prior = smoothing.class_prior(totals, singles[int(parents.argmin())], alpha)
        self._tables, fallbacks, inner = [], {}, set()
        for j, (i, pairs, own) in enumerate(zip(self._parents, counts, singles, strict=True)):
            alone = logs_of(smoothing.table_given_class(own, alpha))
            if i < 0:
                self._tables.append(alone)
                continue
            self._tables.append(logs_of(smoothing.table_given_parent(pairs, own, alpha)))
            has_many = coding.sizes[i] > smoothing.MANY_VALUES
            if has_many and smoothing.is_sparse(pairs.sum(), *pairs.shape):
                fallbacks[j] = alone
            else:
                inner.add(i)
        self._products = one_product(self._tables, self._parents, fallbacks)
        self._inner = sorted(inner)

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


def _tables_beside(block: Floats, i: int, singles: Sequence[Floats], alpha: float) -> Floats:
    """Return each P(xⱼ | class, xᵢ) in the shape of i's block, where its own place is 1."""
    (k, size, _), widths = block.shape, np.array([own.shape[1] for own in singles])
    widths[i] = 1
    starts = widths.cumsum() - widths
    rows = np.add.reduceat(block, starts, axis=2)
    totals = np.repeat(rows + alpha * widths, widths, axis=2)
    uniform = np.broadcast_to(np.repeat(1 / widths, widths), block.shape).copy()
    tables = np.divide(block + alpha, totals, out=uniform, where=totals > 0)
    n_samples = rows.sum(axis=(0, 1))
    needs_more = smoothing.is_sparse(n_samples, k, size, widths)
    if 2 * singles[i].sum() < max(own.sum() for own in singles):  # it is mostly missing
        needs_more |= n_samples < smoothing.FEW_ROWS * k * size * widths
    needs_more[i] = False
    for j in np.flatnonzero(needs_more).tolist():
        own = slice(starts[j], starts[j] + widths[j])
        tables[..., own] = smoothing.table_given_parent(block[..., own], singles[j], alpha)
    return tables


class Average(_Coded):
    """The mean of P(class, xᵢ)·Π P(xⱼ | class, xᵢ), over the xᵢ seen at least `least` times.

    A missing value drops out of each product. A row with no such xᵢ gets naive Bayes.
    """

    def __init__(
        self, coding: Coding, totals: Floats, blocks: Sequence[Floats], alpha: float, least: float
    ) -> None:
        sizes, k, d = coding.sizes, len(totals), len(coding.sizes)
        self.coding, self.n_components, self.row_cost = coding, k, (4 + k) * (32 + 2 * d * d)
        self.prior, starts = conditional(totals, alpha), sizes.cumsum() - sizes
        singles = [block[..., start] for block, start in zip(blocks, starts, strict=True)]
        naive = [logs_of(smoothing.table_given_class(own, alpha)) for own in singles]
        self._naive = one_product(naive, [-1] * d)
        # Along each axis of the logarithms, a column's missing value comes before its codes.
        are_parents = [np.append(False, own.sum(axis=0) >= max(least, 1e-300)) for own in singles]
        self._origins, self._is_parent = starts + np.arange(d) + 1, np.concatenate(are_parents)
        widths = len(self._is_parent) - sizes + 1
        ends = ((sizes + 1) * widths).cumsum()
        logs, terms = room_for(ends[-1], k), np.empty((d, d, 4), int)
        for i, (block, own, width) in enumerate(zip(blocks, singles, widths, strict=True)):
            check_interrupt()
            tables = logs_of(_tables_beside(block, i, singles, alpha))
            if smoothing.is_sparse(own.sum(), k, 1, sizes[i]):
                tables[..., starts[i]] = logs_of(self.prior)[:, None] + naive[i][:, 0]
            else:
                tables[..., starts[i]] = logs_of(conditional(own.ravel(), alpha)).reshape(k, -1)
            first = ends[i] - (sizes[i] + 1) * width
            lines = logs[first : ends[i]].reshape(sizes[i] + 1, width, -1)[..., :k]
            origins = self._origins - np.where(np.arange(d) > i, sizes[i] - 1, 0)
            lines[1:, np.delete(np.arange(width), origins - 1)] = tables.transpose(1, 2, 0)
            lines[~are_parents[i], origins[i]] = -np.inf
            terms[i, :, COLUMN], terms[i, :, PARENT] = np.arange(d), i
            terms[i, :, STRIDE], terms[i, :, ORIGIN] = width, first + width + origins
            terms[i, i, STRIDE] = width - 1  # its code is added as the column's too
        self._products = Products(frozen(terms), frozen(logs))

    def joint(self, codes: Ints) -> Floats:
        n_parents = self._is_parent.take(codes + self._origins).sum(axis=1)
        found = look_up(self._products, codes, self.n_components)
        found -= np.log(np.maximum(1, n_parents))[:, None]
        if (is_alone := n_parents == 0).any():
            naive = look_up(self._naive, codes[is_alone], self.n_components)
            found[is_alone] = naive + logs_of(self.prior)
        return found

    def guesses(self, codes: Ints, n_threads: int) -> tuple[Ints, Ints]:
        """Return each SPODE's class for each row, and naive Bayes's, which it takes if it fails."""
        (terms, logs), k = self._products, self.n_components
        naive = (look_up(self._naive, codes, k) + logs_of(self.prior)).round(DIGITS).argmax(axis=1)

        def guess(hub: int) -> Ints:
            found = look_up(Products(terms[hub : hub + 1], logs), codes, k).round(DIGITS)
            is_parent = self._is_parent[codes[:, hub] + self._origins[hub]]
            return np.where(is_parent, found.argmax(axis=1), naive)

        return np.array(parallel_map(guess, range(len(terms)), n_threads)), naive


class Hubs(NamedTuple):
    """Each super-parent's accuracy on held-out rows, and the one to take."""

    accuracies: Floats
    best: int


def _are_doubtful(coding: Coding, parts: Sequence[Sequence[Floats]]) -> Ints:
    """Return which columns are mostly missing, or spread their rows over many categories."""
    known, squares = np.empty((2, len(coding.sizes)))
    for i, start in enumerate(coding.sizes.cumsum() - coding.sizes):
        counts = np.sum([blocks[i][..., start] for blocks in parts], axis=(0, 1))
        known[i], squares[i] = counts.sum(), np.square(conditional(counts, 0)).sum()
    is_spread = (1 / squares > smoothing.MANY_VALUES) & (coding.starts < 0)
    return is_spread | (2 * known < known.max())


def judge_hubs(
    coding: Coding,
    codes: Ints,
    k: int,
    weights: Floats,
    folds: Sequence[Ints],
    alpha: float,
    n_jobs: int | None,
    advance: Advance = silent,
) -> Hubs:
    """Cross-validate each super-parent. The last code is the class.

    A column that is mostly missing, or is like an id, leaves most rows to naive Bayes. It could
    win by that alone, so it is taken only if it beats naive Bayes in McNemar's test.
    """
    sizes, d = np.append(coding.sizes, k), len(coding.sizes)
    require_blocks(coding.sizes, k, len(folds) + 3)
    parts = [all_blocks(Counter(codes[rows], sizes, weights[rows]), n_jobs) for rows in folds]
    totals = [np.bincount(codes[rows, d], weights[rows], k) for rows in folds]
    right, wins, losses = np.zeros((3, d))
    for held, rows in enumerate(folds):
        others = [fold for fold in range(len(folds)) if fold != held]
        blocks = [np.sum([parts[fold][i] for fold in others], axis=0) for i in range(d)]
        spodes = Average(
            coding, np.sum([totals[fold] for fold in others], axis=0), blocks, alpha, 0
        )
        for cut in spans(len(rows), CODES_AT_ONCE / d):
            own, weight = codes[rows[cut]], weights[rows[cut]]
            n_threads = thread_count(n_jobs, 16 * own.size * d)
            guesses, naive = spodes.guesses(own[:, :d].copy(), n_threads)
            is_naive_right = naive == own[:, d]
            hits = (guesses == own[:, d]) * weight
            kept = hits.sum(axis=1, where=is_naive_right)
            right += (total := hits.sum(axis=1))
            wins += total - kept
            losses += weight[is_naive_right].sum() - kept
        advance(1)
    is_doubtful = _are_doubtful(coding, parts)
    is_candidate = ~is_doubtful | (wins - losses > SIGNIFICANT * np.sqrt(abs(wins + losses)))
    best = np.where(is_candidate, right, -1).argmax() if is_candidate.any() else right.argmax()
    return Hubs(right / weights.sum(), int(best))
