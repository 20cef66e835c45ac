"""CART's loop: search each new node, partition its samples, and give a waiting node its children.

A node that has a valid split waits in the *frontier*. That is a stack, for depth-first growth, or
under `max_leaf_nodes` a heap by gain, for best-first growth.

Threads run *tasks* on one `PartialTree`. A task grows a whole subtree, or takes one step of a large
node. All its state is in its record, so it can stop for Python and be resumed. Nodes are numbered
as threads reach them, but the finished tree is read by its links, which depend on no thread.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.atomics import atomic_add, atomic_exchange, atomic_load
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.tree.node import Node, is_better_split, set_best_split
from fastml_kernels.tree.node_statistics import (
    PURE,
    impurity_factor,
    summarise_node,
    summarise_single_sample,
)
from fastml_kernels.tree.packing import pack_category
from fastml_kernels.tree.random_draws import child_seed
from fastml_kernels.tree.splitter import SplitContext, context_for_thread, find_best_split

# The kinds of task.
GROW = 0  # a node's subtree
SEARCH = 1  # a block of a large node's features, in a copy of its record: a *candidate*
APPLY = 2  # the best split among a large node's candidates
# The status of a task.
UNFINISHED, FINISHED, AT_LARGE_NODE = range(3)
TASK_FIELDS = (
    "kind",
    "status",
    "next_node",  # the nodes from this one up to `end_node` are yet to be searched
    "end_node",
    "is_next_applied",  # whether other tasks have searched and partitioned `next_node`
    "first_feature",  # the positions in the order of the search that the task covers
    "end_feature",
    "first_candidate",
    "end_candidate",
    "frontier_start",  # of the task's part of `PartialTree.frontier`
    "n_frontier",
    "n_splits",
    "free_node",  # the records that the task has reserved, and not yet used
    "end_free_node",
    "free_category",  # likewise in `PartialTree.split_categories`
    "end_free_category",
    "n_samples_done",
)
# The records are padded, so that two threads never write to one cache line.
TASK = np.dtype({"names": TASK_FIELDS, "formats": ["i8"] * len(TASK_FIELDS), "itemsize": 256})

# The rows of `PartialTree.counters`. Each has cache lines of its own, and its counter comes first.
N_NODES = 0  # reserved. If that is more than there are, Python enlarges the array.
N_CATEGORIES = 1  # likewise
N_SAMPLES_DONE = 2  # samples that have reached their leaves, for the progress bar
MUST_PAUSE = 3  # 1 once a thread has done its work for this call
WORK = 4  # WORK + t belongs to thread t
# A task reserves this many nodes at once. More waste memory, and fewer make threads meet.
NODES_PER_RESERVATION = 128
CATEGORIES_PER_RESERVATION = 256
NO_CATEGORY = -1
# The fixed work of searching one feature of a node, as a number of samples.
SEARCH_OVERHEAD = 8


class PartialTree(NamedTuple):
    """A tree that is being grown. Node 0 is its root."""

    sample_indices: Ints  # partitioned so that each node's samples are contiguous
    nodes: Any  # records of `NODE`
    values: Floats  # (capacity, n_values)
    frontier: Ints  # (n_samples,): a subtree has the part where its samples are
    split_categories: Ints  # `pack_category(node, code)` of each listed category, or `NO_CATEGORY`
    max_split_categories: int  # that one split can list
    counters: Ints


@inline
def _take_best_candidate(node: Node, candidates: Any) -> None:
    """Give a node the best of the splits that blocks of its features have found."""
    for k in range(len(candidates)):
        found = candidates[k]
        if is_better_split(node, found.gain, found.balance, found.scan, found.threshold_key):
            set_best_split(node, found.gain, found.balance, found.scan, found.threshold_key)
            node.feature = found.feature
            node.random_threshold = found.random_threshold
            node.middle_value = found.middle_value


@subroutine
def _search_node(
    source: Any, context: SplitContext, tree: PartialTree, task: Any, samples: Ints
) -> None:
    """Write the next node's value and impurity and, unless a stopping rule applies, its split."""
    limits = context.limits
    targets = context.targets
    node = tree.nodes[np.uint64(task.next_node)]
    value = tree.values[np.uint64(task.next_node)]
    if len(samples) == 1:
        summarise_single_sample(targets, context.sample_weight, samples[0], node, value)
    else:
        summarise_node(context.stats, targets, context.sample_weight, samples, node, value)
        context.splitter.finish_summary(context, samples, node, value)
    if limits.has_monotonic_cst:  # on the only output, or on the second of two classes
        value[-1] = min(max(value[-1], node.lower_bound), node.upper_bound)
        if len(value) == 2:
            value[0] = 1 - value[1]
    is_small = len(samples) < limits.min_samples_split or node.weight < 2 * limits.min_weight_leaf
    if node.n_sums == PURE or node.depth >= limits.max_depth or is_small:
        return
    if task.kind == APPLY:
        source.begin_node(samples, 1)
        _take_best_candidate(node, tree.nodes[task.first_candidate : task.end_candidate])
    else:
        find_best_split(source, context, node, samples, task.first_feature, task.end_feature)
    if task.kind != SEARCH:
        factor = impurity_factor(targets, node.n_sums)
        node.gain *= factor
        node.tolerance *= factor


@inline
def _has_priority(nodes: Any, a: int, b: int) -> bool:
    """Return whether node a is split before node b: by greater gain, and then by age."""
    return nodes[a].gain > nodes[b].gain or (nodes[a].gain == nodes[b].gain and a < b)


@inline
def _push_frontier(tree: PartialTree, task: Any, index: int, is_best_first: bool) -> None:
    """Add a node to the stack, or to the binary heap."""
    frontier = tree.frontier[task.frontier_start :]
    hole = task.n_frontier
    task.n_frontier += 1
    # A left child goes above its sibling, so nodes are numbered in about the order of assembly.
    is_right_child = index + 1 == task.end_node
    if not is_best_first and is_right_child and hole > 0 and frontier[hole - 1] == index - 1:
        frontier[hole] = index - 1
        hole -= 1
    while is_best_first and hole > 0:
        parent = (hole - 1) // 2
        if not _has_priority(tree.nodes, index, frontier[parent]):
            break
        frontier[hole] = frontier[parent]
        hole = parent
    frontier[hole] = index


@inline
def _pop_frontier(tree: PartialTree, task: Any, is_best_first: bool) -> int:
    """Remove and return the newest node of the stack, or the best of the binary heap."""
    frontier = tree.frontier[task.frontier_start :]
    task.n_frontier -= 1
    size = task.n_frontier
    last = frontier[size]
    if not is_best_first:
        return last
    best = frontier[0]
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if child + 1 < size and _has_priority(tree.nodes, frontier[child + 1], frontier[child]):
            child += 1
        if not _has_priority(tree.nodes, frontier[child], last):
            break
        frontier[hole] = frontier[child]
        hole = child
    frontier[hole] = last
    return best


@inline
def _reserve_nodes(tree: PartialTree, task: Any) -> bool:
    """Give a task two free records if it has none. Return False if the array is too short."""
    if task.free_node < task.end_free_node:
        return True
    first = atomic_add(tree.counters[N_NODES], NODES_PER_RESERVATION)
    if first + NODES_PER_RESERVATION > len(tree.nodes):
        return False
    task.free_node = first
    task.end_free_node = first + NODES_PER_RESERVATION
    return True


@inline
def _reserve_categories(tree: PartialTree, task: Any) -> bool:
    """Give a task the space to list any split's categories, or return False."""
    if task.free_category + tree.max_split_categories <= task.end_free_category:
        return True
    length = 2 * tree.max_split_categories + CATEGORIES_PER_RESERVATION
    first = atomic_add(tree.counters[N_CATEGORIES], length)
    if first + length > len(tree.split_categories):
        return False
    task.free_category = first
    task.end_free_category = first + length
    return True


@inline
def _apply_split(
    source: Any, context: SplitContext, tree: PartialTree, task: Any, samples: Ints
) -> None:
    """Partition the samples of the node that was just searched, and list its split's categories."""
    node = tree.nodes[np.uint64(task.next_node)]
    n_present = source.partition_node(context, node, samples)
    categories = context.categories
    for c in range(n_present):
        goes_left = categories.keys[c] <= node.threshold_key
        if goes_left != node.missing_go_to_left:
            code = categories.ranks[c] - 1
            tree.split_categories[task.free_category] = pack_category(task.next_node, code)
            task.free_category += 1


@inline
def _add_children(tree: PartialTree, task: Any, parent: Node, sign: int) -> None:
    """Make a node's children the task's next nodes. `sign` is its monotonic constraint."""
    parent.left_child = task.next_node = task.free_node
    task.end_node = task.free_node = task.free_node + 2
    task.n_splits += 1
    for side in range(2):
        child = tree.nodes[parent.left_child + side]
        child.seed = child_seed(parent.seed, side)
        child.constant_features = parent.constant_features
        child.depth = parent.depth + 1
        child.left_child = 0
        child.lower_bound = parent.lower_bound
        child.upper_bound = parent.upper_bound
    left = tree.nodes[parent.left_child]
    right = tree.nodes[parent.left_child + 1]
    left.start = parent.start
    left.end = right.start = parent.right_start
    right.end = parent.end
    if sign > 0:
        left.upper_bound = right.lower_bound = parent.middle_value
    elif sign < 0:
        left.lower_bound = right.upper_bound = parent.middle_value


@subroutine
def _grow_nodes(
    source: Any,
    context: SplitContext,
    tree: PartialTree,
    task: Any,
    work: Ints,
    max_node_samples: int,
    max_work: int,
) -> int:
    """Run CART's loop for one task, and return its status.

    A task of a large node leaves the loop after its own step. `work[0]` counts the searched values.
    """
    limits = context.limits
    is_best_first = limits.max_leaf_nodes > 0
    n_features = task.end_feature - task.first_feature
    while True:
        while task.next_node < task.end_node:
            node = tree.nodes[np.uint64(task.next_node)]
            samples = tree.sample_indices[node.start : node.end]
            if not task.is_next_applied:
                if len(samples) > max_node_samples and node.depth < limits.max_depth:
                    return AT_LARGE_NODE
                if task.kind != SEARCH and not _reserve_categories(tree, task):
                    return UNFINISHED
                _search_node(source, context, tree, task, samples)
                work[0] += (len(samples) + SEARCH_OVERHEAD) * n_features
                if work[0] >= max_work:
                    atomic_exchange(tree.counters[MUST_PAUSE], 1)
                if task.kind == SEARCH:
                    return FINISHED
                if node.gain + node.tolerance >= limits.min_gain:
                    _apply_split(source, context, tree, task, samples)
                else:
                    task.n_samples_done += len(samples)
                if task.kind == APPLY and is_best_first:
                    return FINISHED  # the task that grows the tree keeps the frontier
            if node.gain + node.tolerance >= limits.min_gain:
                _push_frontier(tree, task, task.next_node, is_best_first)
            task.is_next_applied = False
            task.next_node += 1

        if task.n_frontier == 0 or task.n_splits + 1 == limits.max_leaf_nodes:
            return FINISHED
        if atomic_load(tree.counters[MUST_PAUSE]) or not _reserve_nodes(tree, task):
            return UNFINISHED
        parent = tree.nodes[_pop_frontier(tree, task, is_best_first)]
        _add_children(tree, task, parent, context.features.signs[parent.feature])
        if task.kind == APPLY:
            return FINISHED


@inline
def _run_task(
    index: int,
    thread: int,
    source: Any,
    context: SplitContext,
    tree: PartialTree,
    tasks: Any,
    max_node_samples: int,
    max_work: int,
) -> None:
    task = tasks[index]
    if task.status == UNFINISHED and not atomic_load(tree.counters[MUST_PAUSE]):
        own_source = source.for_thread(thread)
        own_context = context_for_thread(context, thread)
        work = tree.counters[WORK + thread]
        task.status = _grow_nodes(
            own_source, own_context, tree, task, work, max_node_samples, max_work
        )


@kernel
def run_tasks(
    team: Team,
    source: Any,
    context: SplitContext,
    tree: PartialTree,
    tasks: Any,
    max_node_samples: int,
    max_work: int,
) -> int:
    """Advance the `tasks`, records of `TASK`, in parallel. Return how many are `UNFINISHED`.

    A task is left so if an array of `tree` is too short, or once any thread has searched `max_work`
    values (samples × features). It stops `AT_LARGE_NODE` before a node of more than
    `max_node_samples`. `counters[N_SAMPLES_DONE]` counts this call's samples that reached leaves.
    """
    counters = tree.counters
    for row in range(N_SAMPLES_DONE, len(counters)):
        counters[row, 0] = 0
    arguments = source, context, tree, tasks, max_node_samples, max_work
    parallel_for(team, len(tasks), _run_task, arguments)
    n_unfinished = 0
    for index in range(len(tasks)):
        task = tasks[index]
        counters[N_SAMPLES_DONE, 0] += task.n_samples_done
        task.n_samples_done = 0
        if task.status == UNFINISHED:
            n_unfinished += 1
    return n_unfinished
