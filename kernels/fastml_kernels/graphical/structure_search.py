"""Score-based search for a Bayesian network's graph: hill climbing, or the best tree.

A graph is a boolean adjacency matrix, in which `graph[child, parent]` is an edge. Hill climbing
adds, removes or reverses one edge at a time, with a tabu list and random restarts to leave local
optima. The score decomposes by family, so a move rescores only the variables whose parents change.

With at most one parent for each variable, the optimum is found exactly. This is the Chow-Liu tree,
with each edge's penalty subtracted from its mutual information.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from fastml_kernels.graphical.arborescence import maximum_spanning_arborescence
from fastml_kernels.graphical.family_scores import FamilyScore, FamilyScorer
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, thread_count

# Gains are rounded to this fraction of the total sample weight. Equivalent graphs then tie exactly,
# and rounding errors do not choose among them.
GAIN_RESOLUTION = 1e-9


class SearchOptions(NamedTuple):
    """The constraints on the graph, and the method of search."""

    required_edges: Ints  # an adjacency matrix
    forbidden_edges: Ints  # an adjacency matrix
    is_tree: bool
    tabu_length: int
    n_restarts: int
    seed: int


def parents_of(graph: Ints) -> list[list[int]]:
    """Return each variable's parents, given an adjacency matrix."""
    return [row.nonzero()[0].tolist() for row in graph]


@kernel
def _mark_indirect_ancestors(graph: Ints, in_degree: Ints, queue: Ints, is_ancestor: Ints) -> None:
    """Set is_ancestor[v, u] where a directed path of two or more edges leads from u to v.

    is_ancestor[child] = OR over its parents of (is_ancestor[parent] | graph[parent])

    The variables are visited in topological order, by Kahn's algorithm, which uses up `in_degree`
    and the workspace `queue`. The matrices are (n_variables, n_variables), and the output starts
    as all False.
    """
    n_variables = len(graph)
    n_queued = 0
    for v in range(n_variables):
        queue[n_queued] = v  # it stays only if the queue grows, which needs no branch
        if in_degree[v] == 0:
            n_queued += 1
    for i in range(n_variables):
        parent = queue[i]
        for child in range(n_variables):
            if graph[child, parent]:
                for u in range(n_variables):
                    is_ancestor[child, u] |= is_ancestor[parent, u] | graph[parent, u]
                in_degree[child] -= 1
                queue[n_queued] = child
                if in_degree[child] == 0:
                    n_queued += 1


def indirect_ancestors(graph: Ints) -> Ints:
    """Return the mask of the (v, u) for which a path of two or more edges leads from u to v."""
    is_ancestor = np.zeros_like(graph)
    queue = np.empty(len(graph) + 1, int)
    _mark_indirect_ancestors(frozen(graph), graph.sum(axis=1), queue, is_ancestor)
    return is_ancestor


class _ScoredGraph:
    """The current graph of a search, with the gain in score of adding or removing each edge."""

    def __init__(
        self, scorer: FamilyScorer, options: SearchOptions, graph: Ints, n_jobs: int | None
    ) -> None:
        self.graph = graph.copy()
        self.gains = np.empty(graph.shape)  # −∞ for an edge that may not change
        self.resolution = GAIN_RESOLUTION * scorer.counter.sample_weight.sum()
        self._scorer = scorer
        self._n_jobs = n_jobs
        # The edges of a constant variable gain nothing, and moving them would fill the tabu list.
        is_constant = scorer.counter.cardinalities == 1
        self._is_fixed = options.required_edges | options.forbidden_edges
        self._is_fixed |= is_constant | is_constant[:, None]
        self._parents = parents_of(graph)
        self._family_scores = np.empty(len(graph))
        self._rescore(list(range(len(graph))))

    @property
    def score(self) -> float:
        return float(self._family_scores.sum())

    def _rescore(self, children: list[int]) -> None:
        def score_family(child: int) -> FamilyScore:
            return self._scorer.score(child, tuple(self._parents[child]))

        work = 4 * len(children) * len(self.graph) * len(self._scorer.counter.sample_weight)
        families = parallel_map(score_family, children, thread_count(self._n_jobs, work))
        for child, family in zip(children, families, strict=True):
            self._family_scores[child] = family.score
            self.gains[child] = np.where(self._is_fixed[child], -np.inf, family.gains)

    def move_gains(self) -> Floats:
        """Return the gain of every move, or −∞ if it is not allowed or would make a cycle.

        The moves are flattened from (2, child, parent): toggle that edge, or reverse it.
        """
        is_indirect = indirect_ancestors(self.graph)
        is_ancestor = is_indirect | self.graph
        toggle_gains = np.where(is_ancestor.T, -np.inf, self.gains)
        reversal_gains = np.where(self.graph & ~is_indirect, self.gains + self.gains.T, -np.inf)
        return np.array([toggle_gains, reversal_gains]).ravel()

    def graph_after(self, move: int) -> Ints:
        """Return the graph that a move leads to, given its index in `move_gains`."""
        is_reversal, child, parent = np.unravel_index(move, (2, *self.graph.shape))
        graph = self.graph.copy()
        graph[child, parent] = not graph[child, parent]
        if is_reversal:
            graph[parent, child] = True
        return graph

    def move_to(self, graph: Ints) -> None:
        """Make this the current graph, and rescore the families that differ."""
        changed = np.flatnonzero((graph != self.graph).any(axis=1)).tolist()
        self.graph = graph
        for child in changed:
            self._parents[child] = graph[child].nonzero()[0].tolist()
        self._rescore(changed)


def _fingerprint(graph: Ints) -> bytes:
    return np.packbits(graph).tobytes()


def _best_move(current: _ScoredGraph, tabu_list: deque[bytes]) -> tuple[Ints | None, float]:
    """Return the best neighbouring graph that is not tabu, or None, and its rounded gain."""
    gains = np.rint(current.move_gains() / current.resolution)
    while True:
        move = int(gains.argmax())
        if not gains[move] > -np.inf:
            return None, -np.inf
        graph = current.graph_after(move)
        if _fingerprint(graph) not in tabu_list:
            return graph, gains[move]
        gains[move] = -np.inf


def _hill_climb(current: _ScoredGraph, tabu_length: int) -> None:
    """Run hill climbing with a tabu list, and leave `current` at the best graph that it visited.

    Each step takes the best move, even a loss, that does not return to one of the last
    `tabu_length` graphs. The search ends after that many steps without a new best score.
    """
    best_graph = current.graph
    best_score = current.score
    n_iter_no_change = 0
    tabu_list = deque([_fingerprint(best_graph)], maxlen=tabu_length + 1)
    while n_iter_no_change <= tabu_length:
        check_interrupt()
        graph, gain = _best_move(current, tabu_list)
        if graph is None or (gain <= 0 and n_iter_no_change == tabu_length):
            break
        current.move_to(graph)
        tabu_list.append(_fingerprint(graph))
        n_iter_no_change += 1
        if current.score > best_score + current.resolution:
            best_graph = graph
            best_score = current.score
            n_iter_no_change = 0
    current.move_to(best_graph)


def _perturb(current: _ScoredGraph, rng: np.random.Generator) -> None:
    """Remove all the edges of a random variable and of its neighbours, but for required ones."""
    graph = current.graph
    centre = rng.integers(len(graph))
    is_near = graph[centre] | graph[:, centre]
    is_near[centre] = True
    is_removed = np.logical_or.outer(is_near, is_near) & (current.gains > -np.inf)
    current.move_to(graph & ~is_removed)


def _chow_liu_tree(current: _ScoredGraph, required_edges: Ints) -> Ints:
    """Return the best graph with at most one parent each. `current` has only the required edges."""
    has_required_parent = required_edges.any(axis=1)
    weights = np.rint(current.gains / current.resolution)
    weights[has_required_parent] = -np.inf
    weights[required_edges] = 0
    parents = maximum_spanning_arborescence(weights, np.where(has_required_parent, -np.inf, 0))
    return np.equal.outer(parents, np.arange(len(parents)))


def search_structure(
    scorer: FamilyScorer,
    options: SearchOptions,
    initial_graph: Ints,
    n_jobs: int | None,
    advance: Advance = silent,
) -> Ints:
    """Return the best tree, or the best graph that hill climbing reaches from `initial_graph`."""
    if options.is_tree:
        current = _ScoredGraph(scorer, options, options.required_edges, n_jobs)
        return _chow_liu_tree(current, options.required_edges)
    current = _ScoredGraph(scorer, options, initial_graph, n_jobs)
    best_graph = initial_graph
    best_score = -np.inf
    for run in range(1 + options.n_restarts):
        if run > 0:
            _perturb(current, stream(options.seed, run))
        _hill_climb(current, options.tabu_length)
        if current.score > best_score + current.resolution:
            best_graph = current.graph
            best_score = current.score
        current.move_to(best_graph)
        advance(1)
    return best_graph
