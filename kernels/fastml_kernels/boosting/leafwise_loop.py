"""The compiled loop that grows a round's histogram trees.

The steps that read the rows are the methods of a *server*, from `dense_server` or
`sparse_server`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.assembly import FinishedTrees, append_tree
from fastml_kernels.boosting.columns import Columns
from fastml_kernels.boosting.leaf_values import write_newton_steps
from fastml_kernels.boosting.leafwise_steps import (
    N_FREE_SLOTS,
    N_NODES,
    LeafwiseTree,
    can_grow,
    input_of_tree,
    start_tree,
)
from fastml_kernels.boosting.nodes import SplitRules
from fastml_kernels.boosting.partition import Shards, add_leaf_values
from fastml_kernels.boosting.quantisation import is_too_coarse
from fastml_kernels.boosting.requests import (
    FINISH_LEAVES,
    HISTOGRAM_SIDE,
    LEFT_CHILD,
    NO_HISTOGRAM,
    NODE,
)
from fastml_kernels.boosting.splitter import HistogramSplitter
from fastml_kernels.data.binning import Bins
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.atomics import atomic_add
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.parallel import Team

# Why `grow_leafwise` returned.
FINISHED, PAUSED, NEEDS_CAPACITY, NEEDS_VALUES = range(4)
# The items of `progress`, and the stages of a tree.
OUTPUT, STAGE = range(2)
UNCLAIMED, CLAIMED, GROWING, GROWN = range(4)
# The kernel returns to Python after this much work, so that Ctrl-C is answered. The unit is the
# addition of one row to one column's histogram.
WORK_PER_CALL = 2**27


class BoostingTargets(NamedTuple):
    """What the trees of one round are fitted to. Each array but the last has a row for each."""

    gradient_pairs: Floats  # (n_outputs, 2 · n_samples)
    abs_sums: Floats
    abs_maxima: Floats
    may_quantise: Ints  # cleared if quantised gradients turn out too coarse
    loss_saturates: bool
    seeds: Ints
    learning_rate: float
    max_plain_step: float  # with a longer Newton's step, a tree's values are Python's to choose
    raw: Floats
    next_output: Ints  # a counter, by which several threads' kernels claim the outputs


def new_progress() -> Ints:
    """Return the `progress` of a kernel that has claimed no output."""
    return np.array([0, UNCLAIMED])


@kernel
def grow_leafwise(
    team: Team,
    rules: SplitRules,
    bins: Bins,
    splitter: HistogramSplitter,
    columns: Columns,
    server: Any,
    shards: Shards,
    tree: LeafwiseTree,
    targets: BoostingTargets,
    progress: Ints,
    finished: FinishedTrees,
) -> int:
    """Claim outputs, grow a tree for each leaf-wise, and add it to the output's raw predictions.

    The trees go to `finished`. Return `FINISHED` once no output is left. Otherwise another call
    carries on: after `PAUSED`, after `NEEDS_CAPACITY` once there is more room, and after
    `NEEDS_VALUES` once `tree.values`, which are Newton's steps, have been safeguarded.
    """
    counters = tree.counters
    count_bits = splitter.count_bits
    fixed_point = splitter.fixed_point
    n_samples = len(shards.entries)
    work = 0
    while work < WORK_PER_CALL:
        if progress[STAGE] == UNCLAIMED:
            progress[OUTPUT] = atomic_add(targets.next_output, 1)
            if progress[OUTPUT] >= len(targets.seeds):
                return FINISHED
            progress[STAGE] = CLAIMED
        output = progress[OUTPUT]
        if progress[STAGE] == CLAIMED:
            start_tree(
                rules,
                columns,
                splitter,
                tree,
                targets.abs_sums[output],
                targets.abs_maxima[output],
                n_samples,
                targets.may_quantise[output],
                targets.seeds[output],
            )
            progress[STAGE] = GROWING
        nodes = tree.nodes[: counters[N_NODES]]
        values = tree.values[: counters[N_NODES]]
        if progress[STAGE] == GROWN:
            if finished.n_trees[0] == len(finished.extents):
                return PAUSED
            categories = tree.left_categories
            if not append_tree(
                bins, nodes, categories, values, count_bits, fixed_point, output, finished
            ):
                return NEEDS_CAPACITY
            for index in range(len(values)):
                values[index] *= targets.learning_rate
            add_leaf_values(team, shards.leaf_of_row, values, targets.raw[output])
            progress[STAGE] = UNCLAIMED
            continue

        if not counters[N_FREE_SLOTS] or counters[N_NODES] + 2 > len(tree.nodes):
            return NEEDS_CAPACITY
        if not server.can_serve(tree):
            return NEEDS_CAPACITY
        pairs = targets.gradient_pairs[output]
        tree_input = input_of_tree(rules, splitter, tree, pairs, shards.quantised, n_samples)
        work += server.serve_and_search(team, rules, splitter, tree_input, shards, tree)
        if tree.request[NODE] == FINISH_LEAVES:
            progress[STAGE] = GROWN
            if write_newton_steps(rules, shards.leaf_sums, values) > targets.max_plain_step:
                return NEEDS_VALUES
        elif can_grow(rules, tree):
            server.request_split(rules, splitter, tree)
        elif is_too_coarse(rules, nodes, count_bits, fixed_point, targets.loss_saturates):
            targets.may_quantise[output] = False
            progress[STAGE] = CLAIMED
        else:
            tree.request[NODE] = FINISH_LEAVES
            tree.request[LEFT_CHILD] = counters[N_NODES]
            tree.request[HISTOGRAM_SIDE] = NO_HISTOGRAM
    return PAUSED
