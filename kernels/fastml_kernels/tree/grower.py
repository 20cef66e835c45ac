"""The driver that grows binary trees, one to a thread or one on all of them.

A lone tree shares out each large node's columns, and then whole subtrees. Both are cut by the
data's shape alone, so the tree is the same on any number of threads.
"""

import math
import queue
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans
from fastml_kernels.tree import grower_loop
from fastml_kernels.tree.assembly import Part, copied, grafted, stored
from fastml_kernels.tree.bins import MOST_BINS, bin_room
from fastml_kernels.tree.criteria import ENTROPY, MEDIANS, NARROW, SQUARES, Targets, new_sums
from fastml_kernels.tree.grower_loop import (
    N_EXAMINED,
    N_MEMBERS,
    N_NODES,
    N_ROWS_DONE,
    Sapling,
    advance,
)
from fastml_kernels.tree.grower_records import EQUAL_BALANCE, N_LINES, NODE, Limits, Room
from fastml_kernels.tree.keys import Mixed, Numbers, new_categories
from fastml_kernels.tree.medians import new_medians, target_ranks
from fastml_kernels.tree.ranks import MOST_ROWS, Columns, Encoded, encode_dense
from fastml_kernels.tree.sorting import DIGIT_BITS, LANES, networks
from fastml_kernels.tree.sparse_ranks import encode_sparse
from fastml_kernels.tree.splitter import Additive, Job
from fastml_kernels.tree.structure import Tree

# Values searched in one call of the kernel, and the most in one node that is not shared out.
WORK_PER_CALL, LARGEST_NODE = 2**22, 2**25
# A lone tree shares out the nodes above this many values, or this share of its rows if it is more.
SHARED_NODE, SHARED_SHARE = 2**18, 1 / 12
# Each block of columns sums and divides the node's rows again, so blocks are not narrower.
BLOCK_COLUMNS, MOST_BLOCKS = 16, 32
FIRST_CAPACITY = 2**10


def check_size(X: Any) -> None:
    """Refuse more rows or stored values than trees take. Only the container's shape is read."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) and isinstance(shape[0], int) and shape[0] > MOST_ROWS:
        raise ValueError(
            f"Trees and ensembles take at most {MOST_ROWS:,} rows. X has {shape[0]:,}."
        )
    if sparse.issparse(X) and X.nnz > MOST_ROWS:
        raise ValueError(f"Trees take at most {MOST_ROWS:,} stored values. X has {X.nnz:,}.")


def encode(
    X: Matrix,
    n_categories: Mapping[int, int],
    limits: Limits,
    n_jobs: int | None = None,
    n_spare: int = 0,
) -> Encoded:
    """Return the ranks of dense or CSR rows."""
    check_size(X)
    return (
        encode_sparse(X)
        if sparse.issparse(X)
        else encode_dense(X, n_categories, limits, n_jobs, n_spare)
    )


class Grown(NamedTuple):
    """A tree, and the training rows of its leaves in turn: `tree.sizes` says how many."""

    tree: Tree
    rows: Ints


class _Task(NamedTuple):
    columns: Columns
    weights: Floats
    limits: Limits
    targets: Targets


def unit_of(values: Floats) -> float:
    """Return a power of two near the largest value, or 1 if the squares are safe as they are."""
    exponent = math.frexp(max(values.max(), -values.min()))[1]
    return 2.0 ** min(exponent, 1023) if abs(exponent) > 40 else 1.0


def enlarged(array: Any, length: int) -> Any:
    """Return a longer array that begins with this one."""
    require_memory(length * array[:1].nbytes, "The tree")
    larger = np.empty((length, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class _Bench:
    """One thread's scratch space."""

    def __init__(self, encoded: Encoded, targets: Targets, y_ranks: Ints | None) -> None:
        (n_rows, n_columns), width = encoded.X.shape, NARROW + targets.n_values
        self.ranks, self.sums = encoded.ranks.private(), new_sums(targets, n_rows)
        self.room = Room(
            aligned_empty((n_rows, LANES), np.int32),
            aligned_empty((N_LINES, LANES), np.int32),
            np.arange(n_columns),
            np.empty(n_rows, np.int32),
            np.empty(n_rows, np.int32),
            np.empty(n_rows, int),
            np.empty(n_rows + 2**DIGIT_BITS, int),
            aligned_empty((bin_room(width),), float),
            np.zeros(LANES * MOST_BINS),
            np.zeros(LANES * MOST_BINS, int),
            networks(),
        )
        self.finder = Additive() if y_ranks is None else new_medians(y_ranks)
        has_categories = encoded.columns.n_categories.any()
        # Absolute error is compiled once for dense rows, whatever their columns.
        is_mixed = has_categories or not (y_ranks is None or sparse.issparse(encoded.X))
        self.keying = (Mixed if is_mixed else Numbers)(
            new_categories(encoded.columns, n_rows, width)
        )
        self.nodes, self.values = np.empty(1, NODE), np.empty((1, targets.n_values))
        self.waiting, self.members = np.empty(1, np.int32), np.empty(0, int)

    def grow(
        self,
        task: _Task,
        rows: Ints,
        root: Any,
        report: Advance,
        examine: Callable[[Sapling, int], None] | None = None,
        most_rows: int = MOST_ROWS,
        most_work: int = WORK_PER_CALL,
    ) -> Part:
        """Grow from the root. `examine` serves the nodes over `most_rows`. No work is one node."""
        columns, weights, limits, targets = task
        job = Job(columns, targets, weights, limits, self.sums, self.room, self.finder, self.keying)
        counters, given, self.nodes[0] = np.array([1, 0, 0, 0, 0]), -1, root
        while True:
            check_interrupt()
            tree = Sapling(rows, self.nodes, self.values, self.waiting, self.members, counters)
            outcome = advance(self.ranks, job, tree, given, most_rows, most_work)
            report(int(counters[N_ROWS_DONE]))
            counters[N_ROWS_DONE] = 0
            if outcome == grower_loop.FULL:
                self._enlarge(counters)
            elif outcome == grower_loop.TOO_LARGE and examine:
                examine(tree, given := int(counters[N_EXAMINED]))
            elif outcome == grower_loop.FINISHED or not most_work:
                n = counters[N_NODES]
                return Part(self.nodes[:n], self.values[:n], self.members[: counters[N_MEMBERS]])

    def _enlarge(self, counters: Ints) -> None:
        if (needed := counters[N_MEMBERS] + len(self.keying.categories.present)) > len(
            self.members
        ):
            self.members = enlarged(self.members, 2 * needed)
        else:
            length = max(FIRST_CAPACITY, 2 * len(self.nodes))
            self.nodes, self.values, self.waiting = (
                enlarged(array, length) for array in (self.nodes, self.values, self.waiting)
            )


class Grower:
    """Grows trees on one encoded matrix, from any number of threads.

    `limits.min_weight_leaf` and `limits.min_gain` are per unit of a tree's whole weight, and the
    gain is of the published impurity: in bits, and averaged over the outputs.
    """

    def __init__(self, encoded: Encoded, targets: Targets, limits: Limits) -> None:
        self.encoded, self.limits, self._benches = encoded, limits, queue.SimpleQueue[_Bench]()
        self._y_ranks = target_ranks(targets.y) if targets.kind == MEDIANS else None
        self.aim(targets)

    def aim(self, targets: Targets) -> None:
        """Take other targets of the same shape and kind, unless that is MEDIANS."""
        self._unit = unit = 1.0 if len(targets.ends) else unit_of(targets.y)
        y = frozen(targets.y if unit == 1 else targets.y / unit, float)
        self.targets = Targets(y, frozen(targets.ends, int), targets.kind)
        scale = {SQUARES: unit * unit, ENTROPY: 1 / math.log(2)}.get(targets.kind, unit)
        self._impurity_unit = scale / y.shape[1]

    @contextmanager
    def _bench(self) -> Iterator[_Bench]:
        try:
            bench = self._benches.get_nowait()
        except queue.Empty:
            bench = _Bench(self.encoded, self.targets, self._y_ranks)
        yield bench
        self._benches.put(bench)

    def _examine(self, task: _Task, tree: Sapling, index: int, n_threads: int) -> None:
        """Search and divide a node with each block of columns apart, and keep the best."""
        node, (chosen, signs) = tree.nodes[index].copy(), task.columns[:2]
        rows, start = tree.rows[node["start"] : node["end"]], int(node["start"])
        size = max(
            min(BLOCK_COLUMNS, LANES * -(-len(chosen) // (2 * LANES))), len(chosen) // MOST_BLOCKS
        )
        is_whole = task.limits.max_columns < len(chosen) or node["depth"] >= task.limits.max_depth

        def try_block(cut: slice) -> tuple[Part, Ints]:
            columns = task.columns._replace(chosen=chosen[cut], signs=signs[cut])
            own, root = rows.copy(), node.copy()
            root["start"] = 0
            root["end"] = len(own)
            root["seed"] = node["seed"] ^ np.uint64(cut.start)
            with self._bench() as bench:
                part = bench.grow(task._replace(columns=columns), own, root, silent, most_work=0)
                part.nodes["column"] += cut.start
                return copied(part), own

        tried = parallel_map(
            try_block, spans(len(chosen), len(chosen) if is_whole else size), n_threads
        )
        gains = np.array([part.nodes["gain"][0] for part, _ in tried])
        is_tied = gains >= gains.max() - tried[0][0].nodes["tolerance"].max()
        balances = np.where(is_tied, [part.nodes["balance"][0] for part, _ in tried], -1)
        best, rows[:] = tried[np.argmax(balances * EQUAL_BALANCE >= balances.max())]
        for name in ("start", "middle", "end"):
            best.nodes[name] += start
        tree.nodes[index], tree.values[index] = best.nodes[0], best.values[0]
        tree.members[tree.counters[N_MEMBERS] :][: len(best.members)] = best.members + (index << 32)
        tree.counters[N_MEMBERS] += len(best.members)

    def grow(
        self,
        weights: Floats,
        seed: int,
        columns: Columns | None = None,
        n_threads: int | None = None,
        report: Advance = silent,
        within: tuple[Ints, float] | None = None,
        depth: int = 0,
    ) -> Grown:
        """Grow a tree on the rows that have any weight, and report the rows that reach leaves.

        With no `n_threads`, the tree is one of many and keeps to its own thread. `within` makes
        it part of another tree: it gives its rows, and the weight of the whole. Its root is then
        at this `depth`, from which `max_depth` counts.
        """
        if len(weights) != self.encoded.X.shape[0]:
            raise ValueError("A tree needs one weight for each row.")
        rows, total = within or (np.flatnonzero(weights > 0), weights.sum())
        unit = unit_of(np.array(total))
        columns = columns or self.encoded.columns
        limits = self.limits
        weights = frozen(weights if unit == 1 else weights / unit, float)
        rows, total = rows.astype(np.uint32), total / unit
        limits = limits._replace(
            max_depth=limits.max_depth + depth,
            min_weight_leaf=float(limits.min_weight_leaf * total),
            min_gain=limits.min_gain * float(total) / max(self._impurity_unit, 1e-300),
        )
        task, root = _Task(columns, weights, limits, self.targets), np.zeros(1, NODE)
        root["seed"], root["end"], root["lower"], root["upper"] = seed, len(rows), -np.inf, np.inf
        root["depth"] = depth
        X = self.encoded.X
        per_row = max(1, min(len(columns.chosen), limits.max_columns) * X.size / math.prod(X.shape))
        large = LARGEST_NODE / per_row
        if n_threads:
            large = min(large, max(SHARED_NODE / per_row, len(rows) * SHARED_SHARE))
        has_subtrees = bool(n_threads) and not limits.max_leaves and len(rows) > large
        stumps: list[int] = []

        def examine(tree: Sapling, index: int) -> None:
            node = tree.nodes[index]
            if node["end"] - node["start"] > large and node["depth"] < limits.max_depth:
                self._examine(task, tree, index, n_threads or 1)
            elif has_subtrees:
                node["gain"], node["tolerance"] = -np.inf, 0
                stumps.append(index)
            else:
                self._examine(task, tree, index, 1)

        def finish(stump: int) -> Part:
            with self._bench() as other:
                return copied(other.grow(task, rows, top.nodes[stump], report))

        with self._bench() as bench:
            top = bench.grow(
                task, rows, root[0], report, examine, 0 if has_subtrees else int(large)
            )
            stumps.sort(key=lambda stump: top.nodes[stump]["start"] - top.nodes[stump]["end"])
            whole = grafted(top, stumps, parallel_map(finish, stumps, n_threads or 1))
            tree = stored(whole, self.encoded, columns.chosen, self.targets, limits)
        tree.impurities[:] *= self._impurity_unit
        tree.weights[:] *= unit
        for values in (tree.values, tree.inner_values):
            values *= self._unit
        return Grown(tree, rows)
