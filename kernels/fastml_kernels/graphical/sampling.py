"""Samples from a product of factors, whatever zeros or near zeros they have.

A chain that changes one variable at a time cannot cross between assignments that such factors cut
off from each other. So nothing here relies on it to:

1. Variables are summed out while that is cheap, and are drawn exactly at the end, as one block.
   In most models that is all of them, and the samples are independent.
2. The rest are the *core*. Sequential Monte Carlo draws assignments of it, in all its modes.
3. Collapsed Gibbs chains run on the core from many of those, which renews what resampling copied.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.graphical.ancestral import Conditional, draw_in_turn
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.gibbs import gibbs
from fastml_kernels.graphical.graphs import graph_of
from fastml_kernels.graphical.minibuckets import Buckets
from fastml_kernels.graphical.ordering import elimination_order
from fastml_kernels.graphical.parities import Parity, echelon_form, find_parities
from fastml_kernels.graphical.particles import draw_particles, systematic_sample
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.streams import stream

# The entries of all the tables that are kept: more are exact on wider models, and cost more.
ALL_ENTRIES = 2**24
# The bounds on one table's entries, in a model that is too wide for that.
MIN_ENTRIES, MAX_ENTRIES = 2**6, 2**16
# The core is sampled in independent runs, whose spread measures the error.
N_RUNS = 4
# The particles of a run. They grow by a factor while the runs disagree, up to so many states.
MIN_PARTICLES, GROWTH, MAX_ATTEMPTS, MAX_PARTICLE_STATES = 2**12, 4, 4, 2**26
# The chains of a run: at least so many, and so many for each effective particle.
MIN_CHAINS, CHAINS_PER_PARTICLE = 64, 8
# Standard errors of a state's frequency, beyond what the number of samples explains.
GOOD_ERROR, MAX_ERROR = 0.002, 0.03


class ImpossibleError(ValueError):
    """Every assignment has probability zero."""


class Settings(NamedTuple):
    """How many samples to draw, and how the chains run."""

    n_samples: int
    burn_in: int
    thin: int
    seed: int


class Samples(NamedTuple):
    """The states, and whether the independent runs agreed."""

    states: Ints  # (n_variables, n_samples)
    converged: bool


class _Core:
    """The variables that are too costly to sum out, numbered in the order of their drawing."""

    def __init__(
        self, buckets: Buckets, max_entries: int, model: Sequence[Factor], summed: Sequence[int]
    ) -> None:
        """`buckets` is what is left of the `model` once some variables are `summed` out in turn."""
        factors = buckets.factors
        tables = {v: buckets.eliminate(v, max_entries) for v in buckets.smallest_first()}
        self.variables = list(reversed(tables))
        numbers = {v: number for number, v in enumerate(self.variables)}

        def renumbered(own: Sequence[Factor]) -> list[Factor]:
            return [Factor(tuple(numbers[v] for v in scope), logs) for scope, logs in own]

        self._factors = renumbered(factors)
        self._buckets = [renumbered(tables[v]) for v in self.variables]
        self._sizes = [buckets.sizes[v] for v in self.variables]
        order, (exact, soft) = [*self.variables, *reversed(summed)], find_parities(model)
        determined = echelon_form(exact, order)
        if buckets.is_impossible or determined is None:
            raise ImpossibleError
        self._determined = determined
        self._nearly_determined = echelon_form([*exact, *soft], order) or determined

    def _run(
        self,
        determined: Mapping[int, Parity],
        n_samples: int,
        n_particles: int,
        how: Settings,
        random: np.random.Generator,
    ) -> Ints | None:
        """Return (n_samples, n_variables) states, or None if no possible one was found."""
        particles = draw_particles(self._buckets, determined, n_particles, random)
        if particles is None:  # the chains may still find their way out of the zeros
            n_chains = 1
            starts = random.integers(self._sizes, size=(1, len(self._sizes)))
        else:
            wanted = max(MIN_CHAINS, int(CHAINS_PER_PARTICLE * particles.n_effective))
            n_chains = min(n_samples, wanted)
            starts = particles.states.T[systematic_sample(np.ones(n_particles), n_chains, random)]
        # More chains mean better particles, which need less burn-in: its total stays the same.
        burn_in = math.ceil(how.burn_in * min(1, MIN_CHAINS / n_chains))
        length, seed = math.ceil(n_samples / n_chains), int(random.integers(2**62))
        states = gibbs(self._factors, self._sizes, starts, length, burn_in, how.thin, seed)
        if states is None:
            return None
        return states[systematic_sample(np.ones(len(states)), n_samples, random)]

    def _excess_error(self, runs: Sequence[Ints]) -> float:
        """Return the largest standard error of a state's frequency, less that of mere sampling."""
        starts, n_states = np.cumsum([0, *self._sizes[:-1]]), sum(self._sizes)
        frequencies = [
            np.bincount((run + starts).ravel(), None, n_states) / len(run) for run in runs
        ]
        error = np.std(frequencies, axis=0, ddof=1).max() / math.sqrt(len(runs))
        return float(error) - 2 / math.sqrt(sum(map(len, runs)))

    def sample(self, how: Settings, advance: Advance) -> Samples:
        """Return the states of `variables`, with more particles while the runs disagree."""
        per_run = math.ceil(how.n_samples / N_RUNS)
        max_particles = max(per_run, MAX_PARTICLE_STATES // max(len(self._sizes), *self._sizes))
        n_particles = min(max(per_run, MIN_PARTICLES), max_particles)
        best, least_error = None, np.inf
        for attempt in range(MAX_ATTEMPTS):
            # Nearly exact parities are imposed only once the sampler has failed without them.
            determined = self._determined if attempt == 0 else self._nearly_determined
            runs = []
            for run in range(N_RUNS):
                random = stream(how.seed, attempt, run)
                states = self._run(determined, per_run, n_particles, how, random)
                if states is not None:
                    runs.append(states)
                if attempt == 0:
                    advance(how.n_samples // N_RUNS)
            error = self._excess_error(runs) if len(runs) == N_RUNS else np.inf
            if runs and error <= least_error:
                best, least_error = runs, error
            if error <= GOOD_ERROR or n_particles == max_particles:
                break
            n_particles = min(GROWTH * n_particles, max_particles)
        if best is None:
            raise ValueError(
                "Sampling found no assignment of positive probability, and the model is too wide "
                "to tell whether there is one. Check the evidence against the tables' zeros."
            )
        pooled = np.concatenate(best)
        order = np.resize(stream(how.seed).permutation(len(pooled)), how.n_samples)
        return Samples(pooled[order].T, least_error <= MAX_ERROR)


def _exact_order(
    factors: Sequence[Factor], variables: Collection[int], sizes: Sequence[int]
) -> list[int] | None:
    """Return an order that eliminates all the variables in `ALL_ENTRIES`, if one is found."""
    graph = graph_of(len(sizes), (factor.scope for factor in factors))
    try:
        order, n_entries = elimination_order(graph, variables, sizes, ALL_ENTRIES)
    except ValueError:
        return None
    return order if n_entries <= ALL_ENTRIES else None


def draw_samples(
    factors: Sequence[Factor],
    sizes: Sequence[int],
    evidence: Mapping[int, int],
    descendants: Sequence[Conditional],
    how: Settings,
    advance: Advance = silent,
) -> Samples:
    """Return samples given the evidence, or raise `ImpossibleError`.

    The `descendants` are in no factor, and are drawn last, in their order.
    """
    known = {v: 0 for v, size in enumerate(sizes) if size == 1} | dict(evidence)
    free = sorted(set(range(len(sizes))) - known.keys() - {own.variable for own in descendants})
    factors = [factor.given(known) for factor in factors]
    buckets, order = Buckets(factors, free, sizes), _exact_order(factors, free, sizes)
    max_entries = ALL_ENTRIES
    if order is None:
        max_entries = min(max(MIN_ENTRIES, ALL_ENTRIES // (1 + len(factors))), MAX_ENTRIES)
    conditionals = []
    for v in buckets.smallest_first(max_entries) if order is None else order:
        [(scope, logs)] = buckets.eliminate(v, max_entries)
        conditionals.append(Conditional(v, scope[1:], np.moveaxis(np.exp(logs), 0, -1)))
    if buckets.is_impossible:
        raise ImpossibleError
    states, converged = np.empty((len(sizes), how.n_samples), np.int32), True
    for v, state in known.items():
        states[v] = state
    if buckets.variables:
        core = _Core(buckets, max_entries, factors, [own.variable for own in conditionals])
        states[core.variables], converged = core.sample(how, advance)
    else:
        advance(how.n_samples)
    draw_in_turn([*reversed(conditionals), *descendants], sizes, states, how.seed)
    return Samples(states, converged)
