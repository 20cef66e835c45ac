"""The compiled loop that grows one histogram tree on a crew of threads.

It alternates between two parallel phases. In the *row phase* the threads divide the shards among
them, and serve the tree's request. In the *search phase* they divide the features, and score them.
Thread 0 does the short serial steps of `leafwise_steps` in between.
"""

from fastml_kernels.boosting.histograms import HistogramInput
from fastml_kernels.boosting.leafwise_steps import (
    N_FREE_SLOTS,
    N_NODES,
    N_PARTIAL_HISTOGRAMS,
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
from fastml_kernels.runtime import crew
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine

# Why `grow_leafwise` returned.
FINISHED, PAUSED, NEEDS_CAPACITY = range(3)
# Work is counted in additions of one byte of one row to a histogram. Partitioning a row, or scoring
# one integer of a histogram, costs about this many.
PARTITION_COST = SCORING_COST = 8
# The kernel returns to Python after this much work, so that Ctrl-C is answered.
WORK_PER_CALL = 2**27
# Every thread has to clear and add up a histogram of its own. So the row phase is parallel only if
# it has this much work for each integer of a histogram.
MIN_WORK_PER_HISTOGRAM_ITEM = 8
# The search phase is parallel only for histograms of more integers than this.
MIN_ITEMS_PER_THREAD = 2**11


@subroutine
def _run_phase(
    rules: SplitRules,
    splitter: HistogramSplitter,
    data: HistogramInput,
    shards: Shards,
    buffers: ThreadBuffers,
    tree: LeafwiseTree,
    thread: int,
    n_threads: int,
) -> None:
    """Do one thread's part of the search phase if histograms await it, else of the row phase."""
    n_partial_histograms = tree.counters[N_PARTIAL_HISTOGRAMS]
    if n_partial_histograms:
        partial_histograms = buffers.partial_histograms[:n_partial_histograms]
        score_children(rules, splitter, tree, partial_histograms, thread, n_threads)
    elif thread < len(shards.ranges):
        serve_request(
            data, shards, buffers, tree.request, tree.goes_right, tree.nodes, thread, n_threads
        )


@inline
def _lead(
    rules: SplitRules,
    splitter: HistogramSplitter,
    data: HistogramInput,
    shards: Shards,
    buffers: ThreadBuffers,
    tree: LeafwiseTree,
    seed: int,
    signals: Ints,
) -> int:
    """Run the phases and the serial steps between them, as thread 0. Return why it stopped."""
    counters = tree.counters
    request = tree.request
    histogram_length = tree.histograms.shape[1]
    work = 0
    while work < WORK_PER_CALL or counters[N_PARTIAL_HISTOGRAMS]:
        is_search_phase = counters[N_PARTIAL_HISTOGRAMS] > 0
        if is_search_phase:
            cost = SCORING_COST * histogram_length
            is_parallel = histogram_length > MIN_ITEMS_PER_THREAD
        elif not counters[N_FREE_SLOTS] or counters[N_NODES] + 2 > len(tree.nodes):
            return NEEDS_CAPACITY
        else:
            n_samples = len(shards.entries)
            if request[NODE] >= 0:
                n_samples = count_of(tree.nodes[request[NODE]], splitter.count_bits)
            cost = n_samples * (shards.X_binned.shape[1] + PARTITION_COST)
            is_parallel = cost > MIN_WORK_PER_HISTOGRAM_ITEM * histogram_length
        work += cost

        n_threads = len(signals) if is_parallel else 1
        turn = crew.post(signals) if n_threads > 1 else 0
        for thread in range(n_threads):
            if not turn or crew.claim(signals, thread, turn):
                _run_phase(rules, splitter, data, shards, buffers, tree, thread, n_threads)
                crew.report(signals, thread, turn)
        crew.await_parts(signals, turn)

        if request[NODE] == FINISH_LEAVES:
            return FINISHED
        partial_histograms = buffers.partial_histograms[: min(n_threads, len(shards.ranges))]
        if is_search_phase:
            end_search(rules, splitter, tree)
            counters[N_PARTIAL_HISTOGRAMS] = 0
        elif begin_search(rules, splitter, tree, partial_histograms, seed):
            counters[N_PARTIAL_HISTOGRAMS] = len(partial_histograms)
            continue
        if can_grow(rules, tree):
            split_best_leaf(rules, splitter, data.bundles, tree)
        else:
            request[NODE] = FINISH_LEAVES
            request[LEFT_CHILD] = counters[N_NODES]
            request[HISTOGRAM_SIDE] = NO_HISTOGRAM
    return PAUSED


@kernel
def grow_leafwise(
    rules: SplitRules,
    splitter: HistogramSplitter,
    data: HistogramInput,
    shards: Shards,
    buffers: ThreadBuffers,
    tree: LeafwiseTree,
    seed: int,
    signals: Ints,
    thread: int,
) -> int:
    """Go on growing a tree leaf-wise, always splitting the leaf of highest gain.

    Every thread of a crew calls this. Thread 0 returns `FINISHED` once `tree.nodes`,
    `shards.leaf_of_row` and `shards.leaf_sums` are written. If it returns `PAUSED`, or
    `NEEDS_CAPACITY` for more nodes or histograms, another call carries on from there.
    """
    if thread == 0:
        return _lead(rules, splitter, data, shards, buffers, tree, seed, signals)
    turn = crew.next_turn(signals, 0)
    while turn != crew.DISMISSED:
        if crew.claim(signals, thread, turn):
            _run_phase(rules, splitter, data, shards, buffers, tree, thread, len(signals))
            crew.report(signals, thread, turn)
        turn = crew.next_turn(signals, turn)
    return PAUSED
