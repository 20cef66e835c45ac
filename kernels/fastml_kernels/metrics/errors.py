"""Weighted sums of the errors of values and of probabilities, in float64."""

import math

import numpy as np

from fastml_kernels.data.rows import CACHED_VALUES, ordered_total
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import fma, lane_sum, lanes, load_masked, zeros
from fastml_kernels.runtime.threads import spans, thread_count

_ONES = frozen(np.ones(CACHED_VALUES // 4))


@kernel
def _gap_sums(first: Floats, second: Floats, weights: Floats, out: Floats) -> None:
    """Write Σ w·e, Σ w·|e| and Σ w·e² of each line, where e = first − second."""
    width, n = lanes(out), len(weights)
    for line in range(len(first)):
        plain = absolute = squared = zeros(out, width)
        for i in range(0, n, width):
            gap = load_masked(first, (line, i), width, n - i) - load_masked(
                second, (line, i), width, n - i
            )
            weighted = gap * load_masked(weights, i, width, n - i)
            plain = plain + weighted
            absolute = absolute + abs(weighted)
            squared = fma(weighted, gap, squared)
        out[0, line] = lane_sum(plain)
        out[1, line] = lane_sum(absolute)
        out[2, line] = lane_sum(squared)


def _weights(weights: Floats | None, cut: slice) -> Floats:
    return _ONES[: cut.stop - cut.start] if weights is None else frozen(weights[cut], float)


def mean_gaps(first: Floats, second: Floats, weights: Floats | None) -> Floats:
    """Return each column's mean, mean absolute and mean squared difference. `second` broadcasts."""
    (n, k), second = first.shape, np.broadcast_to(second, first.shape)

    def add(cut: slice) -> Floats:
        _gap_sums(
            frozen(first[cut].T, float),
            frozen(second[cut].T, float),
            _weights(weights, cut),
            out := np.empty((3, k)),
        )
        return out

    total = ordered_total(add, spans(n, len(_ONES) / k), thread_count(None, 8 * n * k))
    return total / (n if weights is None else weights.sum())


@kernel
def _surprise(
    chances: Floats, labels: Ints, weights: Floats, least: float
) -> tuple[float, int, int]:
    total, n_wild, n_unsummed = 0.0, 0, 0
    for i in range(len(labels)):
        whole = 0.0
        for chance in chances[i]:
            whole, n_wild = whole + chance, n_wild + (not 0 <= chance <= 1)
        if chances.shape[1] == 1:
            own = whole if labels[i] else 1 - whole
        else:
            own = chances[i, labels[i]]
            n_unsummed += abs(whole - 1) > math.sqrt(least)
        total -= weights[i] * math.log(min(max(own, least), 1 - least))
    return total, n_wild, n_unsummed


def surprise(
    chances: Floats, labels: Ints, weights: Floats | None, least: float
) -> tuple[float, int, int]:
    """Return −Σ w·ln P(label), the values outside [0, 1], and the rows that do not sum to 1.

    One column is the chance of the second class. Chances are held `least` away from 0 and 1.
    """
    return ordered_total(
        lambda cut: _surprise(
            frozen(chances[cut], float), frozen(labels[cut], int), _weights(weights, cut), least
        ),
        spans(len(labels), len(_ONES) / chances.shape[1]),
        thread_count(None, 32 * chances.size),
    )
