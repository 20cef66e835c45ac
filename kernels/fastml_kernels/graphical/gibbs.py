"""Gibbs sampling (Geman and Geman, 1984) from a product of factors.

A *sweep* draws each variable in turn from its full conditional, its distribution given all the
others. That is proportional to the product of the factors that have the variable in their scope.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.graphical.categorical import sample_from_logits
from fastml_kernels.graphical.factors import Factor, concatenate_tables, stride
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.streams import uniform
from fastml_kernels.runtime.threads import check_interrupt, spans

# More table look-ups in one kernel call spend less time in Python, but answer Ctrl-C later.
LOOKUPS_PER_CALL = 2**23
# The time of a state's exponential and draw, in look-ups.
LOOKUPS_PER_STATE = 8


class FactorGraph(NamedTuple):
    """The bipartite graph of variables and factors, with its edges sorted by variable."""

    cardinalities: Ints
    edge_offsets: Ints  # (n_variables + 1,): where each variable's edges start
    edge_factors: Ints  # each edge's factor
    edge_strides: Ints  # the stride of the edge's variable in that factor's table
    table_offsets: Ints  # where each factor's table starts in `log_values`
    log_values: Floats


class GibbsChains(NamedTuple):
    """Chains that run one after another. After `burn_in` sweeps, each keeps every `thin`-th."""

    initial_states: Ints  # (n_chains, n_variables)
    samples_per_chain: int
    burn_in: int
    thin: int
    seed: int


class GibbsWorkspace(NamedTuple):
    """The state of the running chain, which is kept from one kernel call to the next."""

    states: Ints  # (n_variables,)
    current_entries: Ints  # (n_factors,): the index in `log_values` that the states select
    logits: Floats  # (max cardinality,): of one variable's full conditional
    n_zeros: Floats  # (max cardinality,): the factors that are zero, for each of its states


@inline
def _start_chain(graph: FactorGraph, initial_states: Ints, work: GibbsWorkspace) -> None:
    """Set the states, and the entry that they select in each factor."""
    for f in range(len(work.current_entries)):
        work.current_entries[f] = graph.table_offsets[f]
    for v in range(len(work.states)):
        work.states[v] = initial_states[v]
        for e in range(graph.edge_offsets[v], graph.edge_offsets[v + 1]):
            work.current_entries[graph.edge_factors[e]] += initial_states[v] * graph.edge_strides[e]


@inline
def _count_if_zero(count: float, log_value: float) -> float:
    """Add 1 to the count if a factor is zero. There is no branch, since zeros are unpredictable."""
    return count + (log_value == -np.inf)


@inline
def _resample_variable(graph: FactorGraph, work: GibbsWorkspace, v: int, u: float) -> None:
    """Draw variable v from its full conditional, given u in [0, 1).

    Only the states that make the fewest factors zero can be drawn. From a possible assignment that
    is the usual rule, and from an impossible one it leads towards the possible ones.
    """
    logits = work.logits[: graph.cardinalities[v]]
    first_edge = graph.edge_offsets[v]
    end_edge = graph.edge_offsets[v + 1]
    old_state = work.states[v]
    min_zeros = np.inf
    for s in range(len(logits)):
        logit = 0.0
        n_zeros = 0.0
        for e in range(first_edge, end_edge):
            current_entry = work.current_entries[graph.edge_factors[e]]
            log_value = graph.log_values[current_entry + (s - old_state) * graph.edge_strides[e]]
            logit += log_value if log_value > -np.inf else 0
            n_zeros = _count_if_zero(n_zeros, log_value)
        logits[s] = logit
        work.n_zeros[s] = n_zeros
        min_zeros = min(min_zeros, n_zeros)
    for s in range(len(logits)):
        logits[s] = logits[s] if work.n_zeros[s] == min_zeros else -np.inf
    work.states[v] = new_state = sample_from_logits(logits, u)
    change = new_state - old_state
    for e in range(first_edge, end_edge):
        work.current_entries[graph.edge_factors[e]] += change * graph.edge_strides[e]


@kernel
def _gibbs_sweeps(
    graph: FactorGraph,
    chains: GibbsChains,
    work: GibbsWorkspace,
    start: int,
    stop: int,
    samples: Ints,
) -> int:
    """Run Gibbs sweeps: xᵥ ~ P(xᵥ | all the others) ∝ Π of v's factors, for each v in turn.

    Sweeps are numbered through all the chains, and this runs those from `start` up to `stop`. The
    kept ones are written to `samples`, which is (n_chains · samples_per_chain, n_variables).
    Return how many factors are zero in those: it is 0 if they are all possible.
    """
    n_variables = len(work.states)
    sweeps_per_chain = chains.burn_in + chains.samples_per_chain * chains.thin
    n_zero_factors = 0
    for sweep in range(start, stop):
        chain = sweep // sweeps_per_chain
        step = sweep % sweeps_per_chain
        if step == 0:
            _start_chain(graph, chains.initial_states[chain], work)
        for v in range(n_variables):
            _resample_variable(graph, work, v, uniform(chains.seed, sweep * n_variables + v))
        after_burn_in = step - chains.burn_in
        if after_burn_in >= 0 and (after_burn_in + 1) % chains.thin == 0:
            row = chain * chains.samples_per_chain + after_burn_in // chains.thin
            for v in range(n_variables):
                samples[row, v] = work.states[v]
            for entry in work.current_entries:
                if graph.log_values[entry] == -np.inf:
                    n_zero_factors += 1
    return n_zero_factors


def _factor_graph(factors: Sequence[Factor], cardinalities: Sequence[int]) -> FactorGraph:
    edges = [
        (v, f, stride(factor.log_values, axis))
        for f, factor in enumerate(factors)
        for axis, v in enumerate(factor.scope)
    ]
    edge_variables, edge_factors, edge_strides = np.array(sorted(edges), int).reshape(-1, 3).T
    log_values, table_offsets = concatenate_tables(factors)
    return FactorGraph(
        cardinalities=frozen(cardinalities, int),
        edge_offsets=frozen(edge_variables.searchsorted(range(len(cardinalities) + 1))),
        edge_factors=frozen(edge_factors),
        edge_strides=frozen(edge_strides),
        table_offsets=table_offsets,
        log_values=frozen(log_values),
    )


def gibbs_sample(
    factors: Sequence[Factor],
    cardinalities: Sequence[int],
    initial_states: Ints,
    samples_per_chain: int,
    burn_in: int,
    thin: int,
    seed: int,
) -> Ints | None:
    """Run a chain from each row of `initial_states`, and return their samples, chain by chain.

    Return None if some chain is still at an impossible assignment after its burn-in.
    """
    n_chains, n_variables = initial_states.shape
    graph = _factor_graph(factors, cardinalities)
    chains = GibbsChains(
        initial_states=frozen(initial_states, int),
        samples_per_chain=samples_per_chain,
        burn_in=burn_in,
        thin=thin,
        seed=seed,
    )
    work = GibbsWorkspace(
        states=np.empty(n_variables, int),
        current_entries=np.empty(len(factors), int),
        logits=np.empty(max(cardinalities)),
        n_zeros=np.empty(max(cardinalities)),
    )
    samples = np.empty((n_chains * samples_per_chain, n_variables), np.int32)
    degrees = np.diff(graph.edge_offsets)
    lookups_per_sweep = int((graph.cardinalities * (degrees + LOOKUPS_PER_STATE)).sum())
    n_sweeps = n_chains * (burn_in + samples_per_chain * thin)
    for sweeps in spans(n_sweeps, LOOKUPS_PER_CALL / lookups_per_sweep):
        check_interrupt()
        if _gibbs_sweeps(graph, chains, work, sweeps.start, sweeps.stop, samples) > 0:
            return None
    return samples
