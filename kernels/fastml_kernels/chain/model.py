"""All that inference knows of a model: the weights of starts, of moves, and of each step's states.

A path's weight is their product. States are padded to whole vectors with ones of no weight.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import (
    LOG2_E,
    VECTOR_BYTES,
    exp2_nonpositive,
    lane_max,
    lanes,
    load,
    maximum,
    store,
)

# A state that can be reached must be predicted at least this likely, for plain numbers to be safe.
LEAST_PREDICTED = 1e-200


def width_of(n_states: int) -> int:
    """Return the states with their padding."""
    return round_up(int(n_states), max(4, VECTOR_BYTES // 8))


def widened(logs: Floats, n_axes: int = 1) -> Floats:
    """Return a copy whose last axes, which are of states, are padded."""
    n_states = logs.shape[-1]
    wide = aligned_empty((*logs.shape[:-n_axes], *[width_of(n_states)] * n_axes), np.float64)
    wide[:], wide[tuple(map(slice, logs.shape))] = -np.inf, logs
    return wide


class Chain(NamedTuple):
    """`logs[i, j]` is that of the move from i to j, and equals ln `moves[i, j]` + `shift`."""

    n_states: int
    start: Floats  # logarithms
    logs: Floats
    moves: Floats
    returns: Floats  # the transpose of the moves
    shift: float
    floors: Floats  # `LEAST_PREDICTED`, or 0 where no move leads


def new_chain(log_start: Floats, log_moves: Floats) -> Chain:
    """Return the chain of these log-weights."""
    logs, shift = widened(log_moves, 2), float(log_moves.max(initial=-1e300))
    moves, returns = aligned_empty((2, *logs.shape), np.float64)
    with np.errstate(under="ignore"):
        moves[:] = returns.T[:] = np.exp(logs - shift)
    start, floors = widened(log_start), LEAST_PREDICTED * (logs > -np.inf).any(axis=0)
    return Chain(
        len(log_start),
        frozen(start),
        frozen(logs),
        frozen(moves),
        frozen(returns),
        shift,
        frozen(floors),
    )


class Evidence(NamedTuple):
    """Step t's log-weights are line `lines[t]` of `logs` + `shifts`. `scaled` is exp(`logs`)."""

    lines: Ints
    logs: Floats
    scaled: Floats
    shifts: Floats


@kernel
def _shift(logs: Floats, scaled: Floats, shifts: Floats) -> None:
    width = lanes(logs)
    for t in range(len(logs)):
        peak = load(logs, (t, 0), width)
        for j in range(width, logs.shape[1], width):
            peak = maximum(peak, load(logs, (t, j), width))
        shifts[t] = top = max(lane_max(peak), -1e308)
        for j in range(0, logs.shape[1], width):
            store(logs, (t, j), load(logs, (t, j), width) - top)
    line, out = logs.reshape(-1), scaled.reshape(-1)
    for i in range(0, len(out), width):
        store(out, i, exp2_nonpositive(load(line, i, width) * LOG2_E))


def evidence_of(logs: Floats, scratch: Scratch, is_scaled: bool = True) -> Evidence:
    """Return the evidence of padded logarithms, a line to a step. They are shifted in place."""
    scaled = scratch("scaled", len(logs) * is_scaled, logs.shape[1])
    shifts = scratch("shifts", len(logs))
    _shift(logs, scaled, shifts)
    return Evidence(*map(frozen, (np.arange(len(logs)), logs, scaled, shifts)))
