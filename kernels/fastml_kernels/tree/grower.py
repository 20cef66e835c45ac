"""The driver that grows CART trees: one tree on each thread, or one tree on all the threads.

A single tree divides the features of each large node among the threads, and then whole subtrees.
Both divisions depend only on the shape of the data, so the tree is the same for any thread count.
"""

import math
import queue
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans
from fastml_kernels.tree.buffers import INITIAL_CAPACITY, enlarged
from fastml_kernels.tree.criteria import (
    ABSOLUTE_ERROR,
    ENTROPY,
    SQUARES,
    Targets,
    new_node_statistics,
)
from fastml_kernels.tree.grower_assembly import Subtree, assemble_tree, graft
from fastml_kernels.tree.grower_loop import (
    BUFFER_FULL,
    FINISHED,
    LARGE_NODE,
    N_CATEGORIES,
    N_COUNTERS,
    N_NODES,
    N_SAMPLES_DONE,
    N_SEARCHED,
    NO_NODE,
    PartialTree,
    grow_nodes,
)
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import EQUAL_BALANCE_RATIO, NODE
from fastml_kernels.tree.packing import with_split_offset
from fastml_kernels.tree.ranks import MAX_SAMPLES, Encoded, TreeFeatures, encode_dense
from fastml_kernels.tree.ranks_sparse import encode_sparse
from fastml_kernels.tree.sorting import LANES
from fastml_kernels.tree.splitter import SplitContext, SumSplitter
from fastml_kernels.tree.splitter_categories import new_node_categories
from fastml_kernels.tree.splitter_keys import MixedKeyEncoder, NumericKeyEncoder
from fastml_kernels.tree.splitter_median import new_median_splitter, rank_targets
from fastml_kernels.tree.splitter_workspace import new_split_workspace
from fastml_kernels.tree.structure import Tree

# Work is counted in values: samples × searched features. So that Ctrl-C is answered, the kernel
# returns after WORK_PER_CALL, and a node above MAX_NODE_WORK is searched in blocks of features.
WORK_PER_CALL = 2**22
MAX_NODE_WORK = 2**25
# A single tree searches a node on all the threads if it has more work than this, and more than this
# fraction of the samples. A smaller node's whole subtree goes to one thread.
MIN_PARALLEL_NODE_WORK = 2**18
MIN_PARALLEL_NODE_FRACTION = 1 / 12
# Each block of features sums and partitions the node's samples again, so blocks are few and wide.
BLOCK_FEATURES = 16
MAX_BLOCKS = 32
# Numbers within 2 to the ± this power can be squared and summed with no rescaling.
MAX_SAFE_EXPONENT = 40


def check_size(X: Any) -> None:
    """Refuse more samples or stored values than trees take. Only the container's shape is read."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) and isinstance(shape[0], int) and shape[0] > MAX_SAMPLES:
        raise ValueError(
            f"Trees and ensembles take at most {MAX_SAMPLES:,} rows. X has {shape[0]:,}."
        )
    if sparse.issparse(X) and X.nnz > MAX_SAMPLES:
        raise ValueError(f"Trees take at most {MAX_SAMPLES:,} stored values. X has {X.nnz:,}.")


def encode(
    X: Matrix,
    n_categories: Mapping[int, int],
    limits: Limits,
    n_jobs: int | None = None,
    n_extra: int = 0,
) -> Encoded:
    """Rank the features of a dense or CSR matrix. See `encode_dense` for the arguments."""
    check_size(X)
    if sparse.issparse(X):
        return encode_sparse(X)
    return encode_dense(X, n_categories, limits, n_jobs, n_extra)


def safe_scale(values: Floats) -> float:
    """Return a power of two to divide the values by, so that their squares stay in range."""
    _, exponent = math.frexp(max(values.max(), -values.min()))
    return 2.0 ** min(exponent, 1023) if abs(exponent) > MAX_SAFE_EXPONENT else 1.0


class GrownTree(NamedTuple):
    """A tree, and the indices of its training samples, leaf by leaf in the tree's order."""

    tree: Tree
    sample_indices: Ints


class _TreeTask(NamedTuple):
    """What the threads that grow one tree have in common."""

    features: TreeFeatures
    targets: Targets
    sample_weight: Floats
    limits: Limits


class _SubtreeBuilder:
    """One thread's buffers, and the loop that calls the kernel until a subtree is finished."""

    def __init__(self, encoded: Encoded, targets: Targets, target_ranks: Ints | None) -> None:
        n_samples, n_features = encoded.X.shape
        self.ranks = encoded.ranks.for_one_thread()
        self.stats = new_node_statistics(targets, n_samples)
        self.workspace = new_split_workspace(n_samples, n_features, targets.max_sums)
        self.splitter = SumSplitter() if target_ranks is None else new_median_splitter(target_ranks)
        # Absolute error on dense data is compiled only once, whatever the kinds of its features.
        is_dense_median = target_ranks is not None and not sparse.issparse(encoded.X)
        is_mixed = encoded.features.n_categories.any() or is_dense_median
        encoder_class = MixedKeyEncoder if is_mixed else NumericKeyEncoder
        categories = new_node_categories(encoded.features, n_samples, targets.max_sums)
        self.key_encoder = encoder_class(categories)
        self.nodes = np.empty(1, NODE)
        self.values = np.empty((1, targets.n_values))
        self.frontier = np.empty(1, np.int32)
        self.split_categories = np.empty(0, int)

    def build(
        self,
        task: _TreeTask,
        sample_indices: Ints,
        root: Any,
        report: Advance,
        *,
        on_large_node: Callable[[PartialTree, int], None] | None = None,
        max_node_samples: int = MAX_SAMPLES,
        root_only: bool = False,
    ) -> Subtree:
        """Grow the subtree of a root record, and return it as views of this builder's buffers.

        `on_large_node` searches the nodes of more than `max_node_samples`. With `root_only`, the
        root is searched and its samples are partitioned, but it gets no children.
        """
        context = SplitContext(
            features=task.features,
            targets=task.targets,
            sample_weight=task.sample_weight,
            limits=task.limits,
            stats=self.stats,
            workspace=self.workspace,
            splitter=self.splitter,
            key_encoder=self.key_encoder,
        )
        self.nodes[0] = root
        counters = np.zeros(N_COUNTERS, int)
        counters[N_NODES] = 1
        large_node = NO_NODE
        max_work = 0 if root_only else WORK_PER_CALL
        while True:
            check_interrupt()
            tree = PartialTree(
                sample_indices=sample_indices,
                nodes=self.nodes,
                values=self.values,
                frontier=self.frontier,
                split_categories=self.split_categories,
                counters=counters,
            )
            status = grow_nodes(self.ranks, context, tree, large_node, max_node_samples, max_work)
            report(int(counters[N_SAMPLES_DONE]))
            counters[N_SAMPLES_DONE] = 0
            if status == BUFFER_FULL:
                self._enlarge_buffers(counters[N_CATEGORIES])
            elif status == LARGE_NODE and on_large_node:
                large_node = int(counters[N_SEARCHED])
                on_large_node(tree, large_node)
            elif status == FINISHED or root_only:
                n_nodes = counters[N_NODES]
                categories = self.split_categories[: counters[N_CATEGORIES]]
                return Subtree(self.nodes[:n_nodes], self.values[:n_nodes], categories)

    def _enlarge_buffers(self, n_listed_categories: int) -> None:
        n_needed = n_listed_categories + len(self.key_encoder.categories.ranks)
        if n_needed > len(self.split_categories):
            self.split_categories = enlarged(self.split_categories, 2 * n_needed)
        else:
            capacity = max(INITIAL_CAPACITY, 2 * len(self.nodes))
            self.nodes = enlarged(self.nodes, capacity)
            self.values = enlarged(self.values, capacity)
            self.frontier = enlarged(self.frontier, capacity)


def _feature_blocks(n_features: int) -> list[slice]:
    """Return the blocks of features for a parallel search: at least two, if they can fill lanes."""
    half_in_whole_vectors = LANES * math.ceil(n_features / (2 * LANES))
    block_size = max(min(BLOCK_FEATURES, half_in_whole_vectors), n_features // MAX_BLOCKS)
    return spans(n_features, block_size)


def _best_candidate(candidates: list[Any]) -> int:
    """Return which of the searched records of one node wins, by the rule of `is_better_split`."""
    gains = np.array([node["gain"] for node in candidates])
    is_tied = gains >= gains.max() - candidates[0]["tolerance"]
    balances = np.where(is_tied, [node["balance"] for node in candidates], -1)
    return int(np.argmax(balances * EQUAL_BALANCE_RATIO >= balances.max()))


class Grower:
    """Grows CART trees on one encoded matrix. Any number of threads may call it at once.

    Here `limits.min_weight_leaf` and `limits.min_gain` are fractions of a tree's total weight, and
    the gain is in the units of the published impurity: in bits, and averaged over the outputs.
    """

    def __init__(self, encoded: Encoded, targets: Targets, limits: Limits) -> None:
        self.encoded = encoded
        self.limits = limits
        self._idle_builders = queue.SimpleQueue[_SubtreeBuilder]()
        self._target_ranks = (
            rank_targets(targets.y) if targets.criterion == ABSOLUTE_ERROR else None
        )
        self.set_targets(targets)

    def set_targets(self, targets: Targets) -> None:
        """Replace the targets by others of the same shape and criterion, if not absolute error."""
        scale = 1.0 if len(targets.class_ends) else safe_scale(targets.y)
        y = frozen(targets.y if scale == 1 else targets.y / scale, float)
        self.targets = Targets(y, frozen(targets.class_ends, int), targets.criterion)
        self._target_scale = scale
        impurity_scale = {SQUARES: scale * scale, ENTROPY: 1 / math.log(2)}.get(
            targets.criterion, scale
        )
        self._impurity_scale = impurity_scale / y.shape[1]

    def grow(
        self,
        sample_weight: Floats,
        seed: int,
        features: TreeFeatures | None = None,
        n_threads: int | None = None,
        report: Advance = silent,
        *,
        sample_indices: Ints | None = None,
        total_weight: float | None = None,
        depth: int = 0,
    ) -> GrownTree:
        """Grow a tree on the samples of positive weight, and `report` those that reach leaves.

        With no `n_threads`, the tree is one of many and stays on the calling thread.

        To grow a part of a larger tree, pass the part's `sample_indices`, the `total_weight` of the
        larger tree, and the `depth` of the part's root, from which `max_depth` then counts.
        """
        if len(sample_weight) != self.encoded.X.shape[0]:
            raise ValueError("A tree needs one weight for each row.")
        if sample_indices is None:
            sample_indices = np.flatnonzero(sample_weight > 0)
        sample_indices = sample_indices.astype(np.uint32)
        total_weight = float(sample_weight.sum() if total_weight is None else total_weight)
        weight_scale = safe_scale(np.array(total_weight))
        if weight_scale != 1:
            sample_weight = sample_weight / weight_scale
            total_weight /= weight_scale
        limits = self.limits._replace(
            max_depth=self.limits.max_depth + depth,
            min_weight_leaf=float(self.limits.min_weight_leaf * total_weight),
            min_gain=self.limits.min_gain * total_weight / max(self._impurity_scale, 1e-300),
        )
        task = _TreeTask(
            features=features or self.encoded.features,
            targets=self.targets,
            sample_weight=frozen(sample_weight, float),
            limits=limits,
        )
        root = np.zeros(1, NODE)
        root["seed"] = seed
        root["end"] = len(sample_indices)
        root["depth"] = depth
        root["lower_bound"] = -np.inf
        root["upper_bound"] = np.inf

        tree = self._grow_from_root(task, sample_indices, root[0], n_threads, report)
        tree.impurities[:] *= self._impurity_scale
        tree.weights[:] *= weight_scale
        tree.values[:] *= self._target_scale
        tree.inner_values[:] *= self._target_scale
        return GrownTree(tree, sample_indices)

    @contextmanager
    def _borrow_builder(self) -> Iterator[_SubtreeBuilder]:
        try:
            builder = self._idle_builders.get_nowait()
        except queue.Empty:
            builder = _SubtreeBuilder(self.encoded, self.targets, self._target_ranks)
        yield builder
        self._idle_builders.put(builder)

    def _large_node_size(self, task: _TreeTask, n_samples: int, is_parallel: bool) -> float:
        """Return the number of samples above which a node is searched in blocks of features."""
        X = self.encoded.X
        max_features = min(len(task.features.chosen), task.limits.max_features)
        work_per_sample = max(1, max_features * X.size / math.prod(X.shape))  # `size` is nnz
        size = MAX_NODE_WORK / work_per_sample
        if not is_parallel:
            return size
        worth_threads = MIN_PARALLEL_NODE_WORK / work_per_sample
        return min(size, max(worth_threads, n_samples * MIN_PARALLEL_NODE_FRACTION))

    def _grow_from_root(
        self,
        task: _TreeTask,
        sample_indices: Ints,
        root: Any,
        n_threads: int | None,
        report: Advance,
    ) -> Tree:
        """Grow the large nodes at the top one at a time, and then the subtrees below them."""
        limits = task.limits
        large_size = self._large_node_size(task, len(sample_indices), bool(n_threads))
        # Best-first growth compares all the leaves, so its subtrees are not independent.
        defers_subtrees = (
            bool(n_threads) and not limits.max_leaf_nodes and len(sample_indices) > large_size
        )
        deferred: list[int] = []

        def search_or_defer(tree: PartialTree, index: int) -> None:
            node = tree.nodes[index]
            if node["end"] - node["start"] > large_size and node["depth"] < limits.max_depth:
                self._search_in_blocks(task, tree, index, n_threads or 1)
            elif defers_subtrees:  # it is a leaf until its subtree is grafted
                node["gain"] = -np.inf
                node["tolerance"] = 0
                deferred.append(index)
            else:
                self._search_in_blocks(task, tree, index, 1)

        def grow_deferred(index: int) -> Subtree:
            with self._borrow_builder() as builder:
                return builder.build(task, sample_indices, top.nodes[index], report).copy()

        with self._borrow_builder() as top_builder:
            top = top_builder.build(
                task,
                sample_indices,
                root,
                report,
                on_large_node=search_or_defer,
                max_node_samples=0 if defers_subtrees else int(large_size),
            )
            # The largest subtrees start first, so that the threads finish together.
            deferred.sort(key=lambda i: top.nodes[i]["end"] - top.nodes[i]["start"], reverse=True)
            grown = graft(top, deferred, parallel_map(grow_deferred, deferred, n_threads or 1))
            return assemble_tree(grown, self.encoded, task.features.chosen, task.targets, limits)

    def _search_in_blocks(
        self, task: _TreeTask, tree: PartialTree, index: int, n_threads: int
    ) -> None:
        """Search and partition one node with each block of features apart, and keep the best."""
        node = tree.nodes[index].copy()
        start = int(node["start"])
        samples = tree.sample_indices[start : node["end"]]
        features = task.features
        n_features = len(features.chosen)
        if task.limits.max_features < n_features or node["depth"] >= task.limits.max_depth:
            blocks = [slice(0, n_features)]
        else:
            blocks = _feature_blocks(n_features)

        def search_block(block: slice) -> tuple[Subtree, Ints]:
            subset = features._replace(chosen=features.chosen[block], signs=features.signs[block])
            partitioned = samples.copy()
            root = node.copy()
            root["start"] = 0
            root["end"] = len(samples)
            root["seed"] = node["seed"] ^ np.uint64(block.start)
            with self._borrow_builder() as builder:
                block_task = task._replace(features=subset)
                searched = builder.build(block_task, partitioned, root, silent, root_only=True)
                searched.nodes["feature"] += block.start
                return searched.copy(), partitioned

        results = parallel_map(search_block, blocks, n_threads)
        best, partitioned = results[_best_candidate([found.nodes[0] for found, _ in results])]
        samples[:] = partitioned
        for field in ("start", "right_start", "end"):
            best.nodes[field] += start
        tree.nodes[index] = best.nodes[0]
        tree.values[index] = best.values[0]
        categories = with_split_offset(best.split_categories, index)
        n_listed = tree.counters[N_CATEGORIES]
        tree.split_categories[n_listed : n_listed + len(categories)] = categories
        tree.counters[N_CATEGORIES] += len(categories)
