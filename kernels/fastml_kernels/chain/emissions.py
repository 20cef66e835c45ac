"""How the states of a hidden Markov model see their data, and how data are drawn from one."""

from typing import Any

import numpy as np

from fastml_kernels.chain.model import Evidence, evidence_of, widened, width_of
from fastml_kernels.linalg.transpose import transpose_matrix
from fastml_kernels.mixture.gaussians import STRIP, Gaussians
from fastml_kernels.mixture.moments import Moments
from fastml_kernels.mixture.probabilities import logs_of
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, frozen, round_up
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import lanes, load, store
from fastml_kernels.runtime.threads import check_interrupt, spans

STEPS_PER_CALL = 2**20


@kernel
def _add_lines(lines: Ints, posteriors: Floats, counts: Floats) -> None:
    width, coming = lanes(counts), lines[0]
    for t in range(len(lines)):
        line, coming = coming, lines[np.uint64(min(t + 1, len(lines) - 1))]
        for j in range(0, counts.shape[1], width):
            store(
                counts, (line, j), load(counts, (line, j), width) + load(posteriors, (t, j), width)
            )


class Symbols:
    """Each step is a column of the (states, symbols) `probabilities`, or a gap: one past them."""

    def __init__(self, probabilities: Floats, symbols: Ints) -> None:
        logs = np.vstack([logs_of(probabilities).T, np.zeros(len(probabilities))])
        self._table, self._symbols = evidence_of(widened(logs), Scratch()), symbols

    def observe(self, cut: slice, scratch: Scratch, is_scaled: bool) -> tuple[Evidence, None]:
        return Evidence(frozen(self._symbols[cut], int), *self._table[1:]), None

    def new_sums(self) -> Floats:
        """Return (symbols and the gap, padded states) counts."""
        return np.zeros(self._table.logs.shape)

    def absorb(self, cut: slice, posteriors: Floats, sums: Floats, scratch: Scratch) -> None:
        _add_lines(frozen(self._symbols[cut], int), frozen(posteriors), sums)


class Vectors:
    """Each step is a row of X, from its state's Gaussian."""

    def __init__(self, gaussians: Gaussians, X: Floats) -> None:
        self._gaussians, self._X = gaussians, X

    def observe(self, cut: slice, scratch: Scratch, is_scaled: bool) -> tuple[Evidence, None]:
        X, k = self._X[cut], self._gaussians.n_components
        table = frozen(self._gaussians.weigh(X, scratch))
        transpose_matrix(table, logs := scratch("logs", table.shape[1], width_of(k)))
        logs[:, k:] = -np.inf
        return evidence_of(logs[: len(X)], scratch, is_scaled), None

    def new_sums(self) -> Moments:
        return self._gaussians.new_sums()

    def absorb(self, cut: slice, posteriors: Floats, sums: Moments, scratch: Scratch) -> None:
        X, width = self._X[cut], posteriors.shape[1]
        transpose_matrix(
            frozen(posteriors), shares := scratch("table", width, round_up(len(X), STRIP))
        )
        if self._gaussians.has_gaps:
            shares[:, : len(X)] *= (X == X).any(axis=1)
        self._gaussians.absorb(X, shares[: self._gaussians.n_components], sums, scratch)


@kernel
def _look_up(bounds: Floats, states: Ints, draws: Floats, out: Ints) -> None:
    """Write where each draw falls in its state's line. `out` may be the states, one step on."""
    for t in range(len(draws)):
        line, low, n = bounds[states[t]], 0, bounds.shape[1]
        while n > 1:
            low, n = low + n // 2 * (line[low + n // 2 - 1] <= draws[t]), n - n // 2
        out[t] = low


def draw_from(probabilities: Floats, states: Ints, random: Any, out: Ints) -> None:
    """Draw a column for each state, by its line of probabilities."""
    bounds = probabilities.cumsum(axis=1)
    bounds = frozen(bounds / bounds[:, -1:])
    for cut in spans(len(out), STEPS_PER_CALL):
        check_interrupt()
        _look_up(bounds, frozen(states[cut]), frozen(random.random(len(out[cut]))), out[cut])


def walk(start: Floats, moves: Floats, n_steps: int, random: Any) -> Ints:
    """Return a random path."""
    path = np.full(n_steps + 1, len(moves))
    draw_from(np.vstack([moves, start]), path[:-1], random, path[1:])
    return path[1:]
