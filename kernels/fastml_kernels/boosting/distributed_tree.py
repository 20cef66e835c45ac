"""Growing one leaf-wise tree when each request for a histogram costs a round trip.

The rows lie in parts, each with a `HistogramServer`. The coordinator has no rows. It *replays* the
usual growth from the root, with the histograms that it has. Where one is lacking, it notes the
request and goes on as if those two children were leaves. All the noted requests are then sent
together, and it replays again, until nothing is lacking. So it grows the same tree as one machine
would, in about as many round trips as the tree has levels.

Some requests are speculative, and are not in the final tree. The servers therefore have their own
numbers for nodes, in the order of the requests.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.columns import Columns
from fastml_kernels.boosting.dense_search import score_children
from fastml_kernels.boosting.leafwise_builder import LeafwiseBuilder
from fastml_kernels.boosting.leafwise_steps import (
    N_DRAWN_COLUMNS,
    LeafwiseTree,
    begin_search,
    can_grow,
    end_search,
    split_best_leaf,
)
from fastml_kernels.boosting.nodes import LEFT, NODE_DTYPE, SplitRules
from fastml_kernels.boosting.partition import (
    Shards,
    is_drawn,
    join_children,
    new_shards,
    with_capacity,
)
from fastml_kernels.boosting.requests import (
    FINISH_LEAVES,
    HISTOGRAM_SIDE,
    LEFT_CHILD,
    LISTED,
    N_LISTED,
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
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import kernel

_NO_NODES = np.zeros(0, NODE_DTYPE)


@kernel
def _serve(
    data: BinnedRows,
    tree_input: TreeInput,
    shards: Shards,
    buffers: ThreadBuffers,
    request: Ints,
    nodes: Any,
) -> None:
    """Carry out a request, and build the histogram that it asks for, on a single thread."""
    serve_request(data, tree_input, shards, buffers, request, nodes, 0, 1)
    if request[HISTOGRAM_SIDE] != NO_HISTOGRAM:
        positions = (0, len(tree_input.drawn_columns))
        build_requested_histogram(data, tree_input, shards, buffers, request, 0, (0, 1), positions)


class HistogramServer:
    """One part of the binned rows, which answers the coordinator's requests (see `requests`)."""

    def __init__(self, bins: Bins, X_binned: Ints) -> None:
        self._shards = new_shards(len(X_binned))
        self._data = new_binned_rows(bins, X_binned, self._shards)
        self._buffers = new_buffers(self._data.columns, self._shards, n_threads=1, n_histograms=1)
        self._tree_input: TreeInput
        self._left_children: dict[int, int] = {}  # of the nodes that are partitioned

    def _serve(self, request: Ints, nodes: Any = _NO_NODES) -> None:
        if request[LEFT_CHILD] + 2 > self._shards.ranges.shape[1]:
            self._shards = with_capacity(self._shards, 2 * (request[LEFT_CHILD] + 2))
        _serve(self._data, self._tree_input, self._shards, self._buffers, request, nodes)

    def _make_leaf(self, node: int) -> None:
        """Undo any speculative splits below a node, the deepest first."""
        subtree = [node]
        splits = []
        for parent in subtree:
            if parent in self._left_children:
                left_child = self._left_children.pop(parent)
                splits.append((parent, left_child))
                subtree += [left_child, left_child + 1]
        for parent, left_child in reversed(splits):
            join_children(self._shards, parent, left_child)

    def start_tree(self, tree_input: TreeInput, gradient_pairs: Floats, first_row: int) -> Ints:
        """Start a tree on this part's (n_samples, 2) pairs. Return its root's (1, length) sums."""
        self._tree_input = TreeInput(
            gradients=tree_input.gradients._replace(
                pairs=gradient_pairs.reshape(-1), quantised=self._shards.quantised
            ),
            sample=tree_input.sample._replace(first_row=first_row),
            drawn_columns=tree_input.drawn_columns.copy(),  # one that has travelled is read-only
        )
        self._left_children = {}
        return self.split_nodes([np.array([START_ROOT, 0, LEFT])])

    def split_nodes(self, requests: list[Ints]) -> Ints:
        """Partition the nodes, and return a row for each column histogram that is asked for."""
        column_histogram = self._buffers.column_histograms[0]
        histograms = []
        for request in requests:
            node = int(request[NODE])
            self._make_leaf(node)
            self._serve(request.copy())
            if node != START_ROOT:
                self._left_children[node] = int(request[LEFT_CHILD])
            if request[HISTOGRAM_SIDE] != NO_HISTOGRAM:
                histograms.append(column_histogram.copy())
                column_histogram[:] = 0
        return np.array(histograms)

    def finish_leaves(self, leaves: Ints, n_nodes: int) -> tuple[Ints, Floats]:
        """Return each row's node among these leaves, and the (n_nodes, 2) sums of their pairs."""
        for leaf in leaves.tolist():
            self._make_leaf(leaf)
        nodes = np.zeros(n_nodes, NODE_DTYPE)
        nodes["left_child"] = 1  # anything but 0 marks a node that is not a leaf
        nodes["left_child"][leaves] = 0
        self._serve(np.array([FINISH_LEAVES, n_nodes, NO_HISTOGRAM]), nodes)
        sums = self._shards.leaf_sums[:, : 2 * n_nodes].sum(axis=0)
        return self._shards.leaf_of_row, sums.reshape(-1, 2)

    def is_drawn(self) -> Ints:
        """Return whether the latest tree was fitted to each row."""
        return is_drawn(self._shards)


@kernel
def _search_and_split(
    rules: SplitRules,
    columns: Columns,
    splitter: HistogramSplitter,
    tree: LeafwiseTree,
    histogram: Ints,
) -> bool:
    """Run one cycle of `leafwise_steps`, and clear the (1, length) histogram that was requested.

    Return whether another leaf was split, so that the tree has a new request.
    """
    if begin_search(rules, splitter, tree):
        positions = (0, tree.counters[N_DRAWN_COLUMNS])
        score_children(rules, columns, splitter, tree, histogram, 0, 0, positions)
        end_search(rules, splitter, tree)
    if not can_grow(rules, tree):
        return False
    split_best_leaf(rules, columns, splitter, tree)
    return True


class _Answered(NamedTuple):
    request: Ints  # in the servers' numbers
    histogram: Ints  # unused if the request wants none

    def answers(self, request: Ints) -> bool:
        """Return whether another request for the same node has the same split and histogram."""
        return self.request[HISTOGRAM_SIDE:].tobytes() == request[HISTOGRAM_SIDE:].tobytes()


def _replay(
    builder: LeafwiseBuilder,
    root_histogram: Ints,
    answered: dict[int, _Answered],
    n_server_nodes: int,
) -> tuple[list[int], list[Ints]]:
    """Grow the tree from the answers so far, which are keyed by the servers' number of the node.

    Return the servers' number of each of the tree's nodes, and the requests that are lacking.
    """
    builder.restart()
    server_nodes = [0]
    lacking: list[Ints] = []
    histogram = root_histogram
    while True:
        builder.ensure_room_to_split()
        tree = builder.tree
        rules = builder.rules
        if not _search_and_split(rules, builder.columns, builder.splitter, tree, histogram.copy()):
            return server_nodes, lacking
        node = server_nodes[tree.request[NODE]]
        request = tree.request[: LISTED + tree.request[N_LISTED]].copy()
        if node in answered and answered[node].answers(request):
            request, histogram = answered[node]
        else:
            request[NODE] = node
            request[LEFT_CHILD] = n_server_nodes + 2 * len(lacking)
            lacking.append(request)
            tree.request[HISTOGRAM_SIDE] = NO_HISTOGRAM  # so that the children stay leaves
        left_child = int(request[LEFT_CHILD])
        server_nodes += [left_child, left_child + 1]


def grow_by_requests(
    builder: LeafwiseBuilder, root_histogram: Ints, split_nodes: Callable[[list[Ints]], Ints]
) -> tuple[Ints, int]:
    """Grow the builder's started tree. `split_nodes` sums that method's results over the servers.

    Return the servers' number of each of the tree's nodes, and how many nodes the servers have.
    """
    answered: dict[int, _Answered] = {}
    n_server_nodes = 1
    while True:
        server_nodes, lacking = _replay(builder, root_histogram, answered, n_server_nodes)
        if not lacking:
            return np.array(server_nodes), n_server_nodes
        histograms = iter(split_nodes(lacking))
        for request in lacking:
            wants_histogram = request[HISTOGRAM_SIDE] != NO_HISTOGRAM
            histogram = next(histograms)[None] if wants_histogram else root_histogram
            answered[int(request[NODE])] = _Answered(request, histogram)
        n_server_nodes += 2 * len(lacking)
