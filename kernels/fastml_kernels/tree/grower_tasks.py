"""Cutting the growth of one tree into tasks, and calling the kernel until they are finished.

The large nodes at the top are split a level at a time: tasks search blocks of their features, and
then one task for each node applies its best split. Each smaller node's whole subtree is one task.
The cuts depend only on the shape of the data, so the tree is the same for any number of threads.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, round_up
from fastml_kernels.runtime.parallel import team_of
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.threads import check_interrupt
from fastml_kernels.tree.buffers import INITIAL_CAPACITY, enlarged
from fastml_kernels.tree.criteria import ABSOLUTE_ERROR, SQUARES, Targets, new_node_statistics
from fastml_kernels.tree.features import MAX_SAMPLES, Encoded, TreeFeatures
from fastml_kernels.tree.grower_assembly import GrownNodes
from fastml_kernels.tree.grower_loop import (
    APPLY,
    AT_LARGE_NODE,
    GROW,
    N_CATEGORIES,
    N_NODES,
    N_SAMPLES_DONE,
    NO_CATEGORY,
    SEARCH,
    TASK,
    UNFINISHED,
    WORK,
    PartialTree,
    run_tasks,
)
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import NODE
from fastml_kernels.tree.ranks_dense import DenseRanks, PlainRanks
from fastml_kernels.tree.sorting import LANES
from fastml_kernels.tree.splitter import SplitContext, SumSplitter
from fastml_kernels.tree.splitter_categories import new_node_categories
from fastml_kernels.tree.splitter_median import new_median_splitter
from fastml_kernels.tree.splitter_workspace import new_split_workspace

# The values (samples × features) that a thread searches in one call, so that Ctrl-C is answered.
# Each return stops all the threads. A value takes this many times as long with another criterion
# than SQUARES, or with more than two classes or outputs.
WORK_PER_CALL, SLOW_SEARCH_FACTOR = 2**24, 4
# Each block of features sums the node's samples again, so a wide matrix gets wide blocks.
MAX_BLOCKS = 32
# The buffers of nodes start large enough for the whole tree, up to this size. Pages that no node
# reaches cost nothing, while enlarging stops all the threads.
MAX_INITIAL_BYTES = 2**24
# Spare records, for tasks to reserve, take at most this much. They are large if classes are many.
MAX_SPARE_BYTES = 2**20


class GrowthProblem(NamedTuple):
    """What one tree is grown from, and which of its nodes are large."""

    features: TreeFeatures
    targets: Targets
    sample_weight: Floats
    limits: Limits
    large_size: int  # a node of more samples is split by tasks of its own
    blocked_size: int  # a large node of more samples is searched in blocks of features

    @property
    def max_features(self) -> int:
        """The number of features that are searched at a node."""
        return min(len(self.features.chosen), self.limits.max_features)


def _source_to_search(encoded: Encoded, targets: Targets, n_threads: int) -> Any:
    """Return the source with each thread's buffers.

    The kernel is compiled for each class of source, so only the commonest search has a lean one.
    """
    source = encoded.source
    is_plain = (
        isinstance(source, DenseRanks)
        and not source.has_bits()
        and not encoded.features.n_categories.any()
        and targets.criterion != ABSOLUTE_ERROR
    )
    return PlainRanks(source.matrix) if is_plain else source.with_buffers(n_threads)


class TreeBuilder:
    """The buffers for growing one tree at a time on `n_threads` threads."""

    def __init__(
        self, encoded: Encoded, targets: Targets, target_ranks: Ints | None, n_threads: int
    ) -> None:
        n_samples, n_features = encoded.X.shape
        self.n_threads = n_threads
        is_quick = targets.criterion == SQUARES and targets.n_values <= 2
        self._max_work = WORK_PER_CALL // (1 if is_quick else SLOW_SEARCH_FACTOR)
        self._source = _source_to_search(encoded, targets, n_threads)
        self._stats = new_node_statistics(targets, n_samples, n_threads)
        self._workspace = new_split_workspace(n_samples, n_features, targets.max_sums, n_threads)
        self._splitter: Any = SumSplitter()
        if target_ranks is not None:
            self._splitter = new_median_splitter(target_ranks, n_threads)
        max_categories = int(encoded.features.n_categories.max())
        self._categories = new_node_categories(
            encoded.features, n_samples, targets.max_sums, n_threads
        )
        self._tree = PartialTree(
            sample_indices=np.empty(0, np.uint32),
            nodes=np.empty(0, NODE),
            values=np.empty((0, targets.n_values)),
            frontier=np.empty(n_samples, np.int32),
            split_categories=np.empty(0, int),
            max_split_categories=min(max_categories, n_samples),
            counters=np.zeros((WORK + n_threads, 2 * CACHE_LINE // 8), int),
        )

    def build(
        self, problem: GrowthProblem, sample_indices: Ints, seed: int, depth: int, report: Advance
    ) -> GrownNodes:
        """Grow a tree whose root has this seed and depth. The result views this one's buffers."""
        self._problem = problem
        self._report = report
        self._context = SplitContext(
            features=problem.features,
            targets=problem.targets,
            sample_weight=problem.sample_weight,
            limits=problem.limits,
            stats=self._stats,
            workspace=self._workspace,
            splitter=self._splitter,
            categories=self._categories,
        )
        self._plant_root(sample_indices, seed, depth)
        if problem.limits.max_leaf_nodes or len(sample_indices) <= problem.large_size:
            n_splits = self._grow_as_one_task()
        else:
            n_splits = self._grow_by_levels()
        tree = self._tree
        categories = tree.split_categories[: tree.counters[N_CATEGORIES, 0]]
        return GrownNodes(
            nodes=tree.nodes[: tree.counters[N_NODES, 0]],
            values=tree.values,
            split_categories=categories[categories != NO_CATEGORY],
            n_splits=n_splits,
        )

    def _plant_root(self, sample_indices: Ints, seed: int, depth: int) -> None:
        """Empty the tree, and give it a root."""
        limits = self._problem.limits
        tree = self._tree._replace(sample_indices=sample_indices)
        if not len(tree.nodes):
            n_values = tree.values.shape[1]
            max_leaves = min(len(sample_indices), 2 ** min(limits.max_depth - depth, 30))
            node_bytes = NODE.itemsize + 8 * n_values
            n_spare = min(INITIAL_CAPACITY, MAX_SPARE_BYTES // node_bytes)
            max_nodes = 2 * min(max_leaves, limits.max_leaf_nodes or max_leaves) + n_spare
            capacity = max(1, min(max_nodes, MAX_INITIAL_BYTES // node_bytes))
            nodes = np.empty(capacity, NODE)
            tree = tree._replace(nodes=nodes, values=np.empty((capacity, n_values)))
        self._tree = tree
        tree.split_categories[: tree.counters[N_CATEGORIES, 0]] = NO_CATEGORY
        tree.counters[N_CATEGORIES, 0] = 0
        tree.counters[N_NODES, 0] = 1
        root = tree.nodes[0]
        root["seed"] = seed
        root["constant_features"] = 0
        root["start"] = 0
        root["end"] = len(sample_indices)
        root["depth"] = depth
        root["left_child"] = 0
        root["lower_bound"] = -np.inf
        root["upper_bound"] = np.inf

    def _new_tasks(self, kind: int, nodes: Ints) -> Any:
        """Return a task of this kind for each of these nodes, on all their features."""
        tasks = np.zeros(len(nodes), TASK)
        tasks["kind"] = kind
        tasks["next_node"] = nodes
        tasks["end_node"] = nodes + 1
        tasks["end_feature"] = self._problem.max_features
        tasks["frontier_start"] = self._tree.nodes["start"][nodes]
        return tasks

    def _run(self, tasks: Any, max_node_samples: int = MAX_SAMPLES) -> None:
        """Call the kernel until each task is finished or has come to a large node."""
        team = team_of(self.n_threads)
        n_unfinished = len(tasks)
        while n_unfinished:
            check_interrupt()
            n_unfinished = run_tasks(
                team,
                self._source,
                self._context,
                self._tree,
                tasks,
                max_node_samples,
                self._max_work,
            )
            self._report(int(self._tree.counters[N_SAMPLES_DONE, 0]))
            self._enlarge_buffers()

    def _enlarge_buffers(self) -> None:
        """Make the tree's arrays longer than what has been reserved of them."""
        tree = self._tree
        n_nodes = tree.counters[N_NODES, 0]
        if n_nodes > len(tree.nodes):
            nodes = enlarged(tree.nodes.view(np.uint8), 2 * n_nodes * NODE.itemsize).view(NODE)
            tree = tree._replace(nodes=nodes, values=enlarged(tree.values, 2 * n_nodes))
        n_categories = tree.counters[N_CATEGORIES, 0]
        if n_categories > len(tree.split_categories):
            categories = np.full(2 * n_categories + INITIAL_CAPACITY, NO_CATEGORY)
            categories[: len(tree.split_categories)] = tree.split_categories
            tree = tree._replace(split_categories=categories)
        self._tree = tree

    def _reserve_nodes(self, count: int) -> int:
        """Reserve records for new nodes, and return the number of the first."""
        first = int(self._tree.counters[N_NODES, 0])
        self._tree.counters[N_NODES, 0] += count
        self._enlarge_buffers()
        return first

    def _sizes(self, nodes: Ints) -> Ints:
        return self._tree.nodes["end"][nodes] - self._tree.nodes["start"][nodes]

    def _split_large_nodes(self, nodes: Ints) -> Ints:
        """Search and partition some nodes. Return their children, if growth is depth first."""
        problem = self._problem
        n_features = problem.max_features
        block_size = n_features
        if n_features == len(problem.features.chosen):
            block_size = round_up(math.ceil(n_features / MAX_BLOCKS), LANES)
        is_blocked = self._sizes(nodes) > problem.blocked_size
        block_sizes = np.where(is_blocked, block_size, n_features)
        n_blocks = -(-n_features // block_sizes)
        ends = n_blocks.cumsum()
        owners = np.repeat(np.arange(len(nodes)), n_blocks)
        blocks = np.arange(len(owners)) - (ends - n_blocks)[owners]

        first = self._reserve_nodes(len(owners))
        candidates = first + np.arange(len(owners))
        records = self._tree.nodes.view(np.uint8).reshape(-1, NODE.itemsize)  # quicker as bytes
        records[candidates] = records[nodes[owners]]
        searches = self._new_tasks(SEARCH, candidates)
        searches["first_feature"] = blocks * block_sizes[owners]
        searches["end_feature"] = np.minimum((blocks + 1) * block_sizes[owners], n_features)
        self._run(searches)

        applications = self._new_tasks(APPLY, nodes)
        applications["end_feature"] = 1  # it reads one feature
        applications["first_candidate"] = first + ends - n_blocks
        applications["end_candidate"] = first + ends
        applications["free_node"] = self._reserve_nodes(2 * len(nodes)) + 2 * np.arange(len(nodes))
        applications["end_free_node"] = applications["free_node"] + 2
        self._run(applications)
        left_children = applications["next_node"][applications["n_splits"] > 0]
        return np.concatenate([left_children, left_children + 1])

    def _largest_first(self, nodes: Ints) -> Ints:
        """Return the nodes in the order in which the threads finish together."""
        return nodes[np.argsort(-self._sizes(nodes))]

    def _grow_by_levels(self) -> int:
        """Split the large nodes, then grow the subtrees below them. Return the number of splits."""
        level = np.zeros(1, int)
        subtree_roots = [level[:0]]
        n_splits = 0
        while len(level):
            is_large = self._sizes(level) > self._problem.large_size
            is_large &= self._tree.nodes["depth"][level] < self._problem.limits.max_depth
            subtree_roots.append(level[~is_large])
            if not is_large.any():
                break
            level = self._split_large_nodes(self._largest_first(level[is_large]))
            n_splits += len(level) // 2
        tasks = self._new_tasks(GROW, self._largest_first(np.concatenate(subtree_roots)))
        self._run(tasks)
        return n_splits + int(tasks["n_splits"].sum())

    def _grow_as_one_task(self) -> int:
        """Grow a small tree, or a best-first one, whose subtrees compete. Count its splits."""
        tasks = np.zeros(1, TASK)  # of the kind `GROW`, at the root
        task = tasks[0]
        task["end_node"] = 1
        task["end_feature"] = self._problem.max_features
        self._run(tasks, self._problem.large_size)
        while task["status"] == AT_LARGE_NODE:
            self._split_large_nodes(np.array([task["next_node"]]))
            task["is_next_applied"] = True
            task["status"] = UNFINISHED
            self._run(tasks, self._problem.large_size)
        return int(task["n_splits"])
