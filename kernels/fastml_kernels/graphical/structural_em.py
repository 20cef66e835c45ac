"""Learning a Bayesian network from rows with missing values or hidden variables.

For a given graph, EM learns the tables: the E-step finds each family's expected counts by variable
elimination, and the M-step normalises them. Structural EM (Friedman, 1997) learns the graph too. In
this stochastic form it imputes the missing values by drawing them from the current network,
searches for a better graph on the completed rows, and repeats.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.data.probabilities import normalise_counts
from fastml_kernels.graphical.bayesian_network import DirichletPrior, as_factors, family_counts
from fastml_kernels.graphical.buckets import MARGINALS, SAMPLE
from fastml_kernels.graphical.dags import Parents
from fastml_kernels.graphical.elimination import VariableElimination
from fastml_kernels.graphical.family_scores import log_likelihood
from fastml_kernels.graphical.structure_search import parents_of
from fastml_kernels.optimize.em import EMResult, run_em_with_restarts
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import check_interrupt

# Iterations of imputation and search, unless the graph stops changing sooner. Imputed values are
# random, so it may never stop, and each iteration costs a whole run of EM.
MAX_STRUCTURAL_ITER = 8
# A variable is mostly missing if its observed weight is below this fraction of the greatest.
MOSTLY_MISSING_FRACTION = 0.5

# (counter, initial graph, forbidden edges) -> the best graph, as adjacency matrices.
StructureSearch: TypeAlias = Callable[[ContingencyCounter, Ints, Ints], Ints]


class NetworkEM(NamedTuple):
    """Incomplete data, and the settings of EM."""

    codes: Ints  # (n_samples, n_variables), with −1 for a missing value
    cardinalities: list[int]
    sample_weight: Floats
    prior: DirichletPrior
    max_iter: int
    tol: float
    n_init: int
    max_table_size: int
    seed: int
    n_jobs: int | None
    verbose: int

    def _inference(self, parents: Parents, tables: Sequence[Floats]) -> VariableElimination:
        factors = as_factors(parents, tables)
        return VariableElimination(factors, self.cardinalities, self.max_table_size)

    def _counter(self, codes: Ints) -> ContingencyCounter:
        cardinalities = np.array(self.cardinalities)
        return ContingencyCounter(codes, cardinalities, self.sample_weight, self.n_jobs)

    def fit_tables(self, parents: Parents, imputed: Ints | None = None) -> EMResult:
        """Run EM for a fixed graph, from the counts of the `imputed` rows or the observed values.

        The objective is the mean log-likelihood, with the prior's pseudo-counts as further rows.
        """
        counts = family_counts(self._counter(self.codes if imputed is None else imputed), parents)
        incomplete_variables = np.flatnonzero((self.codes < 0).any(axis=0))
        plan = self._inference(parents, counts).plan(set(incomplete_variables.tolist()))
        total_weight = self.sample_weight.sum()

        def initial_tables(rng: np.random.Generator) -> list[Floats]:
            # EM can never move an entry away from zero, so the counts are smoothed: in proportion
            # to each parent configuration's own, so that a rare one keeps its distribution.
            return [
                normalise_counts(table, table.mean(axis=-1, keepdims=True) / 100)
                if table.any()
                else rng.dirichlet(np.ones(table.shape[-1]), table.shape[:-1])
                for table in counts
            ]

        def em_step(tables: list[Floats]) -> tuple[float, list[Floats]]:
            inference = self._inference(parents, tables)
            result = inference.infer_rows(
                self.codes, MARGINALS, self.sample_weight, n_jobs=self.n_jobs, plan=plan
            )
            log_prior = sum(
                special.xlogy(self.prior.pseudo_count(table), table).sum() for table in tables
            )
            log_posterior = (result.log_partition * self.sample_weight).sum() + log_prior
            expected_counts = inference.split_by_factor(result.expected_counts)
            return log_posterior / total_weight, self.prior.posterior_means(expected_counts)

        def has_converged(history: list[float]) -> bool:
            return len(history) > 1 and abs(history[-1] - history[-2]) < self.tol

        # The start is random only for a family that is never observed. Else restarts would repeat.
        n_init = 1 if all(table.any() for table in counts) else self.n_init
        return run_em_with_restarts(
            initial_tables, em_step, has_converged, self.max_iter, n_init, self.seed, self.verbose
        )

    def _impute(self, graph: Ints, tables: Sequence[Floats], iteration: int) -> Ints:
        """Return the rows, with their missing values drawn from the network's posterior."""
        seed = int(stream(self.seed, iteration, 0).integers(2**62))
        inference = self._inference(parents_of(graph), tables)
        return inference.infer_rows(self.codes, SAMPLE, seed=seed, n_jobs=self.n_jobs).states

    def _unsupported_edges(self, is_mostly_missing: Ints, penalty: float) -> Ints:
        """Return the mask of the edges of mostly missing variables that the data do not support.

        An edge is supported if it raises the penalised likelihood of the rows that have both ends.
        """
        counter = self._counter(self.codes)
        is_unsupported = is_mostly_missing | is_mostly_missing[:, None]
        for v, u in np.argwhere(np.triu(is_unsupported, 1)).tolist():
            check_interrupt()
            if self.cardinalities[v] * self.cardinalities[u] > self.max_table_size:
                continue
            counts = counter.table([v, u])
            gain = log_likelihood(counts) - log_likelihood(counts.sum(axis=0))
            if gain > penalty * (self.cardinalities[v] - 1) * (self.cardinalities[u] - 1):
                is_unsupported[v, u] = is_unsupported[u, v] = False
        return is_unsupported

    def fit_structure(
        self, graph: Ints, search: StructureSearch, penalty: float
    ) -> tuple[Ints, EMResult]:
        """Run structural EM from `graph`, and return the last graph with its run of EM.

        `penalty` is the score's, for each free parameter. Imputed values only reflect the current
        network, so in a mostly missing variable they would hide a true edge and confirm a false
        one. Such a variable first chooses parents from its observed rows alone, as a leaf. After
        that it may take only the edges that those rows support.
        """
        result = self.fit_tables(parents_of(graph))
        forbidden = np.zeros_like(graph)
        observed = np.array([self.sample_weight[column >= 0].sum() for column in self.codes.T])
        is_mostly_missing = (observed > 0) & (observed < MOSTLY_MISSING_FRACTION * observed.max())
        if is_mostly_missing.any():
            is_leaf = is_mostly_missing & ~graph.any(axis=0)
            imputed = self._impute(graph, result.model, MAX_STRUCTURAL_ITER)  # a stream of its own
            imputed = np.where(is_leaf, self.codes, imputed)
            graph = search(self._counter(imputed), graph, np.broadcast_to(is_leaf, graph.shape))
            result = self.fit_tables(parents_of(graph), imputed)
            forbidden = self._unsupported_edges(is_mostly_missing, penalty) & ~graph
        for iteration in range(MAX_STRUCTURAL_ITER):
            imputed = self._impute(graph, result.model, iteration)
            new_graph = search(self._counter(imputed), graph, forbidden)
            if (new_graph == graph).all():
                break
            graph = new_graph
            result = self.fit_tables(parents_of(graph), imputed)
        return graph, result
