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

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.bit_masks import has_bit, without_lowest_bit
from fastml_kernels.distance.kd_pairs import leaf_to_boxes_rdists, points_to_box_rdists
from fastml_kernels.distance.kd_tree import FAN_OUT, LEAF_SIZE, LOWER, KDTree
from fastml_kernels.runtime.arrays import CACHE_LINE, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import bits, load, lowest_bit, zeros
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt

ALL_CHILDREN = -1  # the mask with every bit set
# Partial distances only grow, so after each run of this many features a leaf may be known to be too
# far. Shorter runs stop sooner, and spend more time on the test.
EARLY_EXIT_INTERVAL = 8
# The spans of leaves for each thread. More even out the work of dense and empty regions.
SPANS_PER_THREAD = 16


@inline
def _children_near_leaf(metric: Any, tree: KDTree, leaf: int, node: int, max_rdist: float) -> int:
    """Return the mask of a node's children whose bounding boxes are within reach of the leaf's."""
    not_padding = bits(load(tree.boxes, (node, 0, LOWER, 0), FAN_OUT) < np.inf)
    return bits(leaf_to_boxes_rdists(metric, tree, leaf, node) <= max_rdist) & not_padding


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


@inline
def _traverse_leaves(
    metric: Any,
    tree: KDTree,
    visitor: Any,
    max_rdist: float,
    leaf_range: tuple[int, int],
    level_range: tuple[int, int],
    stack: Ints,
    work: int,
) -> tuple[int, int]:
    """Show the visitor the neighbours of the query leaves in a range, by depth-first search.

    For each level in `level_range`, from the bottom up, it searches the subtrees of the siblings
    of the leaf's ancestor. So a leaf meets itself first, and then ever more distant leaves.
    `stack`, (n_levels,), holds the mask of the unvisited children of each level's current node.
    It stops once `work` exceeds WORK_PER_CALL, and returns the next query leaf and the new `work`.
    """
    first_leaf, end_leaf = leaf_range
    first_level, end_level = level_range
    bottom_level = len(tree.level_starts) - 1
    for leaf in range(first_leaf, end_leaf):
        if work > WORK_PER_CALL:
            return leaf, work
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
                box_rdists = points_to_box_rdists(metric, tree, leaf, node, child)
                pending = queries & bits(box_rdists <= max_rdist)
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
    return end_leaf, work


class _Cursors(NamedTuple):
    """Where a traversal stands, between two calls."""

    next_leaves: Ints  # of each span of query leaves
    end_leaves: Ints
    stacks: Ints  # a row for each thread
    work: Ints  # (n_threads, a cache line): the first column is the thread's work in this call


@inline
def _traverse_span(
    span: int,
    thread: int,
    metric: Any,
    tree: KDTree,
    visitor: Any,
    max_rdist: float,
    level_range: tuple[int, int],
    cursors: _Cursors,
) -> None:
    leaf_range = cursors.next_leaves[span], cursors.end_leaves[span]
    stack, work = cursors.stacks[thread], cursors.work[thread, 0]
    cursors.next_leaves[span], cursors.work[thread, 0] = _traverse_leaves(
        metric, tree, visitor, max_rdist, leaf_range, level_range, stack, work
    )


@kernel
def _traverse_spans(
    team: Team,
    metric: Any,
    tree: KDTree,
    visitor: Any,
    max_rdist: float,
    level_range: tuple[int, int],
    cursors: _Cursors,
) -> None:
    """Continue the dual-tree traversal for WORK_PER_CALL on each thread, and move the cursors.

    Only the visitor writes results.
    """
    arguments = metric, tree, visitor, max_rdist, level_range, cursors
    parallel_for(team, len(cursors.next_leaves), _traverse_span, arguments)


def traverse(
    team: Team,
    metric: Any,
    tree: KDTree,
    visitor: Any,
    max_rdist: float,
    levels: range,
    advance: Advance = silent,
) -> None:
    """Run the traversal from every query leaf, on threads."""
    n_left = n_leaves = len(tree.leaves)
    n_spans = min(n_leaves, SPANS_PER_THREAD * team.n_threads)
    bounds = np.arange(n_spans + 1) * n_leaves // n_spans
    cursors = _Cursors(
        next_leaves=bounds[:-1].copy(),
        end_leaves=bounds[1:],
        stacks=np.empty((team.n_threads, len(tree.level_starts) + CACHE_LINE // 8), np.int64),
        work=np.empty((team.n_threads, CACHE_LINE // 8), np.int64),
    )
    while n_left > 0:
        check_interrupt()
        cursors.work[:] = 0
        level_range = levels.start, levels.stop
        _traverse_spans(team, metric, tree, visitor, max_rdist, level_range, cursors)
        n_before, n_left = n_left, int((cursors.end_leaves - cursors.next_leaves).sum())
        advance(n_before - n_left)
