"""The best split of a node's histogram.

With sums G and H, a leaf's step is −G/(H + λ), and its score G²/(H + λ). A split gains its
children's scores less the node's. All are in the histogram's units.

Every column is first *rated*, by vectors and on any thread: its peak is the highest score that a
cut would have if steps had no bounds. Only the columns whose peaks can win are then scanned.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.binning import BYTE, MIN_ROWS_OF_BIN
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    convert,
    lane_max,
    lanes,
    load,
    maximum,
    minimum,
    store,
    where,
    zeros,
)
from fastml_kernels.runtime.streams import uniform

LEAF = np.dtype(
    [
        *((name, "i8") for name in ("g", "h", "left_g", "left_h")),  # as in a bin
        *((name, "f8") for name in ("score", "gain", "lower", "upper", "between")),
        *((name, "i8") for name in ("parent", "depth", "left", "slot")),
        *((name, "i8") for name in ("column", "place", "direction", "is_gap_left")),
    ]
)
# A smaller share of a score may be the rounding of fixed point.
LEAST_GAIN = 2.0**-36
# A category of fewer rows in a node goes right with the unseen ones: its mean is mostly noise.
MIN_CATEGORY_ROWS = 10
# A category's Hessian is raised by that of so many rows, and so is a subset's.
SMOOTHING_ROWS = 10.0
# Among the many categories of a wide column, some subset always fits the noise. So its subsets are
# smoothed more, and hold no more than so many categories.
WIDE_SMOOTHING_ROWS, MAX_WIDE_SUBSET = 100.0, 32
# The log loss's Hessian is at most a row's weight over this.
WEIGHT_PER_HESSIAN = 4.0


class Rules(NamedTuple):
    """What a split must meet."""

    max_leaves: int
    max_depth: int
    min_rows: int
    share_of_columns: float
    most_interacting: int  # distinct columns on a path
    groups: Ints  # (groups, columns): which may interact; empty if all may
    signs: Ints  # of the monotonic constraints
    l2: float = 0.0
    min_hessian: float = 0.0
    lightest_row: float = 0.0  # the scales of a row's Hessian
    typical_row: float = 0.0


class Layout(NamedTuple):
    """The columns of a histogram, and room to search those of two siblings."""

    starts: Ints
    is_category: Ints
    count_bits: int
    on_path: Ints
    peaks: Floats  # (2, columns): infinite until rated, and −1 where a node may not split
    rooms: Ints  # for each thread, the lines below
    scores: Floats  # for each thread: of a column's cuts, or what orders its categories


# The lines of a room: categories in order, their bins in that order, and each cut's left sums.
ORDER, ORDERED, LEFT_G, LEFT_H, N_LINES = range(5)


def new_layout(starts: Ints, is_category: Ints, count_bits: int, n_threads: int) -> Layout:
    """Return the layout of histograms whose column j is `starts[j]:starts[j + 1]`."""
    on_path, peaks = np.empty(len(is_category), int), np.empty((2, len(is_category)))
    length = BYTE + 16  # a vector may start at the last bin
    rooms = aligned_empty((n_threads, N_LINES, length), np.int64)
    scores = aligned_empty((n_threads, length), np.float64)
    return Layout(starts, is_category, count_bits, on_path, peaks, rooms, scores)


@inline
def _bounded(node: Any, g: float, h: float) -> tuple[float, float]:
    """Return the best step within the node's bounds, and its score."""
    step = min(max(-g / h, node.lower), node.upper)
    return step, -step * (2 * g + h * step)


@inline
def _score_cuts(
    rules: Rules, bits: int, node: Any, room: Ints, n: int, l2: float, scores: Floats
) -> float:
    """Write the scores of n cuts, and return their peak. One that leaves too little scores 0."""
    width, mask = lanes(scores), (1 << bits) - 1
    peak, whole_g, whole_h = zeros(scores, width), float(node.g), float(node.h >> bits)
    store(room, (LEFT_H, n), zeros(room, width))
    for b in range(0, n, width):
        h = load(room, (LEFT_H, b), width)
        g1, h1 = convert(load(room, (LEFT_G, b), width), peak), convert(h >> bits, peak)
        g2, h2 = whole_g - g1, whole_h - h1
        score = (g1 * g1 * (h2 + l2) + g2 * g2 * (h1 + l2)) / ((h1 + l2) * (h2 + l2))
        has_rows = (h & mask >= rules.min_rows) & (h & mask <= (node.h & mask) - rules.min_rows)
        score = where(has_rows & (minimum(h1, h2) >= rules.min_hessian), score, 0)
        store(scores, b, score)
        peak = maximum(score, peak)
    return lane_max(peak)


@inline
def _scan(
    bits: int, node: Any, room: Ints, scores: Floats, l2: float, sign: int, least: float
) -> int:
    """Try the cuts that score over `least`, within the node's bounds. Return a better one or −1."""
    best, found = (node.score + node.gain) * (1 + LEAST_GAIN), -1
    for b in range(len(scores)):
        if scores[b] <= max(best, least):
            continue
        g, h = room[LEFT_G, b], room[LEFT_H, b]
        g1, g2, h1, h2 = float(g), float(node.g - g), (h >> bits) + l2, (node.h - h >> bits) + l2
        (step1, score1), (step2, score2) = _bounded(node, g1, h1), _bounded(node, g2, h2)
        if score1 + score2 > best and sign * (step2 - step1) >= 0:
            best, found = (score1 + score2) * (1 + LEAST_GAIN), b
            node.gain, node.left_g, node.left_h = score1 + score2 - node.score, g, h
            node.between = (step1 + step2) / 2
    return found


@inline
def _is_wide(bins: Ints) -> bool:
    return len(bins) > 2 * BYTE


@inline
def _smoothing(rules: Rules, bits: int, node: Any, bins: Ints) -> float:
    """Return what is added to the Hessian of a category or a subset. It is less in a light node."""
    mean_hessian = (node.h >> bits) / (node.h & (1 << bits) - 1)
    row = min(max(WEIGHT_PER_HESSIAN * mean_hessian, rules.lightest_row), rules.typical_row)
    return row * (WIDE_SMOOTHING_ROWS if _is_wide(bins) else SMOOTHING_ROWS)


@subroutine
def _order_categories(
    rules: Rules, bits: int, smoothing: float, bins: Ints, order: Ints, means: Floats
) -> int:
    """Sort the categories that have rows enough by their smoothed steps, and count them.

    A wide column keeps only the `MAX_WIDE_SUBSET` lowest and highest.
    """
    half, min_rows = BYTE // 2, MIN_CATEGORY_ROWS
    if _is_wide(bins):
        half, min_rows = MAX_WIDE_SUBSET, MIN_ROWS_OF_BIN
    count, min_rows = 0, min(min_rows, rules.min_rows)
    for b in range(len(bins) // 2):
        if bins[2 * b + 1] & (1 << bits) - 1 < min_rows:
            continue
        mean = bins[2 * b] / ((bins[2 * b + 1] >> bits) + smoothing)
        if count < 2 * half:
            at, count = count, count + 1
        elif mean < means[half - 1]:
            at = half - 1
        elif mean > means[half]:
            at = half
            while at + 1 < count and means[at + 1] < mean:
                means[at], order[at], at = means[at + 1], order[at + 1], at + 1
        else:
            continue
        while at and means[at - 1] > mean:
            means[at], order[at], at = means[at - 1], order[at - 1], at - 1
        means[at], order[at] = mean, b
    return count


@inline
def _allow_columns(rules: Rules, on_path: Ints, nodes: Any, index: int, is_allowed: Floats) -> int:
    """Mark the columns that may interact with those above a node, and count them."""
    n_above, node = 0, nodes[index].parent
    for j in range(len(on_path)):
        on_path[j] = 0
    while node >= 0:
        n_above += 1 - on_path[nodes[node].column]
        on_path[nodes[node].column], node = 1, nodes[node].parent
    for j in range(len(on_path)):
        is_allowed[j] = on_path[j] or (n_above < rules.most_interacting and not len(rules.groups))
    for group in range(len(rules.groups)):
        n_shared = 0
        for j in range(len(on_path)):
            n_shared += on_path[j] & rules.groups[group, j]
        for j in range(len(on_path) if n_shared == n_above else 0):
            is_allowed[j] += rules.groups[group, j]
    count = 0
    for j in range(len(on_path)):
        count += is_allowed[j] > 0
    return count


@inline
def draw_columns(
    rules: Rules, layout: Layout, nodes: Any, index: int, share: float, peaks: Floats, seed: int
) -> None:
    """Begin a node's search: choose this share of the columns that it may test, to be rated."""
    node = nodes[index]
    node.score = _bounded(node, float(node.g), (node.h >> layout.count_bits) + rules.l2)[1]
    n_left = _allow_columns(rules, layout.on_path, nodes, index, peaks)
    n_wanted = math.ceil(n_left * share)
    for j in range(len(peaks)):
        is_allowed = peaks[j] > 0
        is_drawn = is_allowed and uniform(seed, (index << 32) + j) * n_left < n_wanted
        peaks[j] = np.inf if is_drawn else -1
        n_left, n_wanted = n_left - is_allowed, n_wanted - is_drawn


@subroutine
def try_columns(
    rules: Rules,
    layout: Layout,
    part: int,
    node: Any,
    histogram: Ints,
    peaks: Floats,
    span: tuple[int, int],
    least: float,
) -> None:
    """Rate a span's columns whose peaks reach `least`, and give the node the best cut above that.

    So an infinite `least` rates the columns that were drawn, and leaves the node as it is.
    """
    bits, room, scores = layout.count_bits, layout.rooms[part], layout.scores[part]
    for j in range(span[0], span[1]):
        if peaks[j] < max(least, node.score + node.gain):
            continue
        bins, peaks[j] = histogram[layout.starts[j] : layout.starts[j + 1]], 0
        has_gaps, n_ordered = bins[len(bins) - 1] > 0, 0
        for direction in range(2 if has_gaps or layout.is_category[j] else 1):
            g, h, line, n, l2 = 0, 0, bins, len(bins) // 2 - 1, rules.l2
            if layout.is_category[j]:  # a subset is the lowest or the highest of the order
                smoothing = _smoothing(rules, bits, node, bins)
                if not direction:
                    n_ordered = _order_categories(rules, bits, smoothing, bins, room[ORDER], scores)
                line, n, l2 = room[ORDERED], (n_ordered + 1) // 2, l2 + smoothing
                for k in range(n):
                    b = room[ORDER, n_ordered - 1 - k if direction else k]
                    line[2 * k], line[2 * k + 1] = bins[2 * b], bins[2 * b + 1]
            elif direction:
                g, h = bins[2 * n], bins[2 * n + 1]
            for b in range(n):
                g, h = g + line[2 * b], h + line[2 * b + 1]
                room[LEFT_G, b], room[LEFT_H, b] = g, h
            peak = _score_cuts(rules, bits, node, room, n, l2, scores)
            peaks[j] = max(peaks[j], peak)
            if peak <= least:
                continue
            place = _scan(bits, node, room, scores[:n], l2, rules.signs[j], least)
            if place >= 0:
                node.column, node.place, node.direction = j, place, direction
                is_larger = 2 * (node.left_h & (1 << bits) - 1) > node.h & (1 << bits) - 1
                node.is_gap_left = direction if has_gaps else is_larger


@inline
def choose_split(rules: Rules, layout: Layout, node: Any, histogram: Ints, peaks: Floats) -> None:
    """Write a rated node's best split. Its column stays −1 if none gains anything."""
    least, first = 0.0, len(peaks) * 0  # a plain 0 would compile `try_columns` again
    for j in range(len(peaks) if node.lower == -np.inf and node.upper == np.inf else 0):
        if not rules.signs[j]:  # nothing keeps this column from its peak
            least = max(least, peaks[j] * (1 - LEAST_GAIN))
    try_columns(rules, layout, first, node, histogram, peaks, (first, len(peaks)), least)


@inline
def mark_sides(
    rules: Rules, layout: Layout, node: Any, histogram: Ints, is_right: Ints, subset: Ints
) -> None:
    """Write whether the node's split sends each bin right, and list the categories that go left."""
    bins = histogram[layout.starts[node.column] : layout.starts[node.column + 1]]
    missing, is_category = len(bins) // 2 - 1, layout.is_category[node.column]
    for b in range(missing + 1):
        is_right[b] = is_category or b > node.place
    if is_category:
        order, bits = layout.rooms[0, ORDER], layout.count_bits
        smoothing = _smoothing(rules, bits, node, bins)
        count = _order_categories(rules, bits, smoothing, bins, order, layout.scores[0])
        for k in range(node.place + 1):
            subset[k] = order[count - 1 - k if node.direction else k]
            is_right[subset[k]] = False
        node.is_gap_left = 1 - is_right[missing]
    is_right[missing] = 1 - node.is_gap_left
