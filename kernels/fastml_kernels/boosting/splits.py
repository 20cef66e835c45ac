"""The best split of a node's histogram.

With sums G and H, a leaf's step is −G/(H + λ), and its score G²/(H + λ). A split gains its
children's scores less the node's. All are in the histogram's units.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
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
FEWEST_IN_CATEGORY = 10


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
    smoothing: float = 0.0  # added to a category's Hessian, to order it


class Layout(NamedTuple):
    """The columns of a histogram, and room to search one."""

    starts: Ints
    is_category: Ints
    count_bits: int
    order: Ints  # of a column's categories
    means: Floats
    is_allowed: Ints
    on_path: Ints


@inline
def _bounded(node: Any, g: float, h: float) -> tuple[float, float]:
    """Return the best step within the node's bounds, and its score."""
    step = min(max(-g / h, node.lower), node.upper)
    return step, -step * (2 * g + h * step)


@inline
def _scan(
    rules: Rules, bits: int, node: Any, bins: Ints, g: int, h: int, sign: int, penalty: float
) -> int:
    """Add bins one by one to the left sums (g, h). Return the last of a better split, or −1."""
    mask, found, l2 = (1 << bits) - 1, -1, rules.l2 + penalty
    whole_g, whole_h, most = node.g, node.h, (node.h & mask) - rules.min_rows
    best = (node.score + node.gain) * (1 + LEAST_GAIN)
    for b in range(len(bins) // 2):
        g, h = g + bins[2 * b], h + bins[2 * b + 1]
        g1, g2, h1, h2 = float(g), float(whole_g - g), (h >> bits) + l2, (whole_h - h >> bits) + l2
        if g1 * g1 * h2 + g2 * g2 * h1 <= best * (h1 * h2):
            continue
        if not rules.min_rows <= h & mask <= most or min(h1, h2) - l2 < rules.min_hessian:
            continue
        (step1, score1), (step2, score2) = _bounded(node, g1, h1), _bounded(node, g2, h2)
        if score1 + score2 > best and sign * (step2 - step1) >= 0:
            best, found = (score1 + score2) * (1 + LEAST_GAIN), b
            node.gain, node.left_g, node.left_h = score1 + score2 - node.score, g, h
            node.between = (step1 + step2) / 2
    return found


@subroutine
def order_categories(rules: Rules, layout: Layout, bins: Ints, direction: int) -> int:
    """Sort the categories that have rows enough by their smoothed steps, and count them."""
    order, means, count, bits = layout.order, layout.means, 0, layout.count_bits
    for b in range(len(bins) // 2):
        if bins[2 * b + 1] & (1 << bits) - 1 >= min(FEWEST_IN_CATEGORY, rules.min_rows):
            mean, at = bins[2 * b] / ((bins[2 * b + 1] >> bits) + rules.smoothing), count
            while at and means[at - 1] > mean:
                means[at], order[at], at = means[at - 1], order[at - 1], at - 1
            means[at], order[at], count = mean, b, count + 1
    for k in range(count // 2 if direction else 0):
        order[k], order[count - 1 - k] = order[count - 1 - k], order[k]
    return count


@inline
def _allow_columns(rules: Rules, layout: Layout, nodes: Any, index: int) -> int:
    """Mark the columns that may interact with those above a node, and count them."""
    is_allowed, on_path, n_above, node = layout.is_allowed, layout.on_path, 0, nodes[index].parent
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
            is_allowed[j] |= rules.groups[group, j]
    count = 0
    for j in range(len(on_path)):
        count += is_allowed[j]
    return count


@inline
def find_split(
    rules: Rules, layout: Layout, nodes: Any, index: int, histogram: Ints, spare: Ints, seed: int
) -> None:
    """Write a node's best split. Its column stays −1 if none gains anything."""
    node, bits = nodes[index], layout.count_bits
    node.score = _bounded(node, float(node.g), (node.h >> bits) + rules.l2)[1]
    n_left = _allow_columns(rules, layout, nodes, index)
    n_wanted = math.ceil(n_left * rules.share_of_columns)
    for j in range(len(layout.is_allowed)):
        if not layout.is_allowed[j]:
            continue
        n_left -= 1
        if uniform(seed, (index << 32) + j) * (n_left + 1) >= n_wanted:
            continue
        n_wanted -= 1
        bins = histogram[layout.starts[j] : layout.starts[j + 1]]
        has_gaps, n_ordered = bins[len(bins) - 1] > 0, 0
        for direction in range(2 if has_gaps or layout.is_category[j] else 1):
            g, h, line, penalty = 0, 0, bins[: len(bins) - 2], 0.0
            if layout.is_category[j]:  # a subset is the lowest or the highest of the order
                if not direction:
                    n_ordered = order_categories(rules, layout, bins, direction)
                line, penalty = spare[: 2 * ((n_ordered + 1) // 2)], rules.smoothing
                for k in range(len(line) // 2):
                    b = layout.order[n_ordered - 1 - k if direction else k]
                    line[2 * k], line[2 * k + 1] = bins[2 * b], bins[2 * b + 1]
            elif direction:
                g, h = bins[len(bins) - 2], bins[len(bins) - 1]
            place = _scan(rules, bits, node, line, g, h, rules.signs[j], penalty)
            if place >= 0:
                node.column, node.place, node.direction = j, place, direction
                is_larger = 2 * (node.left_h & (1 << bits) - 1) > node.h & (1 << bits) - 1
                node.is_gap_left = direction if has_gaps else is_larger


@inline
def mark_sides(rules: Rules, layout: Layout, node: Any, histogram: Ints, is_right: Ints) -> None:
    """Write, for each bin of the node's column, whether its split sends that bin right."""
    bins = histogram[layout.starts[node.column] : layout.starts[node.column + 1]]
    missing, is_category = len(bins) // 2 - 1, layout.is_category[node.column]
    for b in range(missing + 1):
        is_right[b] = is_category or b > node.place
    if is_category:
        order_categories(rules, layout, bins, node.direction)
        for k in range(node.place + 1):
            is_right[layout.order[k]] = False
        node.is_gap_left = 1 - is_right[missing]
    is_right[missing] = 1 - node.is_gap_left
