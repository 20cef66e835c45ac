"""The best split of one node: columns take turns, `LANES` at a time."""

from typing import Any, NamedTuple

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.streams import uniform
from fastml_kernels.tree.bins import search_many
from fastml_kernels.tree.criteria import Sums, Targets
from fastml_kernels.tree.cuts import search_few
from fastml_kernels.tree.grower_records import COLUMN, HIGH, LOW, SIGN, TURN, Limits, Node, Room
from fastml_kernels.tree.keys import cut_lanes
from fastml_kernels.tree.ranks import CONSTANT, SEARCHED, UNKNOWN, Columns
from fastml_kernels.tree.sorting import LANES, NETWORK_BITS, NETWORK_ROWS

# A node's first random numbers are its children's seeds.
COLUMN_DRAWS = 3
# With this many rows for each possible key, counting beats sorting even in a small node.
ROWS_PER_KEY = 4


class Job(NamedTuple):
    """What one thread needs to search the nodes of one tree."""

    columns: Columns
    targets: Targets
    weights: Floats
    limits: Limits
    sums: Sums
    room: Room
    finder: Any  # `Additive` or `Medians`
    keying: Any  # `Numbers` or `Mixed`


@strategy
class Additive(NamedTuple):
    """The finder of cuts for the criteria of `criteria.py`."""

    unused: int = 0

    def is_additive(self) -> bool:
        """Return whether cuts can be judged by sums."""
        return True

    def settle(self, job: Any, rows: Ints, node: Node, value: Floats) -> None:
        """Correct the value and cost that the sums gave."""

    def search_lanes(self, job: Any, node: Node, n: int) -> None:
        """Offer the best cut of each lane's keys."""
        widest, lanes = 0, job.room.lanes
        for lane in range(LANES):
            widest = max(widest, lanes[HIGH, lane] - lanes[LOW, lane])
        if n <= NETWORK_ROWS and n // ROWS_PER_KEY <= widest + 2 < 2 ** (31 - NETWORK_BITS):
            search_few(job.sums, job.limits, node, job.room, n)
        else:
            search_many(job.sums, job.limits, node, job.room, n)


@inline
def _search_batch(ranks: Any, job: Job, node: Node, rows: Ints, count: int, most: int) -> int:
    """Search up to `most` of the first `count` lanes that are not constant. Return how many."""
    room, columns, n = job.room, job.columns, len(rows)
    lanes, n_varied, with_gaps = room.lanes, 0, 0
    for lane in range(count, LANES):
        lanes[COLUMN, lane] = lanes[COLUMN, count - 1]
    ranks.fill(rows, room)
    for is_second_turn in range(2):
        plain = 0
        for lane in range(LANES):
            column, is_rekeyed = lanes[COLUMN, lane], False
            if is_second_turn:
                is_used = is_rekeyed = with_gaps >> lane & 1 > 0
                lanes[TURN, lane] += 1
            else:
                is_used = lane < count and lanes[LOW, lane] < lanes[HIGH, lane] and n_varied < most
                n_varied += is_used
                if is_used and columns.n_categories[column]:
                    is_rekeyed = True
                elif is_used:
                    has_gaps = lanes[HIGH, lane] == columns.missing[column]
                    with_gaps, plain = with_gaps | has_gaps << lane, plain | (not has_gaps) << lane
                    is_rekeyed = has_gaps and job.limits.is_random
            if not is_used:
                lanes[HIGH, lane] = lanes[LOW, lane]
            if is_rekeyed:
                if is_second_turn:  # the first may have sorted the keys
                    ranks.line(column, rows, room.line)
                else:
                    for i in range(n):
                        room.line[i] = room.keys[i, lane]
                low, high, _ = job.keying.rekey(job, node, column, lanes[TURN, lane], n)
                lanes[LOW, lane], lanes[HIGH, lane] = low, high
                for i in range(n):
                    room.keys[i, lane] = room.rekeyed[i]
        if plain and job.limits.is_random:
            cut_lanes(columns, node, room, n, plain)
        if n_varied:
            job.finder.search_lanes(job, node, n)
        if not with_gaps:
            break
    return n_varied


@inline
def _shuffle(order: Ints, seed: int, first: int, end: int, others: Ints) -> None:
    """Draw the columns of these turns. The draws go first, so that no swap waits for one."""
    for turn in range(first, end):
        others[turn - first] = turn + int(uniform(seed, COLUMN_DRAWS + turn) * (len(order) - turn))
    for turn in range(first, end):
        other = others[turn - first]
        order[turn], order[other] = order[other], order[turn]


@inline
def search(ranks: Any, job: Job, node: Node, rows: Ints) -> None:
    """Write the best cut to the node, whose sums are filled.

    `max_columns` are tried and, if all of those are constant, more until one is not.
    """
    columns, limits, lanes, order = job.columns, job.limits, job.room.lanes, job.room.order
    n_columns, turn, n_varied, n_drawn = len(columns.chosen), 0, 0, 0
    n_owed = min(n_columns, limits.max_columns)
    ranks.enter(rows, n_owed)
    while turn < n_owed or (turn < n_columns and not n_varied):
        count, is_extra = 0, turn >= n_owed
        while count < LANES and turn < (n_columns if is_extra else n_owed):
            if limits.is_shuffled and turn == n_drawn:
                n_drawn = min(turn + LANES, n_columns if is_extra else n_owed)
                _shuffle(order[:n_columns], node.seed, turn, n_drawn, job.room.spare)
            column, sign = columns.chosen[order[turn]], columns.signs[order[turn]]
            known = ranks.search_alone(job, node, column, 2 * turn, sign)
            if known == SEARCHED:
                n_varied += 1
            elif known != CONSTANT:
                lanes[COLUMN, count] = column
                lanes[TURN, count] = 2 * turn
                lanes[SIGN, count] = sign
                count += 1
            turn += 1
            if is_extra and known != UNKNOWN and known != CONSTANT:
                break
        if count:
            n_varied += _search_batch(ranks, job, node, rows, count, 1 if is_extra else LANES)
    node.column = order[max(0, node.turn >> 1)]
    for place in range(n_drawn):  # back in order for the next node
        if order[place] >= n_drawn:
            order[order[place]] = order[place]
        order[place] = place
