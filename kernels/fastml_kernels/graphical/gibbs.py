"""Gibbs sampling: each variable in turn is drawn from its distribution given all the others."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.graphical.factors import Factor
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.streams import uniform
from fastml_kernels.runtime.threads import checkpoint

LOOKUPS_PER_CALL = 2**23


class Links(NamedTuple):
    """Variable v is in `factors[starts[v]:starts[v + 1]]`, where a state is `strides` entries."""

    sizes: Ints
    starts: Ints
    factors: Ints
    strides: Ints
    logs: Floats  # all the tables, end to end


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


@kernel
def _sweep(
    links: Links,
    states: Ints,
    places: Ints,
    seed: int,
    first: int,
    last: int,
    room: Floats,
    out: Ints,
    burn_in: int,
    thin: int,
) -> int:
    """Run some sweeps, keep those that are due, and count the zero factors that kept ones meet.

    `places` are the factors' current entries. Only the states that meet the fewest zeros are drawn,
    which leads out of an impossible start.
    """
    n_kept_zeros = 0
    for sweep in range(first, last):
        for v in range(len(states)):
            logs, zeros, fewest = room[0, : links.sizes[v]], room[1], np.inf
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
            states[v] = draw_state(logs, uniform(seed, sweep * len(states) + v))
            for k in range(begin, end):
                places[links.factors[k]] += (states[v] - old) * links.strides[k]
        if sweep >= burn_in and (sweep - burn_in + 1) % thin == 0:
            for v in range(len(states)):
                out[(sweep - burn_in) // thin, v] = states[v]
            for place in places:
                n_kept_zeros += links.logs[place] == -np.inf
    return n_kept_zeros


def gibbs(
    factors: Sequence[Factor],
    sizes: Sequence[int],
    evidence: Mapping[int, int],
    start: Ints,
    n_samples: int,
    burn_in: int,
    thin: int,
    seed: int,
    advance: Advance = silent,
) -> Ints | None:
    """Return (samples, variables) states, or None if the burn-in reached no possible assignment."""
    factors, states = [f.given(evidence) for f in factors], np.array(start, int)
    states[list(evidence)] = 0
    triples = [
        (v, f, math.prod(factor.logs.shape[axis + 1 :]))
        for f, factor in enumerate(factors)
        for axis, v in enumerate(factor.scope)
    ]
    variables, owners, strides = np.array(sorted(triples), int).reshape(-1, 3).T
    places = np.cumsum([0, *(factor.logs.size for factor in factors)])[:-1]
    np.add.at(places, owners, states[variables] * strides)
    free = np.array([1 if v in evidence else size for v, size in enumerate(sizes)], int)
    peaks = (factor.logs.max(initial=-1e300) for factor in factors)
    logs = np.concatenate(
        [[], *(f.logs.ravel() - peak for f, peak in zip(factors, peaks, strict=True))]
    )
    links = Links(
        *map(frozen, (free, variables.searchsorted(range(len(sizes) + 1)), owners, strides, logs))
    )
    out, room = np.empty((n_samples, len(sizes)), int), np.empty((2, free.max(initial=1)))
    per_call = max(1, LOOKUPS_PER_CALL // int(1 + free[variables].sum() + 8 * free.sum()))
    n_sweeps = burn_in + n_samples * thin
    for first in range(0, n_sweeps, per_call):
        checkpoint()
        last = min(first + per_call, n_sweeps)
        if _sweep(links, states, places, seed, first, last, room, out, burn_in, thin):
            return None
        advance(last - first)
    out[:, list(evidence)] = list(evidence.values())
    return out
