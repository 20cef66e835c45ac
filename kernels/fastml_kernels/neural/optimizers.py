"""The weight update of stochastic gradient descent with momentum, and of Adam."""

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

# The rows of `moments`, which is (2, n_weights). SGD's velocity is its first moment.
FIRST_MOMENT, SECOND_MOMENT = range(2)


class Optimizer(NamedTuple):
    """The hyperparameters of one update."""

    is_adam: bool = False
    is_nesterov: bool = False
    learning_rate: float = 0.0
    beta_1: float = 0.0  # Adam's β₁, or SGD's momentum
    beta_2: float = 0.0
    epsilon: float = 0.0
    alpha: float = 0.0  # the L2 penalty
    flush_below: float = 0.0  # smaller values become zero, because subnormal numbers are slow


NO_UPDATE = Optimizer()


class WeightRange(NamedTuple):
    """The weights to update, in whole vectors. Those from `n_coefs` on have no penalty."""

    start: int
    stop: int
    n_coefs: int


@inline
def _flush_to_zero(x: Vector, threshold: float) -> Vector:
    return where(abs(x) < threshold, 0, x)


@inline
def adam_step(optimizer: Optimizer, step_size: float, g: Vector, moments: Floats, i: int) -> Vector:
    """Update Adam's moments from weight i on, and return the step (Kingma and Ba, 2015).

    m ← β₁·m + (1 − β₁)·g,     v ← β₂·v + (1 − β₂)·g²,     step = −step_size·m / (√v + ε)
    """
    beta_1, beta_2, width = optimizer.beta_1, optimizer.beta_2, lanes(g)
    m = fma(load(moments, (FIRST_MOMENT, i), width), beta_1, g * (1 - beta_1))
    v = fma(g * (1 - beta_2), g, load(moments, (SECOND_MOMENT, i), width) * beta_2)
    v = _flush_to_zero(v, optimizer.flush_below**2)
    store(moments, (FIRST_MOMENT, i), _flush_to_zero(m, optimizer.flush_below))
    store(moments, (SECOND_MOMENT, i), v)
    return m * -step_size / (sqrt(v) + optimizer.epsilon)


@inline
def momentum_step(optimizer: Optimizer, g: Vector, moments: Floats, i: int) -> Vector:
    """Update the velocity from weight i on, u ← μ·u − η·g, and return the step.

    That is u for classical momentum, and μ·u − η·g for Nesterov's.
    """
    momentum, learning_rate = optimizer.beta_1, optimizer.learning_rate
    velocity = load(moments, (FIRST_MOMENT, i), lanes(g)) * momentum - g * learning_rate
    store(moments, (FIRST_MOMENT, i), _flush_to_zero(velocity, optimizer.flush_below))
    return velocity * momentum - g * learning_rate if optimizer.is_nesterov else velocity


@subroutine
def update_weights(
    optimizer: Optimizer,
    t: int,
    weights: Floats,
    moments: Floats,
    gradients: Floats,
    span: WeightRange,
    scale: float,
) -> float:
    """Make update number t, from 1, for the gradient g = scale·(Σ gradients + α·w).

    `gradients` is (n_shards, n_weights). Return the penalty ½·α·|w|² before the update.
    """
    width, step_size = lanes(weights), optimizer.learning_rate
    if optimizer.is_adam:  # the bias correction
        first_bias = 1 - optimizer.beta_1 ** float(t)
        second_bias = 1 - optimizer.beta_2 ** float(t)
        step_size *= math.sqrt(second_bias) / first_bias
    penalty = zeros(weights, width)
    for i in range(span.start, span.stop, width):
        w = load(weights, i, width)
        g = w * (optimizer.alpha if i < span.n_coefs else 0.0)
        penalty = fma(g, w, penalty)
        for shard in range(len(gradients)):
            g += load(gradients, (shard, i), width)
        g = _flush_to_zero(g * scale, optimizer.flush_below)
        if optimizer.is_adam:
            step = adam_step(optimizer, step_size, g, moments, i)
        else:
            step = momentum_step(optimizer, g, moments, i)
        store(weights, i, _flush_to_zero(w + step, optimizer.flush_below))
    return 0.5 * lane_sum(penalty)
