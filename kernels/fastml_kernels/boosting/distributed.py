"""Growing a leaf-wise tree when each request for histograms costs a round trip.

The leader plays the usual growth through, with the histograms that it has. Where one is lacking, it
notes the request and plays on without those two children. All the requests then go out together,
and it plays again, until nothing is lacking. So a tree takes about as many rounds as it has levels.
The parts number their nodes in the order of the requests.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.boosting.grower import HistogramGrower
from fastml_kernels.boosting.grower_steps import (
    N_NODES,
    N_OPEN,
    begin_search,
    end_search,
    rate,
    split_best,
)
from fastml_kernels.boosting.histograms import Source
from fastml_kernels.boosting.losses import HessianScales
from fastml_kernels.boosting.partition import (
    LEAVES,
    LEFT,
    NODE,
    ROOT,
    SIDE,
    TESTED,
    Desks,
    Shards,
    new_desks,
    new_shards,
    visit,
    with_room,
)
from fastml_kernels.boosting.splitter import LEAF, Layout, Rules
from fastml_kernels.data.binning import WORD, Bins, bundles_of
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel


class Request(NamedTuple):
    """As `visit` takes it."""

    request: Ints
    is_right: Ints
    nodes: Any = np.zeros(0, LEAF)


ROOT_REQUEST = Request(np.array([ROOT, 0, 0, 0]), np.zeros(1, np.uint8))


@kernel
def _serve(source: Source, shards: Shards, desks: Desks, request: Request) -> None:
    visit(source, shards, desks, request, 0, 1)


class Follower:
    """One part of the binned rows."""

    def __init__(self, bins: Bins, data: Ints) -> None:
        starts = np.append(0, 2 * (bins.n_bins + 1).cumsum())
        self._source = Source(data.view(np.uint32), bundles_of(bins), starts, 0, np.empty(0))
        self._shards = new_shards(data)
        self._desks = new_desks(self._shards, starts[-1], 1)

    def begin(self, pairs: Floats, scales: tuple[Any, ...]) -> None:
        """Take a tree's derivatives, and the last four fields of the leader's source."""
        self._source = Source(*self._source[:3], scales[0], pairs.reshape(-1), *scales[1:])

    def serve(self, requests: list[Request]) -> Ints:
        """Divide the nodes, and return the histograms that are asked for."""
        if (n_nodes := requests[-1].request[LEFT] + 2) > self._shards.ranges.shape[1]:
            self._shards = with_room(self._shards, 2 * n_nodes)
        found = []
        for request in requests:
            _serve(self._source, self._shards, self._desks, request)
            found += [self._desks.tallies[0].copy()] * int(request.request[SIDE] >= 0)
        return np.array(found)

    def leaves(self, is_leaf: Ints) -> tuple[Ints, Floats]:
        """Return each row's leaf, and each node's sums of gradients and Hessians."""
        nodes = np.zeros(len(is_leaf), LEAF)
        nodes["left"] = ~is_leaf
        self.serve([Request(np.array([LEAVES, len(nodes), 0, -1]), np.zeros(1, np.uint8), nodes)])
        return self._shards.leaves, self._shards.sums[:, : 2 * len(nodes)].sum(axis=0).reshape(
            -1, 2
        )


@kernel
def _play(
    rules: Rules, layout: Layout, source: Source, tree: Any, tallies: Ints, seed: int
) -> bool:
    """Take in the answer to the tree's request, and make the next if there is one."""
    if begin_search(rules, layout, tree, tallies, seed):
        rate(rules, layout, tree, tallies, len(tallies) - 1, 1)
        end_search(rules, layout, tree)
    if tree.counters[N_OPEN] and tree.counters[N_NODES] < 2 * rules.max_leaves - 1:
        split_best(rules, layout, source, tree)
        return True
    return False


class Leader(HistogramGrower):
    """A grower with no rows of its own."""

    def __init__(self, bins: Bins, rules: Rules, scales: HessianScales, n_rows: int) -> None:
        super().__init__(
            bins, frozen(np.empty((0, WORD), np.uint8)), rules, scales, 1, n_rows=n_rows
        )

    def _replay(
        self, rules: Rules, source: Source, seed: int, known: dict[int, Any], n_made: int
    ) -> tuple[list[int], dict[int, Any]]:
        """Return the parts' number of each node, and the requests that are lacking."""
        self._restart()
        numbers, answer = [0], known[ROOT]
        lacking: dict[int, Any] = {}
        while True:
            self._make_room()
            tree = self._tree
            if not _play(rules, self._layout, source, tree, answer, seed):
                return numbers, lacking
            node = numbers[tree.request[NODE]]
            test = (*tree.request[[TESTED, SIDE]], tree.is_right.tobytes())
            if node in known and known[node][0] == test:
                _, left, answer = known[node]
            else:
                left, request = n_made + 2 * len(lacking), tree.request.copy()
                request[[NODE, LEFT]], tree.request[SIDE] = (node, left), -1
                lacking[node] = test, left, Request(request, tree.is_right.copy())
            numbers += [left, left + 1]

    def lead(
        self,
        rules: Rules,
        source: Source,
        seed: int,
        root: Ints,
        ask: Callable[[list[Request]], Ints],
    ) -> tuple[Any, Ints, int]:
        """Return the nodes, the parts' number of each, and how many nodes the parts have."""
        known: dict[int, Any] = {ROOT: root}
        n_made = 1
        while True:
            numbers, lacking = self._replay(rules, source, seed, known, n_made)
            if not lacking:
                return self._tree.nodes[: len(numbers)], np.array(numbers), n_made
            answers = iter(ask([request for _, _, request in lacking.values()]))
            for node, (test, left, request) in lacking.items():
                known[node] = (
                    test,
                    left,
                    next(answers)[None] if request.request[SIDE] >= 0 else root,
                )
            n_made += 2 * len(lacking)
