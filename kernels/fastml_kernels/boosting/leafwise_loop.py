"""The compiled loop that grows one histogram tree.

It alternates between two parallel phases. In the *row phase* the shards are divided into parts,
which serve the tree's request. In the *search phase* the features are divided, and scored. The
short serial steps of `leafwise_steps` come in between. Sums are exact integers, so the tree does
not depend on the number of parts.
"""

from fastml_kernels.boosting.histograms import HistogramInput
from fastml_kernels.boosting.leafwise_steps import (
    N_FREE_SLOTS,
    N_NODES,
    LeafwiseTree,
    begin_search,
    can_grow,
    end_search,
    score_children,
    split_best_leaf,
)
from fastml_kernels.boosting.nodes import SplitRules, count_of
from fastml_kernels.boosting.partition import (
    FINISH_LEAVES,
    HISTOGRAM_SIDE,
    LEFT_CHILD,
    NO_HISTOGRAM,
    NODE,
    Shards,
    ThreadBuffers,
    serve_request,
)
from fastml_kernels.boosting.splitter import HistogramSplitter
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for

# Why `grow_leafwise` returned.
FINISHED, PAUSED, NEEDS_CAPACITY = range(3)
# Work is counted in additions of one byte of one row to a histogram. Partitioning a row, or scoring
# one integer of a histogram, costs about this many.
PARTITION_COST = SCORING_COST = 8
# The kernel returns to Python after this much work, so that Ctrl-C is answered.
WORK_PER_CALL = 2**27
# Every part has to clear and add up a histogram of its own. So a part of the row phase has at least
# this much work for each integer of a histogram, and this much to outweigh the hand-off.
MIN_WORK_PER_HISTOGRAM_ITEM, MIN_PART_WORK = 4, 2**12
# A part of the search phase has at least this many integers of the histogram.
MIN_ITEMS_PER_PART = 2**10


@inline
def count_row_parts(n_samples: int, shards: Shards, histogram_length: int) -> int:
    """Return how many parts are worth making of the row phase of a node with so many rows."""
    work = n_samples * (shards.X_binned.shape[1] + PARTITION_COST)
    min_work = max(MIN_PART_WORK, MIN_WORK_PER_HISTOGRAM_ITEM * histogram_length)
    return max(1, min(work // min_work, len(shards.ranges)))


@inline
def count_search_parts(histogram_length: int) -> int:
    """Return how many parts are worth making of the search phase."""
    return max(1, histogram_length // MIN_ITEMS_PER_PART)


@inline
def _serve_part(
    part: int,
    thread: int,
    data: HistogramInput,
    shards: Shards,
    buffers: ThreadBuffers,
    tree: LeafwiseTree,
    n_parts: int,
) -> None:
    serve_request(data, shards, buffers, tree.request, tree.goes_right, tree.nodes, part, n_parts)


@inline
def _score_part(
    part: int,
    thread: int,
    rules: SplitRules,
    splitter: HistogramSplitter,
    tree: LeafwiseTree,
    partial_histograms: Ints,
    n_parts: int,
) -> None:
    score_children(rules, splitter, tree, partial_histograms, part, n_parts)


@kernel
def grow_leafwise(
    team: Team,
    rules: SplitRules,
    splitter: HistogramSplitter,
    data: HistogramInput,
    shards: Shards,
    buffers: ThreadBuffers,
    tree: LeafwiseTree,
    seed: int,
) -> int:
    """Go on growing a tree leaf-wise, always splitting the leaf of highest gain.

    Return `FINISHED` once `tree.nodes`, `shards.leaf_of_row` and `shards.leaf_sums` are written.
    After `PAUSED`, or `NEEDS_CAPACITY` for more nodes or histograms, another call carries on.
    """
    counters = tree.counters
    request = tree.request
    histogram_length = tree.histograms.shape[1]
    n_search_parts = min(team.n_threads, count_search_parts(histogram_length))
    work = 0
    while work < WORK_PER_CALL:
        if not counters[N_FREE_SLOTS] or counters[N_NODES] + 2 > len(tree.nodes):
            return NEEDS_CAPACITY
        n_samples = len(shards.entries)
        if request[NODE] >= 0:
            n_samples = count_of(tree.nodes[request[NODE]], splitter.count_bits)
        work += n_samples * (shards.X_binned.shape[1] + PARTITION_COST)
        n_parts = min(team.n_threads, count_row_parts(n_samples, shards, histogram_length))
        parallel_for(team, n_parts, _serve_part, (data, shards, buffers, tree, n_parts))
        if request[NODE] == FINISH_LEAVES:
            return FINISHED

        partial_histograms = buffers.partial_histograms[:n_parts]
        if begin_search(rules, splitter, tree, partial_histograms, seed):
            arguments = (rules, splitter, tree, partial_histograms, n_search_parts)
            parallel_for(team, n_search_parts, _score_part, arguments)
            end_search(rules, splitter, tree)
            work += SCORING_COST * histogram_length
        if can_grow(rules, tree):
            split_best_leaf(rules, splitter, data.bundles, tree)
        else:
            request[NODE] = FINISH_LEAVES
            request[LEFT_CHILD] = counters[N_NODES]
            request[HISTOGRAM_SIDE] = NO_HISTOGRAM
    return PAUSED
