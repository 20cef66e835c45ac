"""A Bayesian network's tables: estimating them, with or without gaps, and drawing rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from fastml_kernels.data.contingency import Counter
from fastml_kernels.graphical.ancestral import Conditional, draw_in_turn
from fastml_kernels.graphical.buckets import DRAW, POSTERIORS
from fastml_kernels.graphical.dags import Parents, parents_first
from fastml_kernels.graphical.elimination import Elimination
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.family_scores import log_likelihood
from fastml_kernels.graphical.structure_search import parents_of
from fastml_kernels.mixture.em import Climb, best_climb
from fastml_kernels.mixture.probabilities import conditional, logs_of
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import check_interrupt

# Rounds of filling the gaps and searching anew, unless the edges settle sooner.
MOST_ROUNDS = 8
# A variable is scarce if it is known in less than this fraction of the fullest one's rows.
SCARCE = 0.5

# The best graph for some rows, from a start, without the edges of a mask.
Searcher: TypeAlias = Callable[[Counter, Ints, Ints], Ints]


class Dirichlet(NamedTuple):
    """A pseudo-count for each entry of a table, and another that each table's entries share."""

    each: float
    shared: float

    def of(self, table: Floats) -> float:
        """Return the pseudo-count of one entry."""
        return self.each + self.shared / table.size

    def tables(self, counts: Sequence[Floats]) -> list[Floats]:
        """Return the posterior means."""
        return [conditional(own, self.of(own)) for own in counts]


def factors_of(parents: Parents, tables: Sequence[Floats]) -> list[Factor]:
    """Return the tables, whose last axis is the child's, as factors."""
    return [Factor((*own, v), logs_of(tables[v])) for v, own in enumerate(parents)]


def family_counts(counter: Counter, parents: Parents) -> list[Floats]:
    """Return each family's counts, from the rows that have all its variables."""
    return [counter.table([*own, v]) for v, own in enumerate(parents)]


class Gapped(NamedTuple):
    """Rows with gaps or hidden variables, and the settings of EM."""

    codes: Ints
    sizes: list[int]
    weights: Floats
    prior: Dirichlet
    max_iter: int
    tol: float
    n_init: int
    most: int
    seed: int
    n_jobs: int | None
    verbose: int

    def _network(self, parents: Parents, tables: Sequence[Floats]) -> Elimination:
        return Elimination(factors_of(parents, tables), self.sizes, self.most)

    def estimate(self, parents: Parents, filled: Ints | None = None) -> Climb:
        """Return EM's tables. It starts from the counts of `filled` rows, or of what is known.

        The objective is the mean log-likelihood, with the prior's pseudo-counts as further rows.
        """
        known = self.codes if filled is None else filled
        counts = family_counts(Counter(known, np.array(self.sizes), self.weights), parents)
        is_blind, has_gap = not all(own.any() for own in counts), (self.codes < 0).any(axis=0)
        plan = self._network(parents, counts).plan(set(np.flatnonzero(has_gap).tolist()))
        total = self.weights.sum()

        def start(random: np.random.Generator) -> list[Floats]:
            """No entry is zero, which EM could never leave. A rare line keeps its own shape."""
            return [
                conditional(own, own.mean(axis=-1, keepdims=True) / 100)
                if own.any()
                else random.dirichlet(np.ones(own.shape[-1]), own.shape[:-1])
                for own in counts
            ]

        def step(tables: list[Floats]) -> tuple[float, list[Floats]]:
            network = self._network(parents, tables)
            found = network.ask_rows(
                self.codes, POSTERIORS, self.weights, n_jobs=self.n_jobs, plan=plan
            )
            imagined = sum(special.xlogy(self.prior.of(own), own).sum() for own in tables)
            objective = ((found.totals * self.weights).sum() + imagined) / total
            return objective, self.prior.tables(network.tables(found.sums))

        def has_converged(history: list[float]) -> bool:
            return len(history) > 1 and abs(history[-1] - history[-2]) < self.tol

        runs = self.max_iter, self.n_init if is_blind else 1, self.seed, self.verbose
        return best_climb(start, step, has_converged, *runs)

    def _counter(self, codes: Ints) -> Counter:
        return Counter(codes, np.array(self.sizes), self.weights, self.n_jobs)

    def _filled(self, graph: Ints, tables: Sequence[Floats], turn: int) -> Ints:
        seed = int(stream(self.seed, turn, 0).integers(2**62))
        network = self._network(parents_of(graph), tables)
        return network.ask_rows(self.codes, DRAW, seed=seed, n_jobs=self.n_jobs).states

    def _unsupported(self, is_scarce: Ints, cost: float) -> Ints:
        """Return the edges of scarce variables that the rows with both ends do not pay for."""
        counter, unsupported = self._counter(self.codes), is_scarce | is_scarce[:, None]
        for v, u in np.argwhere(np.triu(unsupported, 1)).tolist():
            check_interrupt()
            if self.sizes[v] * self.sizes[u] <= self.most:
                table = counter.table([v, u])
                gain = log_likelihood(table) - log_likelihood(table.sum(axis=0))
                if gain > cost * (self.sizes[v] - 1) * (self.sizes[u] - 1):
                    unsupported[v, u] = unsupported[u, v] = False
        return unsupported

    def learn(self, graph: Ints, search: Searcher, cost: float) -> tuple[Ints, Climb]:
        """Structural EM: draw the missing values, search on those rows, and repeat.

        Drawn values only echo the network. In a scarce variable they would drown a true edge, and
        confirm a false one. So it first takes parents by its own rows, as a leaf, and later only
        such edges as those rows support. `cost` is that of a free parameter.
        """
        found, ruled_out = self.estimate(parents_of(graph)), np.zeros_like(graph)
        known = np.array([self.weights[column >= 0].sum() for column in self.codes.T])
        is_scarce = (known > 0) & (known < SCARCE * known.max())
        if is_scarce.any():
            is_leaf = is_scarce & ~graph.any(axis=0)
            filled = np.where(is_leaf, self.codes, self._filled(graph, found.model, MOST_ROUNDS))
            graph = search(self._counter(filled), graph, np.broadcast_to(is_leaf, graph.shape))
            found = self.estimate(parents_of(graph), filled)
            ruled_out = self._unsupported(is_scarce, cost) & ~graph
        for turn in range(MOST_ROUNDS):
            filled = self._filled(graph, found.model, turn)
            better = search(self._counter(filled), graph, ruled_out)
            if (better == graph).all():
                break
            graph, found = better, self.estimate(parents_of(better), filled)
        return graph, found


def conditionals_of(parents: Parents, tables: Sequence[Floats]) -> list[Conditional]:
    """Return the tables, each after its parents'."""
    return [Conditional(v, parents[v], tables[v]) for v in parents_first(parents)]


def draw_rows(parents: Parents, tables: Sequence[Floats], n_rows: int, seed: int) -> Ints:
    """Return independent rows, where each variable is drawn after its parents."""
    codes, sizes = np.empty((len(parents), n_rows), np.int32), [own.shape[-1] for own in tables]
    draw_in_turn(conditionals_of(parents, tables), sizes, codes, seed)
    return codes.T
