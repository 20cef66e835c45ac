"""What the stages of growing a tree hand to each other.

A *key* is a small integer that orders a node's rows along one column. A *cut* sends the keys up to
`low` to the left. Every kind of split is a cut: see `keys.py`.

Equal gains go to the first column and its lowest key, as in the textbook. Where many cuts tie, that
alone would peel off one row at each level, in time n². So from `BALANCING_DEPTH` on, they go first
to the cut of the greatest *balance*: the weight of its lighter side.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.tree.sorting import Networks

# Above this depth the tree is the textbook's, and each level may cost a pass that halves nothing.
BALANCING_DEPTH = 6
# Balances within this ratio differ only by rounding.
EQUAL_BALANCE = 1 + 2.0**-32

Node: TypeAlias = Any  # a record of `NODE`
NODE = np.dtype(
    [
        ("seed", "u8"),
        ("weight", "f8"),
        ("cost", "f8"),  # weight × impurity, summed over the outputs
        ("tolerance", "f8"),  # gains that differ by less are equal
        ("base", "f8"),  # the score of the unsplit node
        ("lower", "f8"),  # the bounds that monotonic constraints put on its value
        ("upper", "f8"),
        ("start", "i4"),  # its rows are `rows[start:end]`
        ("end", "i4"),
        ("depth", "i4"),
        ("width", "i4"),  # the length of its sums, or 0 if it is pure
        # The best cut so far:
        ("gain", "f8"),
        ("balance", "f8"),
        ("turn", "i4"),  # 2 × the column's place in the search, + 1 if missing values go left
        ("low", "i4"),
        ("column", "i4"),
        ("left", "i4"),  # the right child is the next node; 0 in a leaf
        ("middle", "i4"),  # where the right child's rows start
        ("is_gap_left", "i4"),
        ("below", "i4"),  # the rows whose values are either side of the threshold, or −1
        ("above", "i4"),
        ("threshold", "f8"),  # if it was drawn at random
        ("between", "f8"),  # the children's values, under constraints
    ],
    align=True,
)

# The lines of `Room.lanes`, which has a column for each lane.
COLUMN, TURN, SIGN, LOW, HIGH, SHIFT, FIRST, N_LINES = range(8)


class Limits(NamedTuple):
    """When a node may be split, and how its cut is chosen."""

    max_depth: int = 2**31
    min_rows_split: int = 2
    min_rows_leaf: float = 1.0
    min_weight_leaf: float = 0.0
    min_gain: float = 0.0
    max_columns: int = 2**31
    max_leaves: int = 0  # if not 0, the best split of all goes first
    is_shuffled: bool = False  # columns are tried, and so win ties, in random order
    is_random: bool = False  # each column has one cut, at random
    is_constrained: bool = False


class Room(NamedTuple):
    """One thread's scratch space for searching a node."""

    keys: Ints  # (rows, LANES)
    lanes: Ints
    order: Ints  # of the columns
    line: Ints  # one column's ranks
    rekeyed: Ints
    entries: Ints
    spare: Ints
    bins: Floats
    bounds: Floats  # for each bin
    cursors: Ints  # for each bin
    network: Networks


@inline
def balance_of(node: Node, left_weight: float) -> float:
    """Return the weight of a cut's lighter side, or 0 at a depth where it breaks no tie."""
    return min(left_weight, node.weight - left_weight) if node.depth >= BALANCING_DEPTH else 0.0


@inline
def beats(node: Node, gain: float, left_weight: float, turn: int, low: int) -> bool:
    """Return whether a cut is better than the best: by gain, balance, turn and then key."""
    if not gain >= node.gain - node.tolerance:
        return False
    balance = balance_of(node, left_weight)
    if gain > node.gain + node.tolerance or balance > node.balance * EQUAL_BALANCE:
        return True
    is_earlier = (turn << 32) + low < (node.turn << 32) + node.low
    return is_earlier and balance * EQUAL_BALANCE >= node.balance


@inline
def adopt(node: Node, gain: float, left_weight: float, turn: int, low: int) -> None:
    """Make a cut the best. The gain never falls, so that ties don't drift."""
    node.gain, node.turn, node.low = max(gain, node.gain), turn, low
    node.balance = balance_of(node, left_weight)
