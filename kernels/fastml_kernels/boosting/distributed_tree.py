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

from fastml_kernels.boosting.histograms import HistogramInput, new_input, with_gradients
from fastml_kernels.boosting.leafwise_builder import LeafwiseBuilder
from fastml_kernels.boosting.leafwise_steps import (
    LeafwiseTree,
    begin_search,
    can_grow,
    end_search,
    score_children,
    split_best_leaf,
)
from fastml_kernels.boosting.nodes import NODE_DTYPE, SplitRules, non_literal
from fastml_kernels.boosting.partition import (
    FINISH_LEAVES,
    HISTOGRAM_SIDE,
    LEFT_CHILD,
    NO_HISTOGRAM,
    NODE,
    ROOT_REQUEST,
    SPLIT_BYTE,
    Shards,
    ThreadBuffers,
    new_buffers,
    new_shards,
    serve_request,
    total_leaf_sums,
    with_capacity,
)
from fastml_kernels.boosting.quantisation import FixedPoint
from fastml_kernels.boosting.splitter import HistogramSplitter
from fastml_kernels.data.binning import Bins, Bundles
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import kernel

_NO_NODES = np.zeros(0, NODE_DTYPE)
_NO_SPLIT = np.zeros(1, np.uint8)


class SplitRequest(NamedTuple):
    """A request (see `partition`) in the servers' numbers, and the values that go right."""

    fields: Ints
    goes_right: Ints

    @property
    def wants_histogram(self) -> bool:
        """Whether the servers answer it with a histogram."""
        return bool(self.fields[HISTOGRAM_SIDE] != NO_HISTOGRAM)

    def asks_same(self, other: "SplitRequest") -> bool:
        """Return whether another request for the same node has the same split and histogram."""
        return (
            self.fields[SPLIT_BYTE] == other.fields[SPLIT_BYTE]
            and self.fields[HISTOGRAM_SIDE] == other.fields[HISTOGRAM_SIDE]
            and self.goes_right.tobytes() == other.goes_right.tobytes()
        )


@kernel
def _serve(
    data: HistogramInput,
    shards: Shards,
    buffers: ThreadBuffers,
    request: Ints,
    goes_right: Ints,
    nodes: Any,
) -> None:
    """Partition a node and build a child's histogram: `serve_request` on a single thread."""
    serve_request(data, shards, buffers, request, goes_right, nodes, non_literal(0), non_literal(1))


class HistogramServer:
    """One part of the binned rows, which answers the coordinator's requests."""

    def __init__(self, bins: Bins, X_binned: Ints) -> None:
        self._data = new_input(bins, X_binned, count_bits=0)
        self._shards = new_shards(X_binned)
        self._buffers = new_buffers(self._shards, self._data.feature_starts[-1], n_threads=1)

    def _serve(self, request: Ints, goes_right: Ints, nodes: Any = _NO_NODES) -> None:
        n_nodes = request[LEFT_CHILD] + 2
        if n_nodes > self._shards.ranges.shape[1]:
            self._shards = with_capacity(self._shards, 2 * n_nodes)
        _serve(self._data, self._shards, self._buffers, request, goes_right, nodes)

    def start_tree(self, gradient_pairs: Floats, fixed_point: FixedPoint, count_bits: int) -> Ints:
        """Take a tree's gradients, and return the root's histogram as (1, histogram_length)."""
        data = self._data._replace(count_bits=count_bits)
        self._data = with_gradients(data, gradient_pairs, fixed_point)
        return self.split_nodes([SplitRequest(np.array(ROOT_REQUEST), _NO_SPLIT)])

    def split_nodes(self, requests: list[SplitRequest]) -> Ints:
        """Partition the nodes, and return a row for each histogram that is asked for."""
        histograms = []
        for request in requests:
            self._serve(request.fields, request.goes_right)
            if request.wants_histogram:
                histograms.append(self._buffers.partial_histograms[0].copy())
        return np.array(histograms)

    def finish_leaves(self, leaves: Ints, n_nodes: int) -> tuple[Ints, Floats]:
        """Return each row's node among these leaves, and the (n_nodes, 2) sums of their pairs."""
        nodes = np.zeros(n_nodes, NODE_DTYPE)
        nodes["left_child"] = 1  # anything but 0 marks a node that is not a leaf
        nodes["left_child"][leaves] = 0
        self._serve(np.array([FINISH_LEAVES, n_nodes, 0, NO_HISTOGRAM]), _NO_SPLIT, nodes)
        return self._shards.leaf_of_row, total_leaf_sums(self._shards, n_nodes)


@kernel
def _search_and_split(
    rules: SplitRules,
    splitter: HistogramSplitter,
    bundles: Bundles,
    tree: LeafwiseTree,
    histogram: Ints,
    seed: int,
) -> bool:
    """Run one cycle of `leafwise_steps`, given the (1, length) histogram that was requested.

    Return whether another leaf was split, so that the tree has a new request.
    """
    if begin_search(rules, splitter, tree, histogram, seed):
        score_children(rules, splitter, tree, histogram, non_literal(0), non_literal(1))
        end_search(rules, splitter, tree)
    if not can_grow(rules, tree):
        return False
    split_best_leaf(rules, splitter, bundles, tree)
    return True


class _Answered(NamedTuple):
    request: SplitRequest
    histogram: Ints  # unused if the request wants none


def _replay(
    builder: LeafwiseBuilder,
    bundles: Bundles,
    rules: SplitRules,
    seed: int,
    root_histogram: Ints,
    answered: dict[int, _Answered],
    n_server_nodes: int,
) -> tuple[list[int], list[SplitRequest]]:
    """Grow the tree from the answers so far, which are keyed by the servers' number of the node.

    Return the servers' number of each of the tree's nodes, and the requests that are lacking.
    """
    builder.reset()
    server_nodes = [0]
    lacking: list[SplitRequest] = []
    histogram = root_histogram
    while True:
        builder.ensure_capacity()
        tree = builder.tree
        if not _search_and_split(rules, builder.splitter, bundles, tree, histogram, seed):
            return server_nodes, lacking
        node = server_nodes[tree.request[NODE]]
        request = SplitRequest(tree.request.copy(), tree.goes_right.copy())
        if node in answered and answered[node].request.asks_same(request):
            request, histogram = answered[node]
        else:
            request.fields[NODE] = node
            request.fields[LEFT_CHILD] = n_server_nodes + 2 * len(lacking)
            lacking.append(request)
            tree.request[HISTOGRAM_SIDE] = NO_HISTOGRAM  # so that the children stay leaves
        left_child = int(request.fields[LEFT_CHILD])
        server_nodes += [left_child, left_child + 1]


def grow_by_requests(
    builder: LeafwiseBuilder,
    bundles: Bundles,
    rules: SplitRules,
    seed: int,
    root_histogram: Ints,
    split_nodes: Callable[[list[SplitRequest]], Ints],
) -> tuple[Ints, int]:
    """Grow the builder's tree. `split_nodes` sums that method's results over all the servers.

    Return the servers' number of each of the tree's nodes, and how many nodes the servers have.
    """
    answered: dict[int, _Answered] = {}
    n_server_nodes = 1
    while True:
        server_nodes, lacking = _replay(
            builder, bundles, rules, seed, root_histogram, answered, n_server_nodes
        )
        if not lacking:
            return np.array(server_nodes), n_server_nodes
        histograms = iter(split_nodes(lacking))
        for request in lacking:
            histogram = next(histograms)[None] if request.wants_histogram else root_histogram
            answered[int(request.fields[NODE])] = _Answered(request, histogram)
        n_server_nodes += 2 * len(lacking)
