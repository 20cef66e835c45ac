"""A dual-tree traversal, which pairs each *query leaf* with the *reference leaves* in a radius.

A set of a leaf's points is a bit mask of their lanes. So a neighbourhood is a few masks, which are
used at once and never stored. A *visitor* says what to do with them:

    query_mask(leaf)                     the leaf's points whose neighbours are wanted
    sibling_mask(child)                  the children of a node that are searched from this child
    can_prune(leaf, node, child)         whether nothing below that child of the node is of use
    visit_neighbours(queries, leaf, lane, reference_leaf, neighbours)
                                         takes one point's neighbours in a reference leaf, and
                                         returns the mask of queries that are still wanted
"""

from typing import Any

import numpy as np

from fastml_kernels.distance.bit_masks import has_bit, without_lowest_bit
from fastml_kernels.distance.kd_tree import FAN_OUT, LEAF_SIZE, LOWER, UPPER, KDTree
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import bits, load, lowest_bit, maximum, minimum, zeros
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, even_spans, parallel_map

ALL_CHILDREN = -1  # the mask with every bit set
# Partial distances only grow, so after each run of this many features a leaf may be known to be too
# far. Shorter runs stop sooner, and spend more time on the test.
EARLY_EXIT_INTERVAL = 8
# The spans of leaves for each thread. More even out the work of dense and empty regions.
SPANS_PER_THREAD = 8


@inline
def _children_near_leaf(metric: Any, tree: KDTree, leaf: int, node: int, max_rdist: float) -> int:
    """Return the mask of a node's children whose bounding boxes are within reach of the leaf's."""
    boxes = tree.boxes
    parent, slot = tree.level_starts[-1] + leaf // FAN_OUT, leaf % FAN_OUT
    rdists = zeros(boxes, FAN_OUT)
    for j in range(boxes.shape[1]):
        lower = load(boxes, (node, j, LOWER, 0), FAN_OUT)
        upper = load(boxes, (node, j, UPPER, 0), FAN_OUT)
        # The closest pair of points of the two intervals.
        x = minimum(maximum(lower, boxes[parent, j, LOWER, slot]), boxes[parent, j, UPPER, slot])
        rdists = metric.step(rdists, x, minimum(maximum(x, lower), upper), j)
    not_padding = bits(load(boxes, (node, 0, LOWER, 0), FAN_OUT) < np.inf)
    return bits(rdists <= max_rdist) & not_padding


@inline
def _points_near_box(
    metric: Any, tree: KDTree, leaf: int, node: int, child: int, max_rdist: float
) -> int:
    """Return the mask of the leaf's points that are within reach of a child's bounding box."""
    rdists = zeros(tree.leaves, LEAF_SIZE)
    for j in range(tree.leaves.shape[1]):
        x = load(tree.leaves, (leaf, j, 0), LEAF_SIZE)
        lower, upper = tree.boxes[node, j, LOWER, child], tree.boxes[node, j, UPPER, child]
        rdists = metric.step(rdists, x, minimum(maximum(x, lower), upper), j)
    return bits(rdists <= max_rdist)


@inline
def _neighbours_in_leaf(
    metric: Any, tree: KDTree, leaf: int, lane: int, reference_leaf: int, max_rdist: float
) -> int:
    """Return the mask of the reference leaf's points that are within reach of one query point."""
    leaves = tree.leaves
    rdists = zeros(leaves, LEAF_SIZE)
    for j in range(leaves.shape[1]):
        x = load(leaves, (leaf, j, lane), 1)
        rdists = metric.step(rdists, x, load(leaves, (reference_leaf, j, 0), LEAF_SIZE), j)
        ends_run = j % EARLY_EXIT_INTERVAL == EARLY_EXIT_INTERVAL - 1
        # The slack is for the cosine, whose last step may round the sum down.
        if ends_run and not bits(rdists <= max_rdist * (1 + 1e-9)):
            return 0
    return bits(rdists <= max_rdist)


@inline
def _ancestor(leaf: int, n_levels_up: int) -> int:
    """Return leaf // FAN_OUT**n_levels_up, by a shift."""
    return leaf >> (n_levels_up * lowest_bit(FAN_OUT))


@kernel
def _traverse_leaves(
    metric: Any,
    tree: KDTree,
    visitor: Any,
    max_rdist: float,
    leaf_range: tuple[int, int],
    level_range: tuple[int, int],
    stack: Ints,
) -> int:
    """Show the visitor the neighbours of the query leaves in a range, by depth-first search.

    For each level in `level_range`, from the bottom up, it searches the subtrees of the siblings
    of the leaf's ancestor. So a leaf meets itself first, and then ever more distant leaves.
    `stack`, (n_levels,), holds the mask of the unvisited children of each level's current node.
    It returns the next query leaf after WORK_PER_CALL. Only the visitor writes results.
    """
    first_leaf, end_leaf = leaf_range
    first_level, end_level = level_range
    bottom_level = len(tree.level_starts) - 1
    work = 0
    for leaf in range(first_leaf, end_leaf):
        if work > WORK_PER_CALL:
            return leaf
        queries = visitor.query_mask(leaf)
        for top_level in range(end_level - 1, first_level - 1, -1):
            ancestor = _ancestor(leaf, bottom_level - top_level)
            own_child = ancestor % FAN_OUT
            wanted = visitor.sibling_mask(own_child)
            if top_level < bottom_level:  # the lower levels cover the leaf's own subtree
                wanted &= ~(1 << own_child)
            level, number = top_level, ancestor // FAN_OUT  # the current node
            is_new_node = True
            while queries and level >= top_level:
                node = tree.level_starts[level] + number
                if is_new_node:
                    stack[level] = _children_near_leaf(metric, tree, leaf, node, max_rdist) & wanted
                    is_new_node = False
                    wanted = ALL_CHILDREN
                if not stack[level]:  # backtrack
                    level, number = level - 1, number // FAN_OUT
                    continue
                if level == top_level and has_bit(stack[level], own_child):
                    child = own_child
                else:
                    child = lowest_bit(stack[level])
                stack[level] ^= 1 << child
                if visitor.can_prune(leaf, node, child):
                    continue
                if level < bottom_level:  # descend
                    level, number = level + 1, FAN_OUT * number + child
                    is_new_node = True
                    continue

                reference_leaf = FAN_OUT * number + child
                pending = queries & _points_near_box(metric, tree, leaf, node, child, max_rdist)
                work += LEAF_SIZE * LEAF_SIZE * (2 + tree.leaves.shape[1])
                while pending:
                    lane = lowest_bit(pending)
                    pending = without_lowest_bit(pending)
                    near = _neighbours_in_leaf(metric, tree, leaf, lane, reference_leaf, max_rdist)
                    if near:
                        queries = visitor.visit_neighbours(
                            queries, leaf, lane, reference_leaf, near
                        )
                        if visitor.can_prune(leaf, node, child):
                            break
    return end_leaf


def traverse(
    metric: Any,
    tree: KDTree,
    visitor: Any,
    max_rdist: float,
    levels: range,
    n_threads: int,
    advance: Advance = silent,
) -> None:
    """Run the traversal from every query leaf, on threads."""
    level_range = levels.start, levels.stop

    def traverse_span(span: slice) -> None:
        stack = np.empty(len(tree.level_starts), np.int64)
        leaf = span.start
        while leaf < span.stop:
            check_interrupt()
            next_leaf = _traverse_leaves(
                metric, tree, visitor, max_rdist, (leaf, span.stop), level_range, stack
            )
            advance(next_leaf - leaf)
            leaf = next_leaf

    n_leaves = len(tree.leaves)
    span_size = n_leaves if n_threads == 1 else n_leaves / (SPANS_PER_THREAD * n_threads)
    parallel_map(traverse_span, even_spans(n_leaves, span_size, n_threads), n_threads)
