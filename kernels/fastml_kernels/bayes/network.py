"""A Bayesian network's tables: estimating them, with or without gaps, and drawing rows."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.bayes.counts import Counter
from fastml_kernels.bayes.structure import parents_of
from fastml_kernels.graphical.buckets import DRAW, POSTERIORS
from fastml_kernels.graphical.dags import Parents, parents_first
from fastml_kernels.graphical.elimination import Elimination
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.mixture.chances import conditional, logs_of
from fastml_kernels.mixture.em import Climb, best_climb
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.streams import stream, uniform
from fastml_kernels.runtime.threads import checkpoint, spans

# Rounds of filling the gaps and searching anew, unless the edges settle sooner.
MOST_ROUNDS = 8
STATES_PER_CALL = 2**23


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
            """No entry is zero, which EM could never leave."""
            return [
                conditional(own, own.sum() / own.size / 100)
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

    def learn(self, graph: Ints, search: Callable[[Counter, Ints], Ints]) -> tuple[Ints, Climb]:
        """Structural EM: draw the gaps from the network, search on those rows, and repeat."""
        found = self.estimate(parents_of(graph))
        for turn in range(MOST_ROUNDS):
            seed = int(stream(self.seed, turn, 0).integers(2**62))
            network = self._network(parents_of(graph), found.model)
            filled = network.ask_rows(self.codes, DRAW, seed=seed, n_jobs=self.n_jobs).states
            better = search(Counter(filled, np.array(self.sizes), self.weights, self.n_jobs), graph)
            if (better == graph).all():
                break
            graph, found = better, self.estimate(parents_of(better), filled)
        return graph, found


@kernel
def _draw(
    bounds: Floats,
    parents: Ints,
    sizes: Ints,
    seed: int,
    rows: tuple[int, int],
    codes: Ints,
    v: int,
) -> None:
    """Draw a variable given its parents, from cumulative probabilities. Codes are transposed."""
    for i in range(*rows):
        key, chance, state = 0, uniform(seed, i * len(codes) + v), 0
        for parent in parents:
            key = key * sizes[parent] + codes[parent, i]
        for s in range(sizes[v] - 1):
            state += bounds[key, s] <= chance * bounds[key, -1]
        codes[v, i] = state


def draw_rows(parents: Parents, tables: Sequence[Floats], n_rows: int, seed: int) -> Ints:
    """Return independent rows, where each variable is drawn after its parents."""
    codes = np.empty((len(parents), n_rows), np.int32)
    sizes = frozen([table.shape[-1] for table in tables], int)
    for v in parents_first(parents):
        bounds = frozen(
            tables[v].reshape(math.prod(tables[v].shape[:-1]), -1).cumsum(axis=1), float
        )
        for cut in spans(n_rows, STATES_PER_CALL / sizes[v]):
            checkpoint()
            _draw(bounds, frozen(parents[v], int), sizes, seed, (cut.start, cut.stop), codes, v)
    return codes.T
