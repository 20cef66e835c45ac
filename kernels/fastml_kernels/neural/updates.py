"""One step of the weights: gradient descent with momentum, or Adam (Kingma and Ba, 2015)."""

import math
from typing import NamedTuple

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    Vector,
    fma,
    lane_sum,
    lanes,
    load,
    sqrt,
    store,
    where,
    zeros,
)


class Step(NamedTuple):
    """`keep` is the momentum or Adam's β₁. Values under `tiny` become zero: subnormals are slow."""

    is_adam: bool
    is_nesterov: bool
    rate: float
    keep: float
    keep_squares: float
    epsilon: float
    alpha: float
    tiny: float


@inline
def _flushed(x: Vector, tiny: float) -> Vector:
    return where(abs(x) < tiny, 0, x)


@subroutine
def update(
    step: Step,
    number: int,
    weights: Floats,
    moments: Floats,
    gradients: Floats,
    cut: tuple[int, int, int],
    share: float,
) -> float:
    """Step against g = share·(Σ gradients + α·w), and return the penalty ½α·|w|² before it.

    `cut` is the first and last weight, and where the intercepts start, which have no penalty.
    """
    (first, last, n_coefs), width, rate, keep = cut, lanes(weights), step.rate, step.keep
    if step.is_adam:
        rate *= math.sqrt(1 - step.keep_squares ** float(number)) / (1 - keep ** float(number))
    penalty = zeros(weights, width)
    for i in range(first, last, width):
        w = load(weights, i, width)
        g = w * (step.alpha if i < n_coefs else 0.0)
        penalty = fma(g, w, penalty)
        for piece in range(len(gradients)):
            g += load(gradients, (piece, i), width)
        g, mean = _flushed(g * share, step.tiny), load(moments, (0, i), width)
        if step.is_adam:
            mean = fma(mean, keep, g * (1 - keep))
            square = load(moments, (1, i), width) * step.keep_squares
            square = _flushed(fma(g * (1 - step.keep_squares), g, square), step.tiny**2)
            store(moments, (1, i), square)
            move = mean * -rate / (sqrt(square) + step.epsilon)
        else:
            mean = mean * keep - g * rate
            move = mean * keep - g * rate if step.is_nesterov else mean
        store(moments, (0, i), _flushed(mean, step.tiny))
        store(weights, i, _flushed(w + move, step.tiny))
    return 0.5 * lane_sum(penalty)
