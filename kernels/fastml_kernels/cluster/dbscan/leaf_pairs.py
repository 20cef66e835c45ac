"""Meeting each leaf of a KD-tree with the leaves that are within a limit of it.

A set of a leaf's rows is a *mask*: bit l is lane l. A row's *place* is LEAF·leaf + lane. So a
neighbourhood is a few masks, which are used at once and never stored.

A *task* says what to do with them:

    asking_in(leaf)                       the mask of rows that ask for their neighbours
    siblings(child)                       the mask of a node's children that this child visits
    skips(leaf, node, child)              whether nothing below that child is of use
    meet(asking, leaf, lane, other, near) takes a row's neighbours in the other leaf, and
                                          returns the rows that still ask
"""

from typing import Any

import numpy as np

from fastml_kernels.distance.kd_tree import FAN, LEAF, Tree
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.simd import bits, load, lowest_bit, maximum, minimum, zeros
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, even_spans, parallel_map

# Totals only grow, so after each run of this many columns a leaf may be known to be too far.
COLUMN_RUN = 8
# Pieces of the leaves for each thread. More even out dense and empty regions.
PIECES = 8


@inline
def _near_children(metric: Any, tree: Tree, leaf: int, node: int, limit: float) -> int:
    """Return the mask of a node's children whose boxes are within the limit of the leaf's."""
    boxes, own = tree.boxes, tree.level_starts[-1] + leaf // FAN
    total = zeros(boxes, FAN)
    for j in range(boxes.shape[1]):
        low, high = load(boxes, (node, j, 0, 0), FAN), load(boxes, (node, j, 1, 0), FAN)
        x = minimum(maximum(low, boxes[own, j, 0, leaf % FAN]), boxes[own, j, 1, leaf % FAN])
        total = metric.step(total, x, minimum(maximum(x, low), high), j)
    return bits(total <= limit) & bits(load(boxes, (node, 0, 0, 0), FAN) < np.inf)


@inline
def _near_box(metric: Any, tree: Tree, leaf: int, node: int, child: int, limit: float) -> int:
    """Return the mask of the leaf's rows that are within the limit of a box."""
    total = zeros(tree.leaves, LEAF)
    for j in range(tree.leaves.shape[1]):
        x = load(tree.leaves, (leaf, j, 0), LEAF)
        nearest = minimum(maximum(x, tree.boxes[node, j, 0, child]), tree.boxes[node, j, 1, child])
        total = metric.step(total, x, nearest, j)
    return bits(total <= limit)


@inline
def _near_row(metric: Any, tree: Tree, leaf: int, lane: int, other: int, limit: float) -> int:
    """Return the mask of the other leaf's rows that are within the limit of one row."""
    leaves = tree.leaves
    total = zeros(leaves, LEAF)
    for j in range(leaves.shape[1]):
        x = load(leaves, (leaf, j, lane), 1)
        total = metric.step(total, x, load(leaves, (other, j, 0), LEAF), j)
        # The slack is for the cosine, whose last step may round a total down.
        if j % COLUMN_RUN == COLUMN_RUN - 1 and not bits(total <= limit * (1 + 1e-9)):
            return 0
    return bits(total <= limit)


@kernel
def _walk_leaves(
    metric: Any,
    tree: Tree,
    task: Any,
    limit: float,
    leaves: tuple[int, int],
    levels: tuple[int, int],
    stack: Ints,
) -> int:
    """Visit, for a span of leaves, the siblings of their ancestors at a span of levels.

    A leaf meets itself first, then ever more distant relatives. `stack` holds the unvisited
    children of the open node at each level. Returns the next leaf after enough work for one call.
    """
    bottom, work = len(tree.level_starts) - 1, 0
    for leaf in range(leaves[0], leaves[1]):
        if work > WORK_PER_CALL:
            return leaf
        asking = task.asking_in(leaf)
        for top in range(levels[1] - 1, levels[0] - 1, -1):
            ancestor = leaf >> (bottom - top) * lowest_bit(FAN)
            level, number, own, is_new = top, ancestor // FAN, ancestor % FAN, True
            wanted = task.siblings(own) & ~((top < bottom) << own)
            while asking and level >= top:
                node = tree.level_starts[level] + number
                if is_new:
                    stack[level] = _near_children(metric, tree, leaf, node, limit) & wanted
                    is_new, wanted = False, -1
                if not stack[level]:
                    level, number = level - 1, number // FAN
                    continue
                child = (
                    own if level == top and stack[level] >> own & 1 else lowest_bit(stack[level])
                )
                stack[level] ^= 1 << child
                if task.skips(leaf, node, child):
                    continue
                if level < bottom:
                    level, number, is_new = level + 1, FAN * number + child, True
                    continue
                other = FAN * number + child
                lanes = asking & _near_box(metric, tree, leaf, node, child, limit)
                work += LEAF * LEAF * (2 + tree.leaves.shape[1])
                while lanes:
                    lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                    near = _near_row(metric, tree, leaf, lane, other, limit)
                    if near:
                        asking = task.meet(asking, leaf, lane, other, near)
                        if task.skips(leaf, node, child):
                            break
    return leaves[1]


def walk(
    metric: Any,
    tree: Tree,
    task: Any,
    limit: float,
    levels: range,
    n_threads: int,
    advance: Advance = silent,
) -> None:
    """Do the task for every leaf."""

    def run(cut: slice) -> None:
        stack, start = np.empty(len(tree.level_starts), np.int64), cut.start
        while start < cut.stop:
            check_interrupt()
            span = levels.start, levels.stop
            done = _walk_leaves(metric, tree, task, limit, (start, cut.stop), span, stack)
            advance(done - start)
            start = done

    n_leaves = len(tree.leaves)
    largest = n_leaves if n_threads == 1 else n_leaves / (PIECES * n_threads)
    parallel_map(run, even_spans(n_leaves, largest, n_threads), n_threads)
