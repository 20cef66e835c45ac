"""The search for a network's edges. A graph is a mask, where `graph[child, parent]` is an edge."""

from collections import deque
from typing import NamedTuple

import numpy as np

from fastml_kernels.graphical.branching import best_branching
from fastml_kernels.graphical.family_scores import Family, Scores
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, thread_count

# Gains that differ by a smaller share of the rows' weight are equal but for rounding.
ROUNDING = 1e-9


class Search(NamedTuple):
    """The edges that must stay and those that may not come, and how hard to look."""

    required: Ints
    forbidden: Ints
    is_tree: bool
    tabu: int
    n_restarts: int
    seed: int


def parents_of(graph: Ints) -> list[list[int]]:
    """Return each variable's parents."""
    return [line.nonzero()[0].tolist() for line in graph]


@kernel
def _far_ancestors(graph: Ints, n_waiting: Ints, order: Ints, above: Ints) -> None:
    """Mark in `above[v]` the starts of the paths of two edges or more to v, parents first."""
    n = 0
    for v in range(len(graph)):
        order[n], n = v, n + (n_waiting[v] == 0)
    for i in range(len(graph)):
        parent = order[i]
        for child in range(len(graph)):
            if graph[child, parent]:
                for v in range(len(graph)):
                    above[child, v] |= above[parent, v] | graph[parent, v]
                n_waiting[child] -= 1
                order[n], n = child, n + (n_waiting[child] == 0)


def far_ancestors(graph: Ints) -> Ints:
    """Return the mask of (v, u) where a path of two edges or more leads from u to v."""
    above, order = np.zeros_like(graph), np.empty(len(graph) + 1, int)
    _far_ancestors(frozen(graph), graph.sum(axis=1), order, above)
    return above


class _Walk:
    """A graph, with the gain of adding or removing each edge."""

    def __init__(self, scores: Scores, search: Search, start: Ints, n_jobs: int | None) -> None:
        self.graph, self._scores, self._n_jobs = start.copy(), scores, n_jobs
        is_constant = scores.counter.sizes == 1  # its edges gain nothing, and would use up a tabu
        self._is_fixed = search.required | search.forbidden | is_constant | is_constant[:, None]
        self._parents = parents_of(start)
        self.gains, self._own = np.empty(start.shape), np.empty(len(start))
        self.unit = ROUNDING * scores.counter.weights.sum()
        self._rescore(list(range(len(start))))

    @property
    def score(self) -> float:
        return float(self._own.sum())

    def _rescore(self, children: list[int]) -> None:
        def family(child: int) -> Family:
            return self._scores.family(child, tuple(self._parents[child]))

        work = 4 * len(children) * len(self.graph) * len(self._scores.counter.weights)
        families = parallel_map(family, children, thread_count(self._n_jobs, work))
        for child, (score, gains) in zip(children, families, strict=True):
            self._own[child] = score
            self.gains[child] = np.where(self._is_fixed[child], -np.inf, gains)

    def moves(self) -> Floats:
        """Return the gains of toggling each edge, and of reversing it. −∞ where a cycle forms."""
        above = far_ancestors(self.graph)
        toggled = np.where((above | self.graph).T, -np.inf, self.gains)
        return np.array(
            [toggled, np.where(self.graph & ~above, self.gains + self.gains.T, -np.inf)]
        )

    def after(self, move: int) -> Ints:
        """Return the graph after a move, which is a flat index into `moves`."""
        is_reversal, child, parent = np.unravel_index(move, (2, *self.graph.shape))
        graph = self.graph.copy()
        graph[child, parent] ^= True
        graph[parent, child] |= bool(is_reversal)
        return graph

    def go_to(self, graph: Ints) -> None:
        changed = np.flatnonzero((graph != self.graph).any(axis=1)).tolist()
        self.graph = graph
        for child in changed:
            self._parents[child] = graph[child].nonzero()[0].tolist()
        self._rescore(changed)


def _climb(walk: _Walk, tabu: int) -> None:
    """Take the best move to a graph not among the last `tabu`, until so many bring no record."""
    best, record, n_idle = walk.graph, walk.score, 0
    recent = deque([np.packbits(best).tobytes()], tabu + 1)
    while n_idle <= tabu:
        check_interrupt()
        gains = np.rint(walk.moves().ravel() / walk.unit)
        while gains[move := int(gains.argmax())] > -np.inf:
            if (key := np.packbits(graph := walk.after(move)).tobytes()) not in recent:
                break
            gains[move] = -np.inf
        if gains[move] == -np.inf or (gains[move] <= 0 and n_idle == tabu):
            break
        walk.go_to(graph)
        recent.append(key)
        n_idle += 1
        if walk.score > record + walk.unit:
            best, record, n_idle = graph, walk.score, 0
    walk.go_to(best)


def _shake(walk: _Walk, random: np.random.Generator) -> None:
    """Remove all the edges of a variable and of its neighbours, as far as they may go."""
    centre = random.integers(len(walk.graph))
    is_near = walk.graph[centre] | walk.graph[:, centre] | (np.arange(len(walk.graph)) == centre)
    walk.go_to(walk.graph & ~(np.logical_or.outer(is_near, is_near) & (walk.gains > -np.inf)))


def _best_tree(walk: _Walk, required: Ints) -> Ints:
    is_bound = required.any(axis=1, keepdims=True)
    gains = np.where(is_bound, -np.inf, np.rint(walk.gains / walk.unit))
    parents = best_branching(np.where(required, 0, gains), np.where(np.ravel(is_bound), -np.inf, 0))
    return np.equal.outer(parents, np.arange(len(parents)))


def best_graph(
    scores: Scores, search: Search, start: Ints, n_jobs: int | None, advance: Advance = silent
) -> Ints:
    """Return the best tree, or the best graph that climbs from `start` reach."""
    walk = _Walk(scores, search, search.required if search.is_tree else start, n_jobs)
    if search.is_tree:
        return _best_tree(walk, search.required)
    best, record = start, -np.inf
    for run in range(1 + search.n_restarts):
        if run:
            _shake(walk, stream(search.seed, run))
        _climb(walk, search.tabu)
        if walk.score > record + walk.unit:
            best, record = walk.graph, walk.score
        walk.go_to(best)
        advance(1)
    return best
