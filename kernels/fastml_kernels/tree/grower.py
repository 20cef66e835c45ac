"""The driver that grows CART trees: one tree on each thread, or one tree on all the threads.

`grower_tasks.py` divides a tree's work, and `grower_loop.py` is the kernel that does it.
"""

import math
import queue
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.capacity import memory_limit
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.tree.criteria import ABSOLUTE_ERROR, ENTROPY, SQUARES, Targets
from fastml_kernels.tree.features import MAX_SAMPLES, Encoded, TreeFeatures
from fastml_kernels.tree.grower_assembly import assemble_nodes, assemble_tree
from fastml_kernels.tree.grower_tasks import GrowthProblem, TreeBuilder
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.ranks_binary import find_binary_features
from fastml_kernels.tree.ranks_dense import encode_dense
from fastml_kernels.tree.ranks_sparse import SparseRanks, encode_sparse
from fastml_kernels.tree.sampling import weighted_samples
from fastml_kernels.tree.splitter_median import rank_targets
from fastml_kernels.tree.splitter_random import encode_values
from fastml_kernels.tree.structure import Nodes, Tree

# Work is counted in values: samples × searched features. So that Ctrl-C is answered, a node with
# more work than this is searched in blocks of features.
MAX_NODE_WORK = 2**25
# In a single tree, a node is split by tasks of its own if it has more work than this, and more than
# this fraction of one thread's share of the samples. A smaller node's subtree goes to one thread.
# A lower fraction evens out the threads' work, but adds levels at which most of them wait.
MIN_PARALLEL_NODE_WORK = 2**16
MAX_SUBTREE_SHARE = 1.0
# Best-first growth pays for a hand-off at each node, not each level, so its nodes must be larger.
BEST_FIRST_WORK_FACTOR, MIN_BEST_FIRST_FRACTION = 4, 1 / 16
# Above this fraction, a level has too few nodes for all the threads, so they share each node.
MIN_BLOCKED_NODE_FRACTION = 1 / 12
# The size of a thread's buffers, at most. It touches only what its largest node needs.
THREAD_BYTES_PER_SAMPLE = 128
THREAD_BYTES_PER_TARGET = 40
THREAD_BYTES_PER_NONZERO = 16
# Numbers within 2 to the ± this power can be squared and summed with no rescaling.
MAX_SAFE_EXPONENT = 40
# With a smaller fraction of non-zeros, reading only those is quicker than reading all the bits.
MIN_DENSITY = 1 / 16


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
    """Prepare a dense or CSR matrix for the grower. See `encode_dense` for the arguments.

    Sparse rows get dense ranks if their binary features, as bits, make those the shorter.
    """
    check_size(X)
    is_sparse = sparse.issparse(X)
    if is_sparse and (limits.random_thresholds or X.nnz < MIN_DENSITY * math.prod(X.shape)):
        return encode_sparse(X)
    if limits.random_thresholds:
        return encode_values(X, n_categories)
    binary = find_binary_features(X, n_categories, n_jobs)
    row_length = binary.n_words + np.count_nonzero(~binary.is_binary)
    if is_sparse and (not binary.n_words or row_length * X.shape[0] > X.nnz):
        return encode_sparse(X)
    return encode_dense(X, n_categories, binary, n_jobs, n_extra)


def safe_scale(values: Floats) -> float:
    """Return a power of two to divide the values by, so that their squares stay in range."""
    return _scale_for(max(values.max(), -values.min()))


def _scale_for(magnitude: float) -> float:
    _, exponent = math.frexp(magnitude)
    return 2.0 ** min(exponent, 1023) if abs(exponent) > MAX_SAFE_EXPONENT else 1.0


class GrownTree(NamedTuple):
    """A tree, and the indices of its training samples, leaf by leaf in the tree's order."""

    tree: Tree
    sample_indices: Ints
    nodes: Nodes | None = None  # if they were asked for


class Grower:
    """Grows CART trees on one encoded matrix. Any number of threads may call it at once.

    Here `limits.min_weight_leaf` and `limits.min_gain` are fractions of a tree's total weight, and
    the gain is in the units of the published impurity: in bits, and averaged over the outputs.
    """

    def __init__(self, encoded: Encoded, targets: Targets, limits: Limits) -> None:
        self.encoded = encoded
        self.limits = limits
        self._is_sparse = isinstance(encoded.source, SparseRanks)
        self._density = encoded.X.nnz / math.prod(encoded.X.shape) if self._is_sparse else 1
        self._idle_builders = queue.SimpleQueue[TreeBuilder]()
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
        limits: Limits | None = None,
        with_nodes: bool = False,
    ) -> GrownTree:
        """Grow a tree on the samples of positive weight, and `report` those that reach leaves.

        With no `n_threads`, the tree is one of many and stays on the calling thread.

        To grow a part of a larger tree, pass the part's `sample_indices`, the `total_weight` of the
        larger tree, and the `depth` of the part's root, from which `max_depth` then counts.

        `limits` may differ from the grower's own in where they stop a branch. `with_nodes` adds the
        statistics with which `collapse` gives just the tree that would have stopped sooner.
        """
        if len(sample_weight) != self.encoded.X.shape[0]:
            raise ValueError("A tree needs one weight for each row.")
        if sample_indices is None:
            sample_indices = weighted_samples(sample_weight)
        else:
            sample_indices = sample_indices.astype(np.uint32)
        total_weight = float(sample_weight.sum() if total_weight is None else total_weight)
        weight_scale = _scale_for(total_weight)
        if weight_scale != 1:
            sample_weight = sample_weight / weight_scale
            total_weight /= weight_scale
        limits = limits or self.limits
        if depth or limits.min_weight_leaf or limits.min_gain:
            limits = limits._replace(
                max_depth=limits.max_depth + depth,
                min_weight_leaf=float(limits.min_weight_leaf * total_weight),
                min_gain=limits.min_gain * total_weight / max(self._impurity_scale, 1e-300),
            )
        features = features or self.encoded.features
        large_size, blocked_size = self._node_sizes(features, len(sample_indices), n_threads)
        problem = GrowthProblem(
            features=features,
            targets=self.targets,
            sample_weight=frozen(sample_weight, float),
            limits=limits,
            large_size=large_size,
            blocked_size=blocked_size,
        )
        builder = self._builder(n_threads if n_threads and len(sample_indices) > large_size else 1)
        grown = builder.build(problem, sample_indices, seed, depth, report)
        tree, split_records = assemble_tree(grown, self.encoded.X, features, self.targets, limits)
        nodes = None
        if with_nodes:
            nodes = assemble_nodes(grown, tree, split_records, self.targets, limits)
            nodes.weights[:] *= weight_scale
            nodes.values[:] *= self._target_scale
        self._idle_builders.put(builder)

        if self._impurity_scale != 1:
            tree.impurities[:] *= self._impurity_scale
        if weight_scale != 1:
            tree.weights[:] *= weight_scale
        if self._target_scale != 1:
            tree.values[:] *= self._target_scale
            tree.inner_values[:] *= self._target_scale
        return GrownTree(tree, sample_indices, nodes)

    def _node_sizes(
        self, features: TreeFeatures, n_samples: int, n_threads: int | None
    ) -> tuple[int, int]:
        """Return the `large_size` and the `blocked_size` of a `GrowthProblem`.

        Blocks may change how near ties are broken, so the threads never decide which nodes get any.
        """
        max_features = min(len(features.chosen), self.limits.max_features)
        work_per_sample = max(1, max_features * self._density)
        max_size = int(MAX_NODE_WORK / work_per_sample)
        if not n_threads:
            return max_size, max_size
        worth_threads = MIN_PARALLEL_NODE_WORK / work_per_sample
        fraction = min(MIN_BLOCKED_NODE_FRACTION, MAX_SUBTREE_SHARE / n_threads)
        if self.limits.max_leaf_nodes:
            worth_threads *= BEST_FIRST_WORK_FACTOR
            fraction = MIN_BEST_FIRST_FRACTION
        large_size = int(max(worth_threads, n_samples * fraction))
        return min(max_size, large_size), min(max_size, int(n_samples * MIN_BLOCKED_NODE_FRACTION))

    def _builder(self, n_threads: int) -> TreeBuilder:
        """Return an idle builder or a new one, for as many of these threads as memory allows."""
        if n_threads > 1:
            X = self.encoded.X
            n_bytes = THREAD_BYTES_PER_SAMPLE * X.shape[0]
            n_bytes += THREAD_BYTES_PER_TARGET * self.targets.y.size
            if self._is_sparse:
                n_bytes += THREAD_BYTES_PER_NONZERO * X.nnz
            n_threads = max(1, min(n_threads, int(memory_limit() / n_bytes)))
        with suppress(queue.Empty):
            builder = self._idle_builders.get_nowait()
            if builder.n_threads == n_threads:
                return builder
        return TreeBuilder(self.encoded, self.targets, self._target_ranks, n_threads)
