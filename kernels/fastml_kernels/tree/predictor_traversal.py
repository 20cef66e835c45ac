"""Walking rows down binary trees of any size.

A *walker* is one row in one tree. Each round moves all the walkers one step, a vector at a time,
and drops those that have arrived. Their steps don't wait for each other and take no branch, so many
are in flight at once, whether they are many rows in one tree or one row in many trees.
"""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    bits,
    convert,
    count_bits,
    highest_bit,
    load,
    lowest_bit,
    maximum,
    prefetch,
    store,
    take,
    where,
)
from fastml_kernels.tree.predictor_layout import (
    FIRST_CODES,
    FIRST_MEMBERS,
    LEFT,
    RIGHT,
    TEST,
    WORDS,
    Links,
    child_of,
)

# Walkers that step together. More hide the wait for each split; fewer keep their rows in cache.
WALKER_BITS = 10
WALKERS = 2**WALKER_BITS
LANES, MARKS = 8, 64
# With more values in a leaf, a row takes them all at once.
FEW_VALUES = 3
# The lines of a walk's room. A walker's label is its number·WALKERS + its row.
SPLITS, LABELS, ENDS, BEFORE, N_LINES = range(5)


@inline
def _drop_arrived(room: Ints, n_walkers: int) -> int:
    """Note the leaves of the walkers that have arrived, and count the rest, which move up.

    Each hole takes the last walker, so those that go on cost only a test of their signs.
    """
    splits, labels, count = room[SPLITS], room[LABELS], n_walkers
    for first in range((count - 1) // MARKS * MARKS, -1, -MARKS):
        arrived = 0
        for k in range(0, MARKS, LANES):
            arrived |= bits(load(splits, first + k, LANES) < 0) << k
        if n_walkers - first < MARKS:
            arrived &= (1 << n_walkers - first) - 1
        while arrived:
            place = highest_bit(arrived)
            hole, count, arrived = np.uint64(first + place), count - 1, arrived ^ 1 << place
            room[ENDS, np.uint32(labels[hole] >> WALKER_BITS)] = ~splits[hole]
            splits[hole], labels[hole] = splits[np.uint64(count)], labels[np.uint64(count)]
    return count


@inline
def _mend(links: Links, X: Floats, room: Ints, first: int, marks: int) -> None:
    """Step the marked lanes again, one by one: their categories have to be searched for."""
    for _ in range(count_bits(marks)):
        lane, marks = lowest_bit(marks), marks & marks - 1
        split, row = room[BEFORE, lane], room[LABELS, first + lane] & WALKERS - 1
        x = X[row, links.words[WORDS * split + TEST] >> 1]
        room[SPLITS, first + lane] = child_of(links, split, x)


@inline
def _step(links: Links, X: Floats, room: Ints, count: int) -> None:
    splits, labels, words, flat = room[SPLITS], room[LABELS], links.words, X.reshape(-1)
    for k in range(count, count + LANES):  # copies of the first fill the last vector
        splits[k], labels[k] = splits[0], labels[0]
    for k in range(0, count, LANES):
        split, row = load(splits, k, LANES), load(labels, k, LANES) & WALKERS - 1
        at, threshold = split * WORDS, take(links.thresholds, split * (WORDS // 2))
        test = take(words[TEST:], at)
        x = convert(take(flat, row * X.shape[1] + (test >> 1)), threshold)
        left, right = take(words[LEFT:], at), take(words[RIGHT:], at)
        child = where(x > threshold, right, left)
        store(splits, k, child)
        unordered = (x != x) | (threshold != threshold)  # gaps and categories
        if bits(unordered):
            code = convert(where((x >= 0) & (x < FIRST_CODES), x, -1), test)
            members = where(code < 0, 0, take(words[FIRST_MEMBERS:], at))
            is_left = test + (members >> maximum(code, 0)) & 1 > 0  # a member goes against the gaps
            store(splits, k, where(unordered, where(is_left, left, right), child))
            store(room, (BEFORE, 0), split)
            _mend(links, X, room, k, bits((x >= FIRST_CODES) & (threshold != threshold)))
        for lane in range(LANES):
            prefetch(words, WORDS * splits[np.uint64(max(0, k - LANES) + lane)] + TEST)


@inline
def _add_values(values: Floats, found: Ints, sums: Floats) -> None:
    if sums.shape[1] > FEW_VALUES:
        for i in range(len(sums)):
            own, total = values[np.uint32(found[i])], sums[i]
            for k in range(len(total)):
                total[k] += own[k]
        return
    for k in range(sums.shape[1]):
        for i in range(len(sums)):
            sums[i, k] += values[np.uint32(found[i]), k]


@kernel
def _walk(links: Links, X: Floats, values: Floats, sums: Floats, leaves: Ints, room: Ints) -> None:
    """All the rows go down a tree while it is in cache."""
    group = max(1, WALKERS // len(X))
    for first in range(0, len(links.roots), group):
        roots = links.roots[first : first + group]
        for start in range(0, len(X), WALKERS):
            end = min(start + WALKERS, len(X))
            n_rows = end - start
            for t in range(len(roots)):
                splits, labels = room[SPLITS, t * n_rows :], room[LABELS, t * n_rows :]
                for i in range(n_rows):
                    splits[i], labels[i] = roots[t], (t * n_rows + i << WALKER_BITS) + i
            count = _drop_arrived(room, len(roots) * n_rows)
            while count:
                _step(links, X[start:end], room, count)
                count = _drop_arrived(room, count)
            for t in range(len(roots)):
                found = room[ENDS, t * n_rows :]
                for i in range(n_rows if len(leaves) else 0):
                    leaves[start + i, first + t] = found[i]
                _add_values(values, found, sums[start:end])


def walk(links: Links, X: Floats, values: Floats, sums: Floats, leaves: Ints) -> None:
    """Add each row's leaves' values to its `sums`, in order, and write its `leaves`.

    Either may be empty.
    """
    _walk(links, X, values, sums, leaves, np.empty((N_LINES, WALKERS + MARKS), np.int32))
