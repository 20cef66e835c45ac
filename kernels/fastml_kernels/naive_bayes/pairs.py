"""Counts of pairs of columns in each class, and the tree of the pairs that depend most.

The counter has the class as its last column. A parent's *block* is its counts beside all the
columns, as (classes, parent's codes, the columns' codes end to end). There the parent itself takes
one place, which holds its own counts, so that memory is linear in the values of any one column.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.data.contingency import Counter
from fastml_kernels.graphical.branching import best_branching
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, thread_count

# Scores that differ by a smaller share than this are equal but for rounding.
DIGITS = 10
# One pass counts a column against all, itself too. With more values, a pass for each is cheaper.
WIDE = 256
# In nats. A few missing values then change little, and a third of them is judged in full.
EXCESS_COST = 3
_ADVICE = "Use fewer columns, bins or categories."


class Dependence(NamedTuple):
    """What the rows that have both columns of a pair say of it, as (columns, columns)."""

    information: Floats  # I(xᵢ; xⱼ | class), in nats
    n_samples: Floats  # the weight of those rows


def _beside_all(counter: Counter, parent: int) -> Floats:
    return counter.beside([len(counter.sizes) - 1, parent])[..., : counter.starts[-2]]


def _block(counts: Floats, start: int) -> Floats:
    """Return a parent's block, from counts that hold it against itself from `start` on."""
    end = start + counts.shape[1]
    own = counts[..., start:end].sum(axis=2, keepdims=True)
    return np.dstack([counts[..., :start], own, counts[..., end:]])


def blocks_of(square: Floats, sizes: Ints) -> list[Floats]:
    """Return the blocks of the (classes, codes, codes) counts of every code beside every other."""
    ends = sizes.cumsum()
    return [_block(square[:, a:b], a) for a, b in zip(ends - sizes, ends, strict=True)]


def square_of(blocks: Sequence[Floats]) -> Floats:
    """Return the counts whose blocks these are."""
    n_codes, start = sum(block.shape[1] for block in blocks), 0
    square = np.empty((len(blocks[0]), n_codes, n_codes))
    for block in blocks:
        end = start + block.shape[1]
        own = block[..., [start]] * np.eye(end - start)
        square[:, start:end] = np.dstack([block[..., :start], own, block[..., start + 1 :]])
        start = end
    return square


def require_blocks(sizes: Ints, k: int, n_copies: int) -> None:
    """Refuse at once to count all pairs, if memory cannot hold the counts and their logarithms."""
    n_entries = float((sizes + 1.0) @ ((sizes + 1).sum() - sizes + 1))
    require_memory(8 * (n_copies * k + max(8, k)) * n_entries, "Counting all pairs", _ADVICE)


def all_blocks(counter: Counter, n_jobs: int | None, advance: Advance = silent) -> list[Floats]:
    """Return each column's block."""
    d = len(counter.sizes) - 1

    def block(i: int) -> Floats:
        advance(1)
        if counter.sizes[i] <= WIDE:
            return _block(_beside_all(counter, i), counter.starts[i])
        return np.dstack([counter.table([d, i] if j == i else [d, i, j]) for j in range(d)])

    return parallel_map(block, range(d), thread_count(n_jobs, 16 * len(counter.weights) * d**2))


def tree_counts(counter: Counter, parents: Ints) -> list[Floats]:
    """Return each column's counts. One with no parent has a middle axis of 1."""
    label, sizes = len(parents), counter.sizes[:-1]
    n_entries = float(np.where(parents < 0, 1.0, sizes[parents]) @ sizes)
    n_bytes = 8 * (4 * counter.sizes[-1] + max(8, counter.sizes[-1])) * n_entries
    require_memory(n_bytes, "Counting each column against its parent", _ADVICE)
    return [
        counter.table([label, j])[:, None] if i < 0 else counter.table([label, i, j])
        for j, i in enumerate(parents.tolist())
    ]


def _n_log_n(counts: Floats) -> Floats:
    return special.xlogy(counts, counts).sum(axis=(0, 1))


def _dense_gains(counter: Counter, i: int) -> tuple[Floats, Floats]:
    """Return n·I(xᵢ; xⱼ | class) and n for each column j."""
    starts, pairs = counter.starts[:-2], _beside_all(counter, i)
    parents = np.add.reduceat(pairs, starts, axis=2)
    classes = parents.sum(axis=1, keepdims=True)
    own = np.add.reduceat(_n_log_n(pairs) - _n_log_n(pairs.sum(axis=1, keepdims=True)), starts)
    return own - _n_log_n(parents) + _n_log_n(classes), classes.sum(axis=(0, 1))


def _sparse_gain(counter: Counter, i: int, j: int) -> tuple[float, float]:
    """Return the same for one pair, from only the combinations that occur."""
    check_interrupt()
    label, gain = len(counter.sizes) - 1, 0.0
    has_both = counter.keys([i, j]) >= 0
    weights = counter.weights[has_both]
    for sign, columns in ((1, [i, j]), (-1, [i]), (-1, [j]), (1, [])):
        groups = np.unique(counter.keys([label, *columns])[has_both], return_inverse=True)[1]
        counts = np.bincount(groups, weights)
        gain += sign * special.xlogy(counts, counts).sum()
    return gain, weights.sum()


def mutual_information(
    counter: Counter, n_jobs: int | None, advance: Advance = silent
) -> Dependence:
    """Return the dependence of each pair of columns given the class."""
    is_wide, d = counter.sizes[:-1] > WIDE, len(counter.sizes) - 1
    require_memory(64 * d**2, "Comparing all pairs of columns")
    gains, n_samples = found = np.zeros((2, d, d))

    def compare(i: int) -> None:
        if is_wide[i]:
            for j in np.flatnonzero(is_wide[:i]).tolist():
                found[:, i, j] = found[:, j, i] = _sparse_gain(counter, i, j)
        else:
            found[:, i] = _dense_gains(counter, i)
            found[:, is_wide, i] = found[:, i, is_wide]
        advance(1)

    parallel_map(compare, range(d), thread_count(n_jobs, 16 * len(counter.weights) * d**2))
    information = gains / np.where(n_samples > 0, n_samples, 1)
    np.fill_diagonal(information, 0)
    return Dependence(np.maximum(0, information + information.T) / 2, (n_samples + n_samples.T) / 2)


def edge_weights(dependence: Dependence, counter: Counter, usual_size: int) -> Floats:
    """Return what each edge adds to the mean log-likelihood, less its excess of parameters.

    Even independent columns show some information: about half their table's free parameters over
    its rows. That is alike for complete columns of up to `usual_size` values, whose weight is their
    information. Each parameter beyond that costs `EXCESS_COST`, until all cost 1, as in AIC.
    """
    sizes, k, total = counter.sizes[:-1], counter.sizes[-1], counter.weights.sum()
    fractions = np.minimum(1, (dependence.n_samples / total).round(DIGITS))
    free, usual = sizes - 1.0, np.minimum(sizes, usual_size) - 1.0
    n_parameters = k * np.outer(free, free)
    excess = n_parameters - fractions * k * np.outer(usual, usual)
    costs = np.minimum(EXCESS_COST * excess, n_parameters)
    weights = fractions * dependence.information - costs / total
    return np.where(fractions > 0, weights, -np.inf)


def spanning_forest(weights: Floats, root: int) -> Ints:
    """Return each column's parent, or −1, in the heaviest forest that has no negative edge.

    The edges point away from `root`, and in the other trees from their first columns.
    """
    weights, alone = weights.round(DIGITS), -1.0 - np.arange(len(weights))
    alone[root] = 0
    return best_branching(np.where(weights >= 0, weights, -np.inf), alone)
