"""The compiled loop that grows a round's histogram trees.

Each split has two phases, with the short serial steps of `leafwise_steps` in between. In the *row
phase* the shards are divided into parts, which serve the tree's request. In the *column phase* the
columns are divided, and their features scored. The histogram of many rows is built in the row
phase, and the parts' sums are then added up. That of few rows is built in the column phase, where
each part's bins stay in its own cache. Sums are exact, so the tree does not depend on the parts.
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
    begin_search,
    can_grow,
    end_search,
    input_of_tree,
    score_children,
    split_best_leaf,
    start_tree,
)
from fastml_kernels.boosting.nodes import SplitRules, count_of, non_literal
from fastml_kernels.boosting.partition import BLOCK_ROWS, Shards, add_leaf_values
from fastml_kernels.boosting.quantisation import is_too_coarse
from fastml_kernels.boosting.requests import (
    FINISH_LEAVES,
    HISTOGRAM_SIDE,
    LEFT_CHILD,
    NO_HISTOGRAM,
    NODE,
    START_ROOT,
    BinnedRows,
    ThreadBuffers,
    TreeInput,
    build_requested_histogram,
    serve_request,
)
from fastml_kernels.boosting.splitter import HistogramSplitter
from fastml_kernels.data.binning import Bins
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.atomics import atomic_add
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.parallel import Team, parallel_for

# Why `grow_leafwise` returned.
FINISHED, PAUSED, NEEDS_CAPACITY, NEEDS_VALUES = range(4)
# The items of `progress`, and the stages of a tree.
OUTPUT, STAGE = range(2)
UNCLAIMED, CLAIMED, GROWING, GROWN = range(4)
# Work is counted in additions of one row to one column's histogram. Listing a row, partitioning an
# entry, or scoring a bin, costs about this many.
ROW_COST = ENTRY_COST = BIN_COST = 4
# The kernel returns to Python after this much work, so that Ctrl-C is answered.
WORK_PER_CALL = 2**27
# A part has at least this much work, to outweigh the hand-off.
MIN_PART_WORK = 2**12
# A part that builds a histogram of its own has at least this much work for each of its bins, which
# another core has to fetch.
MIN_WORK_PER_BIN = 16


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


@inline
def count_row_parts(n_rows: int, n_columns: int, n_values: int) -> int:
    """Return how many parts, each of some rows, are worth making of a histogram of so many."""
    work = n_rows * (n_columns + ROW_COST)
    return max(1, work // max(MIN_PART_WORK, MIN_WORK_PER_BIN * n_values))


@inline
def count_column_parts(n_rows: int, n_columns: int, n_values: int) -> int:
    """Return how many parts are worth making of a column phase that adds so many rows."""
    return max(1, min(n_columns, (n_rows * n_columns + BIN_COST * n_values) // MIN_PART_WORK))


@inline
def _row_part(
    part: int,
    thread: int,
    data: BinnedRows,
    tree_input: TreeInput,
    shards: Shards,
    buffers: ThreadBuffers,
    tree: LeafwiseTree,
    n_parts: int,
    builds_histogram: bool,
) -> None:
    serve_request(data, tree_input, shards, buffers, tree.request, tree.nodes, part, n_parts)
    if builds_histogram:
        positions = (non_literal(0), len(tree_input.drawn_columns))
        build_requested_histogram(
            data, tree_input, shards, buffers, tree.request, part, (part, n_parts), positions
        )


@inline
def _column_part(
    part: int,
    thread: int,
    rules: SplitRules,
    splitter: HistogramSplitter,
    data: BinnedRows,
    tree_input: TreeInput,
    shards: Shards,
    buffers: ThreadBuffers,
    tree: LeafwiseTree,
    n_parts: int,
    n_sources: int,
) -> None:
    n_columns = len(tree_input.drawn_columns)
    positions = (part * n_columns // n_parts, (part + 1) * n_columns // n_parts)
    if not n_sources:
        all_shards = (non_literal(0), non_literal(1))
        build_requested_histogram(
            data, tree_input, shards, buffers, tree.request, part, all_shards, positions
        )
    histograms = buffers.column_histograms
    score_children(rules, data.columns, splitter, tree, histograms, n_sources, part, positions)


@inline
def _count_request(
    rules: SplitRules, count_bits: int, tree: LeafwiseTree, n_samples: int
) -> tuple[int, int]:
    """Return about how much work the request is, and how many rows its histogram has."""
    node = tree.request[NODE]
    side = tree.request[HISTOGRAM_SIDE]
    if node == FINISH_LEAVES:
        return ROW_COST * n_samples, 0
    if node == START_ROOT:
        return n_samples, int(rules.subsample * n_samples)
    work = ENTRY_COST * min(count_of(tree.nodes[node], count_bits), n_samples // BLOCK_ROWS)
    if side == NO_HISTOGRAM:
        return work, 0
    return work, count_of(tree.nodes[tree.request[LEFT_CHILD] + side], count_bits)


@inline
def _serve_and_search(
    team: Team,
    rules: SplitRules,
    splitter: HistogramSplitter,
    data: BinnedRows,
    tree_input: TreeInput,
    shards: Shards,
    buffers: ThreadBuffers,
    tree: LeafwiseTree,
) -> int:
    """Serve the tree's request, search its newest nodes if they need it, and return the work."""
    n_columns = len(tree_input.drawn_columns)
    n_values = 0
    for column in tree_input.drawn_columns:
        n_values += data.columns.n_values[column]
    work, n_rows = _count_request(rules, splitter.count_bits, tree, len(shards.entries))
    n_row_parts = min(count_row_parts(n_rows, n_columns, n_values), len(buffers.column_histograms))
    n_column_parts = min(count_column_parts(n_rows, n_columns, n_values), team.n_threads)
    builds_by_rows = n_row_parts > 1 and n_row_parts >= n_column_parts
    n_sources = n_row_parts if builds_by_rows else 0
    if not builds_by_rows:
        n_row_parts = max(1, min(work // MIN_PART_WORK, len(shards.ranges), team.n_threads))
    row_arguments = (data, tree_input, shards, buffers, tree, n_row_parts, builds_by_rows)
    parallel_for(team, n_row_parts, _row_part, row_arguments)
    if tree.request[NODE] != FINISH_LEAVES and begin_search(rules, splitter, tree):
        n_parts = n_column_parts
        arguments = (rules, splitter, data, tree_input, shards, buffers, tree, n_parts, n_sources)
        parallel_for(team, n_parts, _column_part, arguments)
        end_search(rules, splitter, tree)
    return work + n_rows * (n_columns + ROW_COST) + BIN_COST * n_values


@strategy
class DenseServer(NamedTuple):
    """The steps of `grow_leafwise` that read dense rows. `sparse_server` has their twin."""

    data: BinnedRows
    buffers: ThreadBuffers

    def can_serve(self, tree: LeafwiseTree) -> bool:
        """Return whether there is room for the request's histograms, given a slot in the pool."""
        return True

    def request_split(
        self, rules: SplitRules, splitter: HistogramSplitter, tree: LeafwiseTree
    ) -> None:
        """Split the best leaf, and request its children's rows."""
        split_best_leaf(rules, self.data.columns, splitter, tree)

    def serve_and_search(
        self,
        team: Team,
        rules: SplitRules,
        splitter: HistogramSplitter,
        tree_input: TreeInput,
        shards: Shards,
        tree: LeafwiseTree,
    ) -> int:
        """Serve the tree's request, search its newest nodes if need be, and return the work."""
        data, buffers = self
        return _serve_and_search(team, rules, splitter, data, tree_input, shards, buffers, tree)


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
