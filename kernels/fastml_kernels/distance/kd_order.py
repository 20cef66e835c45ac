"""The median splits of a KD-tree, which sort the points into the order of its leaves.

The tree is implicit. A node is an aligned range of points whose length is a power of two, shorter
only at the end of the data, and its children are its halves. A split moves the points with the
lower values of the node's widest feature to the first half. It is stable, so equal points stay in
their order.

The points are cut into aligned *pieces* that fit in cache. While nodes are longer than that,
threads take a level's pieces. Then they take its nodes, until there are enough for each thread to
split whole subtrees down to their leaves.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.quickselect import quickselect
from fastml_kernels.runtime.arrays import Floats, Ints, working
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.simd import lane_min, lanes, load, minimum
from fastml_kernels.runtime.threads import check_interrupt, spans

# A piece has up to this many values. It should fit in the second-level cache.
PIECE_VALUES = 2**15
# The subtrees that one call splits, for each thread.
SUBTREES_PER_CALL = 64
# Threads take whole subtrees once each has so many, or they have so few points. More and smaller
# ones even out the threads, and spend more time in Python.
SUBTREES_PER_THREAD, MIN_SUBTREE_SIZE = 2, 2048
# The median of a long node is first bracketed by this many standard deviations of its rank in a
# sample (Floyd and Rivest). Wider brackets miss it less often, and hold more values.
BRACKET_DEVIATIONS = 3.5


class _Pieces(NamedTuple):
    """What a level's split knows of each piece."""

    size: int
    lows: Floats  # (n_pieces, n_features), like `highs`: the piece's bounding box
    highs: Floats
    features: Ints  # the feature on which the piece's node is split
    bracket_lows: Floats  # the node's median is likely to lie between these two
    bracket_highs: Floats
    n_below: Ints  # the piece's keys below the bracket
    n_bracketed: Ints  # those within it, which are copied to the front of the piece's buffer
    medians: Floats
    left_starts: Ints  # where the piece's points go, in the two children
    right_starts: Ints
    n_left_ties: Ints  # how many of its keys that equal the median go left


@inline
def _extremes(values: Floats) -> tuple[float, float]:
    """Return the smallest value and the largest."""
    width = lanes(values)
    if len(values) < width:
        smallest = largest = values[0]
        for value in values:
            smallest, largest = min(smallest, value), max(largest, value)
        return smallest, largest
    low = load(values, len(values) - width, width)
    negated_high = -low
    for i in range(0, len(values) - width, width):
        low = minimum(low, load(values, i, width))
        negated_high = minimum(negated_high, -load(values, i, width))
    return lane_min(low), -lane_min(negated_high)


@inline
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@subroutine
def _scatter(
    source: Floats,
    target: Floats,
    span: tuple[int, int],
    feature: int,
    median: float,
    n_left_ties: int,
    child_starts: tuple[int, int],
    destinations: Ints,
) -> None:
    """Copy the points of a span of `source` to the two children in `target`, in their order.

    Keys below the median go left, and so do the first `n_left_ties` that equal it. A key's side
    cannot be predicted, so the loop does arithmetic on comparisons and never branches.
    """
    start, stop = span
    keys, destinations = source[feature][start:stop], destinations[start:stop]
    next_left, next_right = child_starts
    for i in range(len(keys)):
        is_tie = keys[i] == median
        goes_left = (keys[i] < median) | (is_tie & (n_left_ties > 0))
        destinations[i] = next_right + (next_left - next_right) * goes_left
        next_left += goes_left
        next_right += 1 - goes_left
        n_left_ties -= is_tie
    for j in range(len(source)):
        values, out = source[j][start:stop], target[j]
        for i in range(len(values)):
            out[destinations[i]] = values[i]


@inline
def _transpose_piece(piece: int, thread: int, X: Floats, size: int, table: Floats) -> None:
    start = piece * size
    rows = X[start : start + size]
    for j in range(X.shape[1]):
        out = table[j][start:]
        for i in range(len(rows)):
            out[i] = rows[i, j]
    indices = table[-1][start:]
    for i in range(len(rows)):
        indices[i] = start + i


@kernel
def _transpose(team: Team, X: Floats, piece_size: int, table: Floats) -> None:
    """Write X.T to the table, (n_features + 1, n_samples), and the indices to its last row."""
    parallel_for(team, -(-len(X) // piece_size), _transpose_piece, (X, piece_size, table))


@inline
def _bound_piece(piece: int, thread: int, source: Floats, pieces: _Pieces) -> None:
    start = piece * pieces.size
    for j in range(len(source) - 1):
        low, high = _extremes(source[j][start : start + pieces.size])
        pieces.lows[piece, j], pieces.highs[piece, j] = low, high


@inline
def _pieces_of(node: int, node_size: int, pieces: _Pieces) -> tuple[int, int]:
    per_node = node_size // pieces.size
    return node * per_node, min((node + 1) * per_node, len(pieces.features))


@inline
def _bracket_median(
    node: int, thread: int, source: Floats, buffer: Floats, node_size: int, pieces: _Pieces
) -> None:
    """Choose the node's widest feature, and two of its values that should enclose the median."""
    first, end = _pieces_of(node, node_size, pieces)
    widest, max_width = 0, -1.0
    for j in range(len(source) - 1):
        low, high = np.inf, -np.inf
        for piece in range(first, end):
            low, high = min(low, pieces.lows[piece, j]), max(high, pieces.highs[piece, j])
        if high - low > max_width:
            widest, max_width = j, high - low
    start = node * node_size
    keys = source[widest][start : start + node_size]
    stride = int(2 * len(keys) ** (1 / 3)) | 1  # odd, so that it is no period of sorted halves
    sample = buffer[start : start + len(keys) // stride]
    for i in range(len(sample)):
        sample[i] = keys[i * stride]
    rank = node_size // 2 // stride
    margin = 1 + int(BRACKET_DEVIATIONS / 2 * np.sqrt(len(sample)))
    low, high = -np.inf, np.inf
    if 0 <= rank - margin < len(sample):
        low, _ = quickselect(sample, rank - margin)
    if rank + margin < len(sample):
        high, _ = quickselect(sample, rank + margin)
    for piece in range(first, end):
        pieces.features[piece] = widest
        pieces.bracket_lows[piece], pieces.bracket_highs[piece] = low, high


@subroutine
def _collect_bracketed(
    piece: int, thread: int, source: Floats, buffer: Floats, pieces: _Pieces
) -> None:
    """Count the keys below the bracket, and copy those within it. Neither step branches."""
    start = piece * pieces.size
    keys, out = source[pieces.features[piece]][start : start + pieces.size], buffer[start:]
    low, high = pieces.bracket_lows[piece], pieces.bracket_highs[piece]
    n_below = n_bracketed = 0
    for key in keys:
        out[np.uint64(n_bracketed)] = key
        n_below += key < low
        n_bracketed += (key >= low) & (key <= high)
    pieces.n_below[piece], pieces.n_bracketed[piece] = n_below, n_bracketed


@inline
def _select_median(
    node: int,
    thread: int,
    source: Floats,
    buffer: Floats,
    second_buffer: Floats,
    node_size: int,
    pieces: _Pieces,
) -> None:
    """Find the node's median, and where the points of each of its pieces go."""
    first, end = _pieces_of(node, node_size, pieces)
    start, n_left = node * node_size, node_size // 2
    if source.shape[1] - start <= n_left:  # the last node may have only a first child
        for piece in range(first, end):
            pieces.medians[piece] = np.inf
            pieces.left_starts[piece] = pieces.right_starts[piece] = piece * pieces.size
            pieces.n_left_ties[piece] = pieces.size
        return
    while True:
        rank, count = n_left, 0
        for piece in range(first, end):
            bracketed = buffer[piece * pieces.size :][: pieces.n_bracketed[piece]]
            _copy(bracketed, second_buffer[start + count :])
            rank -= pieces.n_below[piece]
            count += len(bracketed)
        if 0 <= rank < count:
            break
        for piece in range(first, end):  # the bracket missed the median
            pieces.bracket_lows[piece], pieces.bracket_highs[piece] = -np.inf, np.inf
            _collect_bracketed(piece, thread, source, buffer, pieces)
    median, n_smaller = quickselect(second_buffer[start : start + count], rank)
    n_ties_wanted = rank - n_smaller
    next_left = start
    for piece in range(first, end):
        n_below, n_ties = pieces.n_below[piece], 0
        bracketed = buffer[piece * pieces.size :][: pieces.n_bracketed[piece]]
        for i in range(len(bracketed)):
            n_below += bracketed[i] < median
            n_ties += bracketed[i] == median
        n_ties = min(n_ties, n_ties_wanted)
        pieces.medians[piece] = median
        pieces.n_left_ties[piece] = n_ties
        pieces.left_starts[piece] = next_left
        pieces.right_starts[piece] = n_left + piece * pieces.size - (next_left - start)
        next_left += n_below + n_ties
        n_ties_wanted -= n_ties


@inline
def _scatter_piece(
    piece: int, thread: int, source: Floats, target: Floats, destinations: Ints, pieces: _Pieces
) -> None:
    _scatter(
        source,
        target,
        (piece * pieces.size, (piece + 1) * pieces.size),
        pieces.features[piece],
        pieces.medians[piece],
        pieces.n_left_ties[piece],
        (pieces.left_starts[piece], pieces.right_starts[piece]),
        destinations,
    )


@kernel
def _split_level(
    team: Team, source: Floats, target: Floats, destinations: Ints, node_size: int, pieces: _Pieces
) -> None:
    """Split at its median each node of a level, whose nodes have several pieces.

    It reads the table `source` and writes `target`, which serves as a buffer until then.
    """
    n_pieces, n_nodes = len(pieces.features), -(-source.shape[1] // node_size)
    buffer, second_buffer = target[0], target[1]
    parallel_for(team, n_pieces, _bound_piece, (source, pieces))
    parallel_for(team, n_nodes, _bracket_median, (source, buffer, node_size, pieces))
    parallel_for(team, n_pieces, _collect_bracketed, (source, buffer, pieces))
    parallel_for(team, n_nodes, _select_median, (source, buffer, second_buffer, node_size, pieces))
    parallel_for(team, n_pieces, _scatter_piece, (source, target, destinations, pieces))


@inline
def _split_node(
    source: Floats, target: Floats, destinations: Ints, start: int, node_size: int
) -> None:
    """Split a node on its widest feature. It reads the table `source` and writes `target`."""
    stop, n_left = min(start + node_size, source.shape[1]), node_size // 2
    widest, max_width = 0, -1.0
    for j in range(len(source) - 1):
        low, high = _extremes(source[j][start:stop])
        if high - low > max_width:
            widest, max_width = j, high - low
    median, n_below = np.inf, 0  # the last node may have only a first child
    if stop - start > n_left:
        buffer = target[0][start:stop]
        _copy(source[widest][start:stop], buffer)
        median, n_below = quickselect(buffer, n_left)
    children = start, start + n_left
    _scatter(
        source, target, (start, stop), widest, median, n_left - n_below, children, destinations
    )


@inline
def _split_subtree(
    index: int,
    thread: int,
    first_root: int,
    source: Floats,
    target: Floats,
    destinations: Ints,
    root_size: int,
    leaf_size: int,
) -> None:
    start = (first_root + index) * root_size
    node_size = root_size
    while node_size > leaf_size:
        for first in range(start, min(start + root_size, source.shape[1]), node_size):
            _split_node(source, target, destinations, first, node_size)
        source, target = target, source
        node_size //= 2


@kernel
def _split_subtrees(
    team: Team,
    span: tuple[int, int],
    source: Floats,
    target: Floats,
    destinations: Ints,
    root_size: int,
    leaf_size: int,
) -> None:
    """Split a span of the nodes of `root_size` points, down to nodes of `leaf_size`.

    The two tables swap roles at each level.
    """
    first, end = span
    arguments = first, source, target, destinations, root_size, leaf_size
    parallel_for(team, end - first, _split_subtree, arguments)


def _new_pieces(n_pieces: int, size: int, n_features: int) -> _Pieces:
    return _Pieces(
        size=size,
        lows=np.empty((n_pieces, n_features)),
        highs=np.empty((n_pieces, n_features)),
        features=np.empty(n_pieces, np.int64),
        bracket_lows=np.empty(n_pieces),
        bracket_highs=np.empty(n_pieces),
        n_below=np.empty(n_pieces, np.int64),
        n_bracketed=np.empty(n_pieces, np.int64),
        medians=np.empty(n_pieces),
        left_starts=np.empty(n_pieces, np.int64),
        right_starts=np.empty(n_pieces, np.int64),
        n_left_ties=np.empty(n_pieces, np.int64),
    )


def kd_order(X: Floats, leaf_size: int, n_threads: int) -> Floats:
    """Return the points in the order of the leaves, as a float64 *table*.

    That is `X[order].T`, and `order` as one more row, so that it moves like any feature.
    """
    n_samples, n_features = X.shape
    node_size = max(leaf_size, 1 << (n_samples - 1).bit_length())
    piece_size = min(node_size, max(leaf_size, 1 << (PIECE_VALUES // n_features).bit_length() >> 1))
    team = team_of(n_threads)
    source, target = np.empty((n_features + 1, n_samples)), np.empty((n_features + 1, n_samples))
    destinations = np.empty(n_samples, np.uint64)
    _transpose(team, working(X), piece_size, source)

    pieces = _new_pieces(-(-n_samples // piece_size), piece_size, n_features)
    while node_size > piece_size:
        check_interrupt()
        _split_level(team, source, target, destinations, node_size, pieces)
        source, target = target, source
        node_size //= 2

    subtree_size = max(MIN_SUBTREE_SIZE, n_samples / (SUBTREES_PER_THREAD * n_threads))
    while node_size > leaf_size:
        is_shared = n_threads > 1 and node_size > subtree_size
        n_levels = 1 if is_shared else (node_size // leaf_size).bit_length() - 1
        child_size = node_size >> n_levels
        for span in spans(-(-n_samples // node_size), SUBTREES_PER_CALL * n_threads):
            check_interrupt()
            bounds = span.start, span.stop
            _split_subtrees(team, bounds, source, target, destinations, node_size, child_size)
        if n_levels % 2 == 1:
            source, target = target, source
        node_size = child_size
    return source
