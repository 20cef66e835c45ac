"""The least point of a quadratic plus an L1 penalty, where the Hessian is formed.

Coordinate descent only has to find the signs. With those held, one linear system gives the rest,
however correlated or far from zero the columns are. A weight that reaches zero on the way leaves
the system, and its Cholesky factor is mended, not made again.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.linear.quadratic import factor_of, solver_of, with_mean
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import check_interrupt

# Turns of coordinate sweeps and a solve, and the sweeps in each.
MOST_TURNS, SWEEPS_PER_TURN = 20, 10


class Kinked(NamedTuple):
    """gradient·d + ½·dᵀSd + total·e + ½·weight·e² + prices·|z|, for z ≥ least.

    Here d is z less the start, and e = mean·d. The last unknown is the intercept, whose mean is 1.
    S leaves it out.
    """

    S: Floats
    gradient: Floats
    mean: Floats
    total: float
    weight: float
    prices: Floats
    least: Floats


@inline
def settle(value: float, slope: float, curvature: float, price: float, least: float) -> float:
    """Return the z ≥ least that minimises slope·δ + ½·curvature·δ² + price·|z|; δ = z − value."""
    pull = curvature * value - slope
    return 0.0 if abs(pull) <= price else max(least, (pull - np.sign(pull) * price) / curvature)


@kernel
def _sweep(model: Kinked, z: Floats) -> None:
    """Sweep the start z. The model's gradient is used up."""
    S, slopes, mean, total, weight, prices, least = model
    for _ in range(SWEEPS_PER_TURN):
        for j in range(len(z)):
            curvature = weight * mean[j] ** 2 + (S[j, j] if j < len(S) else 0)
            slope = slopes[j] + mean[j] * total
            change = settle(z[j], slope, curvature, prices[j], least[j]) - z[j]
            z[j], total = z[j] + change, total + weight * mean[j] * change
            if change and j < len(S):
                for k in range(len(S)):
                    slopes[k] += change * S[j, k]


@kernel
def _drop(R: Floats, j: int) -> None:
    """Make the upper triangle R the factor of RᵀR with the identity's row and column j."""
    for k in range(j + 1, len(R)):  # rotate row j into each later one
        row, rest = R[k, k:], R[j, k:]
        length = np.sqrt(row[0] ** 2 + rest[0] ** 2)
        cosine, sine = row[0] / length, rest[0] / length
        for i in range(len(row)):
            row[i], rest[i] = cosine * row[i] + sine * rest[i], cosine * rest[i] - sine * row[i]
    for k in range(len(R)):
        R[k, j] = R[j, k] = k == j


def _solve(model: Kinked, z: Floats) -> None:
    """Move the start z to the least point with its signs, or with fewer weights."""
    own = np.append(free := np.flatnonzero(z[:-1]), len(z) - 1)
    factor = factor_of(model.S.take(free, 0).take(free, 1), 0)
    inverse, w, mean, total = solver_of(factor), z[own], model.mean[free], model.total
    pull = -(model.gradient + model.prices * np.sign(z))[own]
    has_kink, step = ((model.prices > 0) | (model.least == 0))[own], np.zeros(len(own))
    for _ in own:
        check_interrupt()
        if w[-1] or not has_kink[-1]:  # the intercept moves, and takes up mean·d
            step[:-1] = inverse(pull[:-1] - pull[-1] * mean)
            step[-1] = (pull[-1] - total) / model.weight - mean @ step[:-1]
        else:
            step = with_mean(inverse, mean, model.weight)(np.append(pull[:-1], -total))
            step[-1] = 0
        crossing = np.flatnonzero((w * (w + step) < 0) & has_kink)
        reach = -w[crossing] / step[crossing]
        length = reach.min(initial=1)
        w, pull, total = w + length * step, pull * (1 - length), total * (1 - length)
        for j in crossing[reach <= length]:
            w[j] = 0
            if j < len(free):
                pull[j] = mean[j] = 0
                _drop(factor.T, j)
        if length == 1:
            break
    z[own] = w


def least_point(model: Kinked, start: Floats, accuracy: float) -> Floats:
    """Return the least point, or one at which a turn gains under `accuracy`² of all so far."""
    z, settled, gain = start.copy(), np.empty(0), 0.0

    def moved() -> Kinked:
        d = z - start
        total = float(model.total + model.weight * (model.mean @ d))
        return model._replace(gradient=model.gradient + np.append(model.S @ d[:-1], 0), total=total)

    here = moved()
    for _ in range(MOST_TURNS):
        _sweep(here, z)
        if np.array_equal(np.sign(z), settled):
            break
        _solve(moved(), z)
        here, settled, before = moved(), np.sign(z), gain
        slopes = model.gradient + here.gradient + model.mean * (model.total + here.total)
        gain = -float(slopes @ (z - start) / 2 + model.prices @ (abs(z) - abs(start)))
        if 0 <= gain - before < accuracy**2 * gain:
            break
    return z
