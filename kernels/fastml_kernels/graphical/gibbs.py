"""Gibbs sampling: each variable in turn is drawn from its distribution given all the others."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.graphical.factors import Factor
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.streams import uniform
from fastml_kernels.runtime.threads import check_interrupt, spans

LOOKUPS_PER_CALL = 2**23


class Links(NamedTuple):
    """Variable v is in `factors[starts[v]:starts[v + 1]]`, where a state is `strides` entries."""

    sizes: Ints
    starts: Ints
    factors: Ints
    strides: Ints
    origins: Ints  # where each factor's table starts
    logs: Floats  # all the tables, end to end


class Chains(NamedTuple):
    """Chains that run one after another. Each keeps `length` sweeps, one of every `thin`."""

    starts: Ints  # (n_chains, n_variables)
    length: int
    burn_in: int
    thin: int
    seed: int


@inline
def draw_state(logs: Floats, chance: float) -> int:
    """Return the state on which a uniform number falls. The log-weights are overwritten."""
    top, total, state = -np.inf, 0.0, 0
    for s in range(len(logs)):
        top = max(top, logs[s])
    for s in range(len(logs)):
        logs[s] = total = total + math.exp(logs[s] - top)
    for s in range(len(logs) - 1):
        state += logs[s] <= chance * total
    return state


@inline
def _start(links: Links, start: Ints, states: Ints, places: Ints) -> None:
    for f in range(len(places)):
        places[f] = links.origins[f]
    for v in range(len(states)):
        states[v] = start[v]
        for k in range(links.starts[v], links.starts[v + 1]):
            places[links.factors[k]] += start[v] * links.strides[k]


@kernel
def _sweep(
    links: Links,
    chains: Chains,
    states: Ints,
    places: Ints,
    first: int,
    last: int,
    workspace: Floats,
    out: Ints,
) -> int:
    """Run some sweeps, keep those that are due, and count the zero factors that kept ones meet.

    Sweeps are numbered through all the chains. `places` are the factors' current entries. Only the
    states that meet the fewest zeros are drawn, which leads out of an impossible start.
    """
    n_kept_zeros, per_chain = 0, chains.burn_in + chains.length * chains.thin
    for sweep in range(first, last):
        chain, step = sweep // per_chain, sweep % per_chain
        if step == 0:
            _start(links, chains.starts[chain], states, places)
        for v in range(len(states)):
            logs, zeros, fewest = workspace[0, : links.sizes[v]], workspace[1], np.inf
            begin, end, old = links.starts[v], links.starts[v + 1], states[v]
            for s in range(len(logs)):
                total, n_zeros = 0.0, 0.0
                for k in range(begin, end):
                    entry = links.logs[places[links.factors[k]] + (s - old) * links.strides[k]]
                    total = total + (entry if entry > -np.inf else 0)
                    n_zeros = n_zeros + (entry == -np.inf)
                logs[s], zeros[s], fewest = total, n_zeros, min(fewest, n_zeros)
            for s in range(len(logs)):
                logs[s] = logs[s] if zeros[s] == fewest else -np.inf
            states[v] = draw_state(logs, uniform(chains.seed, sweep * len(states) + v))
            for k in range(begin, end):
                places[links.factors[k]] += (states[v] - old) * links.strides[k]
        if step >= chains.burn_in and (step - chains.burn_in + 1) % chains.thin == 0:
            row = chain * chains.length + (step - chains.burn_in) // chains.thin
            for v in range(len(states)):
                out[row, v] = states[v]
            for place in places:
                n_kept_zeros += links.logs[place] == -np.inf
    return n_kept_zeros


def _links(factors: Sequence[Factor], sizes: Sequence[int]) -> Links:
    triples = [
        (v, f, math.prod(factor.logs.shape[axis + 1 :]))
        for f, factor in enumerate(factors)
        for axis, v in enumerate(factor.scope)
    ]
    variables, owners, strides = np.array(sorted(triples), int).reshape(-1, 3).T
    starts = variables.searchsorted(range(len(sizes) + 1))
    origins = np.cumsum([0, *(factor.logs.size for factor in factors)])[:-1]
    logs = np.concatenate([[], *(factor.logs.ravel() for factor in factors)])
    return Links(*map(frozen, (np.array(sizes, int), starts, owners, strides, origins, logs)))


def gibbs(
    factors: Sequence[Factor],
    sizes: Sequence[int],
    starts: Ints,
    length: int,
    burn_in: int,
    thin: int,
    seed: int,
) -> Ints | None:
    """Return `length` samples of a chain from each of the (n_chains, n_variables) starts, in turn.

    Return None if some burn-in reached no possible assignment.
    """
    links, chains = _links(factors, sizes), Chains(frozen(starts, int), length, burn_in, thin, seed)
    states, places = np.empty(len(sizes), int), np.empty(len(factors), int)
    out, workspace = (
        np.empty((len(starts) * length, len(sizes)), np.int32),
        np.empty((2, max(sizes))),
    )
    lookups = int((links.sizes * (np.diff(links.starts) + 8)).sum())
    for cut in spans(len(starts) * (burn_in + length * thin), LOOKUPS_PER_CALL / lookups):
        check_interrupt()
        if _sweep(links, chains, states, places, cut.start, cut.stop, workspace, out):
            return None
    return out
