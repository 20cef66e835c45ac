"""Forward-backward in plain numbers, scaled at each step. It gives up where that would be wrong.

Forward, uₜ = (uₜ₋₁/zₜ₋₁ · moves) ⊙ evidenceₜ, where z is the sum of u. The bracket is the
*predicted* weight. What underflows in u is far below `LEAST_PREDICTED`, so while every state is
predicted at least that likely, nothing that was lost can matter later.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.chain.model import Chain, Evidence
from fastml_kernels.linalg.transpose import add_tile
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    LOG2_E,
    TILE_ROWS,
    Vector,
    bits,
    exp2_nonpositive,
    fma,
    lane_max,
    lane_sum,
    lanes,
    load,
    load_column,
    store,
    strip_lanes,
    where,
    zeros,
)

LEAST_TOTAL = 1e-60
# Steps whose moves are summed at a time, while they are in the first cache.
CHUNK = 64


class Runs(NamedTuple):
    """Runs of steps, of which run r is `starts[r]:starts[r + 1]`, and what is found about them.

    A long sequence is cut into runs that overlap by a step. Each hands the next its `exit`.
    """

    starts: Ints
    entry: Floats  # the log-weights of a run's first states, before their evidence
    last: Floats  # the posterior of a run's last states, or empty if nothing follows
    totals: Floats  # ln of each run's weight; NaN until it is found
    exit: Floats  # like the entry, for the last step; and then what they are all lowered by
    posteriors: Floats  # (steps, states), or empty if only the totals are wanted


@inline
def _times(line: Floats, matrix: Floats, n_states: int, j: int, like: Vector) -> Vector:
    """Return as many lanes of `line @ matrix` as `like` has, from column j.

    Four sums keep the multipliers busy.
    """
    a = b = c = d = like
    for quad in range((n_states + 3) // 4):
        i = 4 * quad
        a = fma(load(line, i, 1), load(matrix, (i, j), lanes(like)), a)
        b = fma(load(line, i + 1, 1), load(matrix, (i + 1, j), lanes(like)), b)
        c = fma(load(line, i + 2, 1), load(matrix, (i + 2, j), lanes(like)), c)
        d = fma(load(line, i + 3, 1), load(matrix, (i + 3, j), lanes(like)), d)
    return (a + b) + (c + d)


@inline
def _step_on(
    chain: Chain,
    before: Floats,
    evidence: Floats,
    inverse: float,
    u: Floats,
    exit: Floats,
    j: int,
    zero: Vector,
) -> float:
    """Write a vector of u and of its prediction. Return its sum, or NaN if that is not safe."""
    predicted = _times(before, chain.moves, chain.n_states, j, zero) * inverse
    weights = predicted * load(evidence, j, lanes(zero))
    store(u, j, weights)
    store(exit, j, predicted)
    return np.nan if bits(predicted < load(chain.floors, j, lanes(zero))) else lane_sum(weights)


@inline
def _step_back(
    chain: Chain,
    after: Floats,
    evidence: Floats,
    inverse: float,
    u: Floats,
    w: Floats,
    out: Floats,
    j: int,
    zero: Vector,
) -> None:
    beta = _times(after, chain.returns, chain.n_states, j, zero)
    store(w, j, beta * (load(evidence, j, lanes(zero)) * inverse))
    alpha = load(u, j, lanes(zero)) * inverse
    store(u, j, alpha)
    store(out, j, alpha * beta)


@inline
def _forward(
    chain: Chain, evidence: Evidence, lines: Ints, runs: Runs, u: Floats, inverses: Floats
) -> float:
    """Write u and 1/z, and the last predicted weights to the exit. Return the total, or NaN."""
    width, size, logs, top = lanes(u), u.shape[1], evidence.logs[lines[0]], -np.inf
    for j in range(0, size, width):
        top = max(top, lane_max(load(runs.entry, j, width) + load(logs, j, width)))
    sums = zeros(u, width)
    for j in range(0, size, width):
        first = exp2_nonpositive((load(runs.entry, j, width) + load(logs, j, width) - top) * LOG2_E)
        store(u, (0, j), first)
        sums += first
    z, total, product = lane_sum(sums), top + evidence.shifts[lines[0]], 1.0
    strip, n_wide = strip_lanes(u), size // strip_lanes(u) * strip_lanes(u)
    for step in range(1, len(lines)):
        t, line, inverse, product = np.uint64(step), np.uint64(lines[step]), 1 / z, product * z
        if not 1e-200 < product < 1e200:
            total, product = total + math.log(product), 1.0
        inverses[np.uint64(step - 1)] = inverse
        before = u[np.uint64(step - 1)]
        own = evidence.scaled[line]
        z = 0.0
        for j in range(0, n_wide, strip):
            z += _step_on(chain, before, own, inverse, u[t], runs.exit, j, zeros(u, strip))
        if n_wide < size:
            z += _step_on(chain, before, own, inverse, u[t], runs.exit, n_wide, zeros(u, width))
        total += evidence.shifts[line] + chain.shift
        if not z >= LEAST_TOTAL:
            return np.nan
    inverses[len(lines) - 1] = 1 / z
    runs.exit[size] = total + math.log(product) - evidence.shifts[lines[-1]]
    return total + math.log(product * z) if z else np.nan


@inline
def _backward(
    chain: Chain,
    evidence: Evidence,
    lines: Ints,
    u: Floats,
    inverses: Floats,
    w: Floats,
    out: Floats,
) -> None:
    """From the last w, write the posteriors γₜ and wₜ = γₜ/predictedₜ, and divide u by z."""
    strip, n_wide = strip_lanes(u), u.shape[1] // strip_lanes(u) * strip_lanes(u)
    for step in range(len(lines) - 2, -1, -1):
        t, after = np.uint64(step), w[np.uint64(step + 1)]
        own, inverse = evidence.scaled[np.uint64(lines[t])], inverses[t]
        for j in range(0, n_wide, strip):
            _step_back(chain, after, own, inverse, u[t], w[t], out[t], j, zeros(u, strip))
        if n_wide < u.shape[1]:
            _step_back(chain, after, own, inverse, u[t], w[t], out[t], n_wide, zeros(u, lanes(u)))


@inline
def _add_products(u: Floats, w: Floats, n_states: int, sums: Floats) -> None:
    """Add uᵀ·w."""
    width, size, columns = lanes(u), u.shape[1], u.reshape(-1, 1)
    for first in range(0, len(u), CHUNK):
        for i in range(0, n_states, TILE_ROWS):
            for j in range(0, n_states, width):
                tile = load_column(columns, first * size + i, 0) * load(w, (first, j), width)
                for t in range(first + 1, min(first + CHUNK, len(u))):
                    tile = fma(load_column(columns, t * size + i, 0), load(w, (t, j), width), tile)
                add_tile(sums, i, j, tile)


@kernel
def smooth_scaled(
    chain: Chain,
    evidence: Evidence,
    runs: Runs,
    u: Floats,
    w: Floats,
    inverses: Floats,
    sums: Floats,
) -> int:
    """Find what it safely can of the runs, and count the others.

    The expected moves of those that it finds are `moves` ⊙ what it adds to the sums.
    """
    n_left, size = 0, u.shape[1]
    for r in range(len(runs.totals)):
        start, end = runs.starts[r], runs.starts[r + 1]
        lines, last = evidence.lines[start:end], end - start - 1
        runs.totals[r] = total = _forward(chain, evidence, lines, runs, u, inverses)
        n_left += total != total
        if total == total and len(runs.posteriors):
            out, width = runs.posteriors[start:end], lanes(u)
            for j in range(0, size, width):
                own = load(u, (last, j), width) * inverses[last]
                predicted = load(runs.exit, j, width)
                own = load(runs.last, j, width) if len(runs.last) else own
                store(out, (last, j), own)
                store(w, (last, j), where(predicted > 0, own / predicted, 0))
            _backward(chain, evidence, lines, u, inverses, w, out)
            _add_products(u[:last], w[1:], chain.n_states, sums)
    for j in range(size):
        runs.exit[j] = math.log(runs.exit[j])
    return n_left
