"""The recursion in logarithms, which nothing underflows: for sums of paths, or for the best one.

    predicted[t, j] = ⊕ᵢ (alpha[t − 1, i] + move[i, j])      alpha[t] = predicted[t] + evidence[t]

⊕ is ln Σ exp, or max. `moves` is one matrix, or one for the moves into each step. Evidence that no
state can give makes the total −∞ and is passed over, so the other steps still get an answer.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.chain.forward_backward import Runs
from fastml_kernels.chain.model import Evidence
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import (
    LOG2_E,
    Vector,
    bits,
    exp2_nonpositive,
    lane_max,
    lane_sum,
    lanes,
    load,
    log,
    lowest_bit,
    maximum,
    store,
    strip_lanes,
    zeros,
)

# Alphas are brought back to zero when they drift this far, so that they keep their digits.
MOST_DRIFT = 256.0
# Each step back waits for the last, so the steps of several runs take turns.
RUNS_AT_ONCE = 4


class Lattice(NamedTuple):
    """A step's true predicted weights are those here, plus its offset."""

    predicted: Floats
    alphas: Floats
    offsets: Floats


@inline
def _term(line: Floats, moves: Floats, i: int, j: int, like: Vector) -> Vector:
    return load(line, i, 1) + load(moves, (i, j), lanes(like))


@inline
def _predict(
    line: Floats, moves: Floats, n_states: int, j: int, is_best: bool, zero: Vector
) -> Vector:
    a = b = zero - np.inf
    for quad in range((n_states + 3) // 4):
        i = 4 * quad
        a = maximum(a, maximum(_term(line, moves, i, j, a), _term(line, moves, i + 1, j, a)))
        b = maximum(b, maximum(_term(line, moves, i + 2, j, b), _term(line, moves, i + 3, j, b)))
    peak, total = maximum(a, b), zero
    if is_best:
        return peak
    for i in range(n_states):
        total += exp2_nonpositive((_term(line, moves, i, j, zero) - peak) * LOG2_E)
    return peak + log(total)


@inline
def _weigh(before: Vector, logs: Floats, predicted: Floats, alpha: Floats, j: int) -> int:
    """Write a vector of a step. Return 1 if some of it is within the drift, or 3 if above."""
    after = before + load(logs, j, lanes(before))
    store(predicted, j, before)
    store(alpha, j, after)
    return (bits(after > -MOST_DRIFT) != 0) + 2 * (bits(after > MOST_DRIFT) != 0)


@subroutine
def _settle(predicted: Floats, alpha: Floats, n_states: int) -> float:
    """Lower the alphas by their top, and return it. If it is −∞, take the prediction, or all."""
    peak = top = -np.inf
    for j in range(n_states):
        peak, top = max(peak, predicted[j]), max(top, alpha[j])
    for j in range(n_states):
        alpha[j] = alpha[j] - top if top > -np.inf else predicted[j] - peak if peak > -np.inf else 0
    return top


@kernel
def forward_logs(
    n_states: int, moves: Floats, evidence: Evidence, runs: Runs, lattice: Lattice, is_best: bool
) -> None:
    """Write the lattice and the total of each run whose total is NaN."""
    predicted, alphas, offsets = lattice
    width, size, stride = lanes(moves), moves.shape[1], int(len(moves) > 1)
    strip, n_wide = strip_lanes(moves), size // strip_lanes(moves) * strip_lanes(moves)
    for r in range(len(runs.totals)):
        if runs.totals[r] == runs.totals[r]:
            continue
        start, end, offset = runs.starts[r], runs.starts[r + 1], 0.0
        for step in range(start, end):
            t, line, reach = np.uint64(step), np.uint64(evidence.lines[np.uint64(step)]), 0
            matrix, logs, alpha = moves[np.uint64(step * stride)], evidence.logs[line], alphas[t]
            if step == start:
                for j in range(0, size, width):
                    reach |= _weigh(load(runs.entry, j, width), logs, predicted[t], alpha, j)
            else:
                before = alphas[np.uint64(step - 1)]
                for j in range(0, n_wide, strip):
                    wide = _predict(before, matrix, n_states, j, is_best, zeros(moves, strip))
                    reach |= _weigh(wide, logs, predicted[t], alpha, j)
                if n_wide < size:
                    rest = _predict(before, matrix, n_states, n_wide, is_best, zeros(moves, width))
                    reach |= _weigh(rest, logs, predicted[t], alpha, n_wide)
            offsets[t], offset = offset, offset + evidence.shifts[line]
            if reach != 1:
                offset += _settle(predicted[t], alpha, n_states)
        last, top, total = alphas[end - 1], -np.inf, 0.0
        for j in range(size):
            runs.exit[j], top = predicted[end - 1, j], max(top, last[j])
        for j in range(0 if is_best else n_states):
            total += math.exp(last[j] - top)
        runs.totals[r], runs.exit[size] = offset + top + math.log(max(total, 1.0)), offsets[end - 1]


@kernel
def backward_logs(
    n_states: int, moves: Floats, runs: Runs, chosen: Ints, lattice: Lattice, pairs: Floats
) -> None:
    """Write the posteriors of the chosen runs, and add those of their moves to `pairs`.

    P(i, j) = exp(alpha[t − 1, i] + move[i, j] − predicted[t, j]) · posterior[t, j]
    """
    (predicted, alphas, _), out = lattice, runs.posteriors
    width, size = lanes(moves), moves.shape[1]
    for r in chosen:
        start, end, top = runs.starts[r], runs.starts[r + 1], -np.inf
        for j in range(size):
            top = max(top, alphas[end - 1, j])
        for j in range(size):
            out[end - 1, j] = runs.last[j] if len(runs.last) else math.exp(alphas[end - 1, j] - top)
        for t in range(end - 1, start - 1, -1):
            total = 0.0
            for j in range(n_states):
                total += out[t, j]
            for j in range(size):
                out[t, j] /= total
            matrix, counts = moves[t * (len(moves) > 1)], pairs[t * (len(pairs) > 1)]
            for i in range(size if t > start else 0):
                sums = zeros(moves, width)
                for j in range(0, size if i < n_states else 0, width):
                    below = _term(alphas[t - 1], matrix, i, j, sums) - load(
                        predicted, (t, j), width
                    )
                    both = exp2_nonpositive(below * LOG2_E) * load(out, (t, j), width)
                    store(counts, (i, j), load(counts, (i, j), width) + both)
                    sums += both
                out[t - 1, i] = lane_sum(sums)


@inline
def _first_best(line: Floats, extra: Floats) -> int:
    """Return where the sum is greatest. A last pair of vectors may be the same one twice."""
    width, j, best, top = lanes(line), 0, 0, -np.inf
    while j < len(line):
        k = min(j + width, len(line) - width)
        low = load(line, j, width) + load(extra, j, width)
        high = load(line, k, width) + load(extra, k, width)
        peak = lane_max(maximum(low, high))
        found = j + lowest_bit(bits(low == peak) | bits(high == peak) << width)
        best, top, j = max(best, found * (peak > top)), max(top, peak), k + width
    return best


@kernel
def trace_back(returns: Floats, starts: Ints, alphas: Floats, last: int, path: Ints) -> None:
    """Write each run's best path, which ends in `last` unless that is −1. Ties go to the lowest.

    `returns` are the transposed moves. No pointers were kept: one column for each step is cheaper.
    """
    stride, n_runs = int(len(returns) > 1), len(starts) - 1
    for first in range(0, n_runs, RUNS_AT_ONCE):
        stop, longest = min(first + RUNS_AT_ONCE, n_runs), 0
        for r in range(first, stop):
            end = starts[r + 1] - 1
            path[end] = _first_best(alphas[end], alphas[end]) if last < 0 else last
            longest = max(longest, end - starts[r])
        for back in range(longest):
            for r in range(first, stop):
                step = starts[np.uint64(r + 1)] - 1 - back
                if step > starts[np.uint64(r)]:
                    column = returns[np.uint64(step * stride), np.uint64(path[np.uint64(step)])]
                    path[np.uint64(step - 1)] = _first_best(alphas[np.uint64(step - 1)], column)
