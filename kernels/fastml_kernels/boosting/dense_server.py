"""How threads share one split of a tree on dense rows.

A split has two phases, with the short serial steps of `leafwise_steps` in between. In the *row
phase* the shards are divided into parts, which serve the tree's request. In the *column phase* the
columns are divided, and their features scored. The histogram of many rows is built in the row
phase, and the parts' sums are then added up. That of few rows is built in the column phase, where
each part's bins stay in its own cache. Sums are exact, so the tree does not depend on the parts.
"""

from typing import NamedTuple

from fastml_kernels.boosting.dense_search import score_children
from fastml_kernels.boosting.leafwise_steps import (
    LeafwiseTree,
    begin_search,
    end_search,
    split_best_leaf,
)
from fastml_kernels.boosting.nodes import SplitRules, count_of
from fastml_kernels.boosting.partition import BLOCK_ROWS, Shards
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
    new_binned_rows,
    new_buffers,
    serve_request,
)
from fastml_kernels.boosting.splitter import HistogramSplitter
from fastml_kernels.data.binning import Bins
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.atomics import address_of, call_task, compile_task, raise_if
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.parallel import Team, parallel_for

ROW_PHASE, COLUMN_PHASE = range(2)
# Work is counted in additions of one row to one column's histogram. These are the costs of listing
# a row, of partitioning an entry, of scoring a bin, and of adding in one part's bin.
ROW_COST, ENTRY_COST, BIN_COST, MERGE_COST = 4, 6, 8, 2
# A part has at least this much work. A hand-off moves a dozen cache lines in turn, and between
# cores that share no cache each takes a quarter of a microsecond.
MIN_PART_WORK = 2**14
# A part that builds a histogram of its own has at least this much work for each of its bins, which
# another core has to fetch.
MIN_WORK_PER_BIN = 16
# If a root has less work than this, the rows stay with one core. Their gradients would have to move
# to the others for every tree, and only its first few nodes would gain.
MIN_SHARED_ROOT_WORK = 2**18


class _Parts(NamedTuple):
    """How one split is divided."""

    n_row_parts: int
    n_column_parts: int
    n_sources: int  # the row parts if they build the histogram, and otherwise 0


@inline
def _count_row_parts(n_rows: int, n_columns: int, n_values: int) -> int:
    """Return how many parts, each of some rows, are worth making of a histogram of so many."""
    work = n_rows * (n_columns + ROW_COST)
    return max(1, work // max(MIN_PART_WORK, MIN_WORK_PER_BIN * n_values))


@inline
def _count_column_parts(n_rows: int, n_columns: int, n_values: int) -> int:
    """Return how many parts are worth making of a column phase that adds so many rows.

    If the bins alone are too few, no rows make up for that: the bins would keep changing cores.
    """
    if BIN_COST * n_values < 2 * MIN_PART_WORK:
        return 1
    return min(n_columns, (n_rows * n_columns + BIN_COST * n_values) // MIN_PART_WORK)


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
def _run_part(
    part: int,
    phase: int,
    rules: SplitRules,
    splitter: HistogramSplitter,
    data: BinnedRows,
    tree_input: TreeInput,
    shards: Shards,
    buffers: ThreadBuffers,
    tree: LeafwiseTree,
    parts: _Parts,
) -> None:
    """Do one part of a phase."""
    n_columns = len(tree_input.drawn_columns)
    if phase == ROW_PHASE:
        n_parts = parts.n_row_parts
        serve_request(data, tree_input, shards, buffers, tree.request, tree.nodes, part, n_parts)
        shard_slice = (part, n_parts)
        positions = (0, n_columns)
    else:
        n_parts = parts.n_column_parts
        shard_slice = (0, 1)
        positions = (part * n_columns // n_parts, (part + 1) * n_columns // n_parts)
    if phase == (ROW_PHASE if parts.n_sources else COLUMN_PHASE):
        build_requested_histogram(
            data, tree_input, shards, buffers, tree.request, part, shard_slice, positions
        )
    if phase == COLUMN_PHASE:
        histograms = buffers.column_histograms
        n_sources = parts.n_sources
        score_children(rules, data.columns, splitter, tree, histograms, n_sources, part, positions)


@inline
def _call_part(part: int, thread: int, code: int, arguments: int, phase: int) -> None:
    raise_if(call_task(code, arguments, part, phase))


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
        data = self.data
        buffers = self.buffers
        n_columns = len(tree_input.drawn_columns)
        n_values = 0
        for column in tree_input.drawn_columns:
            n_values += data.columns.n_values[column]
        work, n_rows = _count_request(rules, splitter.count_bits, tree, len(shards.entries))
        n_row_parts = _count_row_parts(n_rows, n_columns, n_values)
        n_row_parts = min(n_row_parts, len(buffers.column_histograms))
        n_column_parts = min(_count_column_parts(n_rows, n_columns, n_values), team.n_threads)
        if n_row_parts > 1 and n_row_parts >= n_column_parts:
            n_merging = (BIN_COST + MERGE_COST * n_row_parts) * n_values // MIN_PART_WORK
            n_column_parts = max(1, min(n_merging, n_columns, team.n_threads))
            parts = _Parts(n_row_parts, n_column_parts, n_row_parts)
        else:
            n_row_parts = max(1, min(work // MIN_PART_WORK, len(shards.ranges), team.n_threads))
            parts = _Parts(n_row_parts, n_column_parts, 0)

        # Both phases get the address of one copy of the arguments, which are over a kilobyte.
        arguments = (rules, splitter, data, tree_input, shards, buffers, tree, parts)
        code, address = compile_task(_run_part, arguments), address_of(arguments)
        parallel_for(team, n_row_parts, _call_part, (code, address, ROW_PHASE))
        if tree.request[NODE] != FINISH_LEAVES and begin_search(rules, splitter, tree):
            parallel_for(team, n_column_parts, _call_part, (code, address, COLUMN_PHASE))
            end_search(rules, splitter, tree)
        return work + n_rows * (n_columns + ROW_COST) + BIN_COST * n_values


def new_dense_server(
    bins: Bins, X_binned: Ints, shards: Shards, n_threads: int
) -> tuple[DenseServer, int]:
    """Return the server of dense rows, and how many of so many threads it can keep busy."""
    n_samples = len(X_binned)
    data = new_binned_rows(bins, X_binned, shards)
    n_columns = len(data.columns.n_values)
    n_values = int(data.columns.n_values.sum())
    n_row_parts = min(len(shards.ranges), _count_row_parts(n_samples, n_columns, n_values))
    if n_samples * (n_columns + ROW_COST) < MIN_SHARED_ROOT_WORK:
        n_row_parts = 1
    n_column_parts = _count_column_parts(n_samples, n_columns, n_values)
    n_threads = min(n_threads, max(n_row_parts, n_column_parts))
    buffers = new_buffers(data.columns, shards, n_threads, min(n_threads, n_row_parts))
    return DenseServer(data, buffers), n_threads
