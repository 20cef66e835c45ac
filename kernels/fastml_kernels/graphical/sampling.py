"""Posterior samples from a product of factors, even one with deterministic or nearly zero entries.

A Gibbs chain changes one variable at a time, so it cannot move between assignments that such
factors cut off from each other. This sampler does not rely on it to:

1. Variables are summed out (*collapsed*) while their tables stay small, and are drawn exactly at
   the end. In most models that is all of them, and the samples are independent.
2. The remaining variables are the *core*. Sequential Monte Carlo draws assignments of it, which
   cover all its modes.
3. Collapsed Gibbs chains run on the core from many of those particles. That restores the diversity
   which resampling lost.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.graphical.ancestral import ConditionalTable, ancestral_sample
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.gibbs import gibbs_sample
from fastml_kernels.graphical.graphs import graph_from_cliques
from fastml_kernels.graphical.minibuckets import MiniBucketElimination
from fastml_kernels.graphical.ordering import best_order
from fastml_kernels.graphical.parities import Parity, echelon_form, find_parities
from fastml_kernels.graphical.particles import sequential_monte_carlo, systematic_resample
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.streams import stream

# The entries of all the tables that are kept. More make the samples exact in models of higher
# treewidth, and take more time and memory.
MAX_TOTAL_ENTRIES = 2**24
# In a model that needs more, each factor gets an equal part of that total, within these bounds.
MIN_TABLE_ENTRIES = 2**6
MAX_TABLE_ENTRIES = 2**16
# The core is sampled in so many independent runs, whose spread measures the error.
N_RUNS = 4
# While the runs disagree, they are repeated with more particles, as far as time and memory allow.
MIN_PARTICLES = 2**12
PARTICLE_GROWTH_FACTOR = 4
MAX_ATTEMPTS = 4
MAX_PARTICLE_STATES = 2**26
# The Gibbs chains of a run. More chains use more of the particles, and each is shorter.
MIN_CHAINS = 64
CHAINS_PER_EFFECTIVE_PARTICLE = 8
# Limits on the standard error of a state's frequency, beyond what the number of samples explains.
# Attempts stop at the first, and the result counts as converged up to the second.
TARGET_ERROR = 0.002
MAX_ERROR = 0.03


class ImpossibleEvidenceError(ValueError):
    """Every assignment that agrees with the evidence has probability zero."""


class SamplingOptions(NamedTuple):
    """How many samples to draw, and how the Gibbs chains run."""

    n_samples: int
    burn_in: int
    thin: int
    seed: int


class PosteriorSamples(NamedTuple):
    """The samples, and whether the independent runs agreed."""

    states: Ints  # (n_variables, n_samples)
    converged: bool


class _CoreSampler:
    """Samples the variables that are too costly to sum out, renumbered in the order of drawing."""

    def __init__(
        self,
        elimination: MiniBucketElimination,
        max_entries: int,
        original_factors: Sequence[Factor],
        collapsed: Sequence[int],
    ) -> None:
        """`elimination` holds what is left of the factors once `collapsed` are summed out."""
        core_factors = elimination.factors
        tables = {v: elimination.eliminate(v, max_entries) for v in elimination.min_weight_order()}
        self.variables = list(reversed(tables))
        position_of = {v: position for position, v in enumerate(self.variables)}

        def renumber(factors: Sequence[Factor]) -> list[Factor]:
            return [Factor(tuple(position_of[v] for v in scope), table) for scope, table in factors]

        self._factors = renumber(core_factors)
        self._buckets = [renumber(tables[v]) for v in self.variables]
        self._cardinalities = [elimination.cardinalities[v] for v in self.variables]
        drawing_order = [*self.variables, *reversed(collapsed)]
        exact, nearly_exact = find_parities(original_factors)
        determined = echelon_form(exact, drawing_order)
        if elimination.is_impossible or determined is None:
            raise ImpossibleEvidenceError
        self._determined = determined
        self._nearly_determined = echelon_form([*exact, *nearly_exact], drawing_order) or determined

    def _run(
        self,
        determined: Mapping[int, Parity],
        n_samples: int,
        n_particles: int,
        options: SamplingOptions,
        rng: np.random.Generator,
    ) -> Ints | None:
        """Return one run's (n_samples, n_variables) states, or None if it found no possible one."""
        cardinalities = self._cardinalities
        particles = sequential_monte_carlo(self._buckets, determined, n_particles, rng)
        if particles is None:  # a chain may still find its way to a possible assignment
            n_chains = 1
            initial_states = rng.integers(cardinalities, size=(1, len(cardinalities)))
        else:
            n_chains = int(CHAINS_PER_EFFECTIVE_PARTICLE * particles.effective_sample_size)
            n_chains = min(n_samples, max(MIN_CHAINS, n_chains))
            chosen = systematic_resample(np.ones(n_particles), n_chains, rng)
            initial_states = particles.states.T[chosen]
        states = gibbs_sample(
            self._factors,
            cardinalities,
            initial_states,
            samples_per_chain=math.ceil(n_samples / n_chains),
            # More chains mean better particles, which need less burn-in: its total stays the same.
            burn_in=math.ceil(options.burn_in * min(1, MIN_CHAINS / n_chains)),
            thin=options.thin,
            seed=int(rng.integers(2**62)),
        )
        if states is None:
            return None
        return states[systematic_resample(np.ones(len(states)), n_samples, rng)]

    def _excess_error(self, runs: Sequence[Ints]) -> float:
        """Return the largest standard error of a state's frequency, less that of exact samples."""
        offsets = np.cumsum([0, *self._cardinalities[:-1]])
        n_states = sum(self._cardinalities)
        frequencies = [
            np.bincount((run + offsets).ravel(), minlength=n_states) / len(run) for run in runs
        ]
        error = np.std(frequencies, axis=0, ddof=1).max() / math.sqrt(len(runs))
        # Exact samples have a standard error of at most 0.5 / √n. This allows four times that.
        return float(error) - 2 / math.sqrt(sum(map(len, runs)))

    def sample(self, options: SamplingOptions, advance: Advance) -> PosteriorSamples:
        """Return samples of `variables`. While the runs disagree, try again with more particles."""
        samples_per_run = math.ceil(options.n_samples / N_RUNS)
        states_per_particle = max(len(self._cardinalities), *self._cardinalities)
        max_particles = max(samples_per_run, MAX_PARTICLE_STATES // states_per_particle)
        n_particles = min(max(samples_per_run, MIN_PARTICLES), max_particles)
        best_runs = None
        min_error = np.inf
        for attempt in range(MAX_ATTEMPTS):
            # Nearly exact parities are imposed only once the sampler has failed without them.
            determined = self._determined if attempt == 0 else self._nearly_determined
            runs = []
            for run in range(N_RUNS):
                rng = stream(options.seed, attempt, run)
                states = self._run(determined, samples_per_run, n_particles, options, rng)
                if states is not None:
                    runs.append(states)
                if attempt == 0:
                    advance(options.n_samples // N_RUNS)
            error = self._excess_error(runs) if len(runs) == N_RUNS else np.inf
            if runs and error <= min_error:
                best_runs = runs
                min_error = error
            if error <= TARGET_ERROR or n_particles == max_particles:
                break
            n_particles = min(PARTICLE_GROWTH_FACTOR * n_particles, max_particles)
        if best_runs is None:
            raise ValueError(
                "Sampling found no assignment of positive probability, and the model's treewidth "
                "is too high to tell whether there is one. Check the evidence against the tables' "
                "zeros."
            )
        pooled = np.concatenate(best_runs)
        shuffled = np.resize(stream(options.seed).permutation(len(pooled)), options.n_samples)
        return PosteriorSamples(pooled[shuffled].T, converged=min_error <= MAX_ERROR)


def _exact_order(
    factors: Sequence[Factor], variables: Collection[int], cardinalities: Sequence[int]
) -> list[int] | None:
    """Return an order that eliminates all the variables within `MAX_TOTAL_ENTRIES`, or None."""
    graph = graph_from_cliques(len(cardinalities), (factor.scope for factor in factors))
    try:
        order = best_order(graph, variables, cardinalities, MAX_TOTAL_ENTRIES)
    except ValueError:
        return None
    return order.variables if order.n_entries <= MAX_TOTAL_ENTRIES else None


def sample_posterior(
    factors: Sequence[Factor],
    cardinalities: Sequence[int],
    evidence: Mapping[int, int],
    barren_tables: Sequence[ConditionalTable],
    options: SamplingOptions,
    advance: Advance = silent,
) -> PosteriorSamples:
    """Return samples given the evidence, or raise `ImpossibleEvidenceError`.

    `barren_tables` are those of a Bayesian network's variables with no observed descendant, in
    topological order. They are in no factor, and are drawn last by ancestral sampling.
    """
    fixed = {v: 0 for v, n_states in enumerate(cardinalities) if n_states == 1} | dict(evidence)
    barren = {table.variable for table in barren_tables}
    free = sorted(set(range(len(cardinalities))) - fixed.keys() - barren)
    factors = [factor.condition(fixed) for factor in factors]
    elimination = MiniBucketElimination(factors, free, cardinalities)

    exact_order = _exact_order(factors, free, cardinalities)
    if exact_order is None:
        max_entries = MAX_TOTAL_ENTRIES // (1 + len(factors))
        max_entries = min(max(MIN_TABLE_ENTRIES, max_entries), MAX_TABLE_ENTRIES)
        order = elimination.min_weight_order(max_entries)
    else:
        max_entries = MAX_TOTAL_ENTRIES
        order = iter(exact_order)
    collapsed_tables = []
    for v in order:
        [table] = elimination.eliminate(v, max_entries)
        probabilities = np.moveaxis(np.exp(table.log_values), 0, -1)
        collapsed_tables.append(ConditionalTable(v, table.scope[1:], probabilities))
    if elimination.is_impossible:
        raise ImpossibleEvidenceError

    states = np.empty((len(cardinalities), options.n_samples), np.int32)
    for v, state in fixed.items():
        states[v] = state
    converged = True
    if elimination.variables:
        collapsed = [table.variable for table in collapsed_tables]
        core = _CoreSampler(elimination, max_entries, factors, collapsed)
        states[core.variables], converged = core.sample(options, advance)
    else:
        advance(options.n_samples)
    tables = [*reversed(collapsed_tables), *barren_tables]
    ancestral_sample(tables, cardinalities, states, options.seed)
    return PosteriorSamples(states, converged)
