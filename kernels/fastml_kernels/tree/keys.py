"""Keys that turn every kind of split into a cut.

- Missing values have the highest rank, and so go right. A second turn gives them the lowest key.
- A random threshold leaves two keys, 1 and 2, between the missing values' 0 or 3.
- Categories, with the missing values as one more, are put in an order of their own at each node.
  For one output or two classes, the best subset is a cut of the order by mean (Breiman et al.,
  1984). For more, the best of all subsets goes first if they are few. Otherwise the order follows
  the first principal component of the categories' means (Coppersmith, Hong and Hosking, 1999).
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, strategy, subroutine
from fastml_kernels.runtime.simd import (
    bits,
    convert,
    full_like,
    lane_numbers,
    load,
    lowest_bit,
    store,
    take,
    where,
)
from fastml_kernels.runtime.streams import uniform
from fastml_kernels.tree.criteria import (
    FIRST_SLOT,
    NARROW,
    WEIGHT,
    Sums,
    add,
    clear,
    is_allowed,
    scores,
)
from fastml_kernels.tree.grower_records import COLUMN, HIGH, LOW, TURN, Limits, Node, Room
from fastml_kernels.tree.ranks import Columns
from fastml_kernels.tree.sorting import LANES, PLACE, sort

# All subsets of up to this many categories are tried: 511 of them.
MOST_ENUMERATED = 10
POWER_STEPS = 4
# Up to this many rows look up their own values. More search for the threshold's rank, step by step.
MOST_LOOKED_UP = 48
# A node's random numbers from here on are for thresholds; the earlier ones choose columns.
THRESHOLD_DRAWS = 2**32


class Categories(NamedTuple):
    """The categories that a node holds in one column, numbered as they are met."""

    number: Ints  # for each rank; stale unless `present` agrees
    present: Ints  # their ranks
    keys: Ints
    tallies: Floats  # their sums
    merits: Floats  # what orders them


def new_categories(columns: Columns, n_rows: int, width: int) -> Categories:
    """Return room for the largest category column."""
    most = int(columns.n_categories.max()) + 2
    size = min(most, n_rows)
    require_memory(8 * size * width, f"Tallying {most - 2:,} categories by class")
    number, (present, keys) = np.zeros(most, np.uint32), np.zeros((2, size), np.int32)
    return Categories(number, present, keys, np.empty(size * width), np.empty(size))


@inline
def tally(categories: Categories, sums: Sums, width: int, line: Ints) -> int:
    """Find the categories of a node's rows and sum each one's. Return how many there are."""
    number, present, count = categories.number, categories.present, 0
    for i in range(len(line)):
        rank = np.uint32(line[i])
        if number[rank] >= count or present[number[rank]] != rank:
            clear(categories.tallies[count * width :], width)
            number[rank], present[count], count = count, rank, count + 1
        add(sums, width, i, categories.tallies, number[rank] * width)
    return count


@inline
def _best_subset(sums: Sums, limits: Limits, node: Node, tallies: Floats, left: Floats) -> int:
    """Return the bits of the categories that go left. Each step of Gray's code moves one."""
    width, subset, chosen, best = len(left), 0, 0, -np.inf
    clear(left, width)
    for step in range(1, 1 << len(tallies) // width - 1):
        c = lowest_bit(step)
        subset ^= 1 << c
        for k in range(width):
            left[k] += tallies[c * width + k] * (2 * (subset >> c & 1) - 1)
        first, second = scores(sums, left)
        if first + second > best + node.tolerance and is_allowed(sums, limits, node, left, 0):
            best, chosen = first + second, subset
    return chosen


@inline
def _project(sums: Sums, tallies: Floats, axis: Floats, merits: Floats) -> None:
    """Write each category's place along the principal axis of their means, by power iteration."""
    width, farthest, reach = len(axis), 0, -1.0
    for c in range(len(merits)):
        weight, square = tallies[c * width + WEIGHT], 0.0
        for k in range(FIRST_SLOT, width):
            square += (tallies[c * width + k] - weight * sums.means[k]) ** 2
        if square / weight > reach:
            farthest, reach = c, square / weight
    clear(merits, len(merits))
    merits[farthest] = 1
    for _ in range(POWER_STEPS):
        clear(axis, width)
        largest = 2.0**-500
        for k in range(FIRST_SLOT, width):
            for c in range(len(merits)):
                excess = tallies[c * width + k] - tallies[c * width + WEIGHT] * sums.means[k]
                axis[k] += merits[c] * excess
            largest = max(largest, abs(axis[k]))
        for c in range(len(merits)):
            merits[c] = 0
            for k in range(FIRST_SLOT, width):
                mean = tallies[c * width + k] / tallies[c * width + WEIGHT]
                merits[c] += axis[k] / largest * (mean - sums.means[k])


@subroutine
def _order_categories(
    categories: Categories, sums: Sums, limits: Limits, node: Node, room: Room, turn: int, n: int
) -> int:
    """Write the key of each category in `room.line[:n]`, and return how many there are."""
    width = node.width
    count = tally(categories, sums, width, room.line[:n])
    tallies, merits = categories.tallies[: count * width], categories.merits[:count]
    # Two classes have two slots, and so do two outputs, whose slots have no end.
    if limits.is_random or width == NARROW or width == NARROW + 2 == sums.ends[0]:
        for c in range(count):
            merits[c] = tallies[c * width + width - 1] / tallies[c * width + WEIGHT]
            if limits.is_random:
                merits[c] = uniform(node.seed, (turn + 2 << 32) + categories.present[c])
    elif count <= MOST_ENUMERATED:
        subset = _best_subset(sums, limits, node, tallies, room.bins[:width])
        for c in range(count):
            merits[c] = 1 - (subset >> c & 1)
    else:
        _project(sums, tallies, room.bins[:width], merits)
    low = high = merits[0]
    for merit in merits:
        low, high = min(low, merit), max(high, merit)
    entries = room.entries[:count]
    for c in range(count):
        entries[c] = (int((merits[c] - low) / (high - low) * 2**30 if high > low else 0) << 32) + c
    sort(entries, room.spare)
    cut = int(uniform(node.seed, THRESHOLD_DRAWS + turn) * (count - 1))
    for key in range(count):
        categories.keys[entries[key] & PLACE] = int(key > cut) if limits.is_random else key
    return count


@inline
def random_threshold(node: Node, turn: int, low: float, high: float) -> float:
    """Return a column's threshold at this node: uniform from `low` up to but not at `high`."""
    share = uniform(node.seed, THRESHOLD_DRAWS + (turn & ~1))
    threshold = max(low, low * (1 - share) + high * share)
    return threshold if threshold < high else low


@inline
def cut_lanes(columns: Columns, node: Node, room: Room, n: int, chosen: int) -> None:
    """Give random cuts to the lanes whose bits are set, which have no gaps."""
    lanes, values, thresholds, starts = room.lanes, columns.values, room.bins, room.cursors
    for lane in range(LANES):
        starts[lane] = columns.starts[lanes[COLUMN, lane]] * (chosen >> lane & 1)
        if chosen >> lane & 1:
            own = values[starts[lane] :]
            least, most = own[lanes[LOW, lane]], own[lanes[HIGH, lane]]
            thresholds[lane] = random_threshold(node, lanes[TURN, lane], least, most)
    low, high = load(lanes, (LOW, 0), LANES), load(lanes, (HIGH, 0), LANES)
    first, limits = load(starts, 0, LANES), load(thresholds, 0, LANES)
    # All ones in the chosen lanes. The others look up rank 0 and keep their keys.
    mask = -(full_like(low, chosen) >> lane_numbers(low) & 1)
    cuts, size, one = low & mask, high - low & mask, full_like(low, 1)
    while n > MOST_LOOKED_UP and bits(size > 1):
        middle, size = cuts + (size >> 1), size - (size >> 1)
        cuts = where(take(values, first + convert(middle, first)) <= limits, middle, cuts)
    for i in range(n):
        keys = load(room.keys, (i, 0), LANES)
        if n > MOST_LOOKED_UP:
            sides = where(keys > cuts, 2, one)
        else:
            sides = where(take(values, first + convert(keys & mask, first)) > limits, 2, one)
        store(room.keys, (i, 0), keys + (sides - keys & mask))
    store(lanes, (LOW, 0), low + (1 - low & mask))
    store(lanes, (HIGH, 0), high + (2 - high & mask))


@subroutine
def _rekey_numbers(
    columns: Columns, is_random: bool, node: Node, column: int, turn: int, line: Ints, keys: Ints
) -> tuple[int, int]:
    missing, low, high, top = columns.missing[column], line[0], line[0], line[0] * 0
    for i in range(len(line)):
        low, high = min(low, line[i]), max(high, line[i])
        top = max(top, line[i] * (line[i] != missing))
    if not is_random:
        for i in range(len(line)):
            keys[i] = low - 1 if line[i] == missing else line[i]
        return low - 1, top
    values, gap = columns.values[columns.starts[column] :], 0 if turn & 1 else 3
    node.threshold = threshold = random_threshold(node, turn, values[low], values[top])
    cut, size = np.int64(low), np.int64(top - low)
    while len(line) > MOST_LOOKED_UP and size > 1:
        cut, size = cut + (size >> 1) * (values[cut + (size >> 1)] <= threshold), size + 1 >> 1
    for i in range(len(line)):
        is_above = line[i] > cut if size <= 1 else values[np.uint32(line[i])] > threshold
        keys[i] = gap if line[i] == missing else 1 + is_above
    return min(1, gap), max(2, gap) if high == missing else 2


@strategy
class Numbers(NamedTuple):
    """Keys for a table with no category column, which spares compiling the rest."""

    categories: Categories

    def rekey(self, job: Any, node: Node, column: int, turn: int, n: int) -> tuple[int, int, int]:
        """Turn the ranks `room.line[:n]` into `room.rekeyed`.

        Return the range of the keys, and the number of categories.
        """
        line, keys = job.room.line[:n], job.room.rekeyed
        low, high = _rekey_numbers(
            job.columns, job.limits.is_random, node, column, turn, line, keys
        )
        return low, high, 0


@strategy
class Mixed(NamedTuple):
    """Keys for a table with category columns."""

    categories: Categories

    def rekey(self, job: Any, node: Node, column: int, turn: int, n: int) -> tuple[int, int, int]:
        categories, room, limits = self.categories, job.room, job.limits
        if not job.columns.n_categories[column]:
            return Numbers(categories).rekey(job, node, column, turn, n)
        count = _order_categories(categories, job.sums, limits, node, room, turn, n)
        for i in range(n):
            room.rekeyed[i] = categories.keys[categories.number[np.uint32(room.line[i])]]
        return 0, 1 if limits.is_random else count - 1, count
