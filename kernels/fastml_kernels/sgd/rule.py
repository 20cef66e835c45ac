"""What a step of stochastic gradient descent follows: a loss, a penalty and a learning rate.

All three are chosen at run time, so one compiled loop serves every setting. The CPU predicts those
branches, since they never change.
"""

import math
from typing import NamedTuple

from fastml_kernels.losses.piecewise import HingeLoss, InsensitiveLoss, SmoothInsensitiveLoss
from fastml_kernels.losses.pointwise import LogisticLoss, SmoothHingeLoss
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    exp,
    first_lane,
    full_like,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    load_masked,
    log,
    store,
    where,
    zeros,
)

HINGE, SMOOTH_HINGE, LOGISTIC, INSENSITIVE, SMOOTH_INSENSITIVE = range(5)
CONSTANT, OPTIMAL, INVSCALING, ADAPTIVE, PA1, PA2 = range(6)
SCHEDULES = {
    "constant": CONSTANT,
    "optimal": OPTIMAL,
    "invscaling": INVSCALING,
    "adaptive": ADAPTIVE,
    "pa1": PA1,
    "pa2": PA2,
}


class Loss(NamedTuple):
    """One of the table's losses, with the fields that it may take."""

    kind: int
    corner: float = 0.0  # the hinge's margin, or ε
    width: float = 1.0
    max_gradient: float = 1.0


def losses(epsilon: float) -> dict[str, Loss]:
    """Return the losses by scikit-learn's names. `epsilon` is also Huber's δ."""
    return {
        "hinge": Loss(HINGE, corner=1.0),
        "perceptron": Loss(HINGE, corner=0.0),
        "squared_hinge": Loss(SMOOTH_HINGE, width=0.5, max_gradient=math.inf),
        "modified_huber": Loss(SMOOTH_HINGE, width=0.5, max_gradient=4.0),
        "log_loss": Loss(LOGISTIC),
        "squared_error": Loss(SMOOTH_INSENSITIVE, max_gradient=math.inf),
        "huber": Loss(SMOOTH_INSENSITIVE, max_gradient=epsilon),
        "epsilon_insensitive": Loss(INSENSITIVE, corner=epsilon),
        "squared_epsilon_insensitive": Loss(SMOOTH_INSENSITIVE, epsilon, 0.5, math.inf),
    }


class Rule(NamedTuple):
    """The loss, the penalty ½·l2·‖w‖² + l1·‖w‖₁, and the size of each step."""

    loss: Loss
    l2: float = 0.0
    l1: float = 0.0
    schedule: int = CONSTANT
    eta0: float = 1.0  # the first learning rate, which `OPTIMAL` takes from `alpha` instead
    alpha: float = 1.0
    power_t: float = 0.5
    intercept_rate: float = 1.0  # the intercept's learning rate, as a fraction of w's
    first_averaged: float = math.inf  # the step from which the models are averaged
    max_loss: float = math.inf  # a row of so much loss is checked for a step that overshoots
    max_fraction: float = math.inf  # of the way to its own row's minimum, that a step may go


@inline
def loss_at(loss: Loss, target: float, output: float, like: Floats) -> tuple[float, float, float]:
    """Return one row's loss, gradient and Hessian. `like` is any array of float64.

    The logistic loss is given as zero. No step needs it, and `logistic_loss_sum` is much quicker.
    """
    y, f = full_like(zeros(like, 1), target), full_like(zeros(like, 1), output)
    if loss.kind == HINGE:
        value, gradient, hessian = HingeLoss(loss.corner).terms(y, f)
    elif loss.kind == SMOOTH_INSENSITIVE:
        smooth = SmoothInsensitiveLoss(loss.corner, loss.width, loss.max_gradient)
        value, gradient, hessian = smooth.terms(y, f)
    elif loss.kind == LOGISTIC:
        _, gradient, hessian = LogisticLoss(0.0).terms(y, f)
        value = zeros(like, 1)
    elif loss.kind == SMOOTH_HINGE:
        value, gradient, hessian = SmoothHingeLoss(loss.width, loss.max_gradient).terms(y, f)
    else:
        value, gradient, hessian = InsensitiveLoss(loss.corner).terms(y, f)
    return first_lane(value), first_lane(gradient), first_lane(hessian)


@subroutine
def logistic_loss_sum(margins: Floats) -> float:
    """Return Σ ln(1 + e⁻ᵐ) over the margins m = y·f."""
    width = lanes(margins)
    total = zeros(margins, width)
    for i in range(0, len(margins), width):
        count = len(margins) - i
        outputs = load_masked(margins, i, width, count)
        value, _, _ = LogisticLoss(0.0).terms(full_like(outputs, 1), outputs)
        total += where(lane_numbers(value) < count, value, 0)
    return lane_sum(total)


@subroutine
def write_learning_rates(rule: Rule, eta: float, t: float, rates: Floats) -> None:
    """Write the learning rates of steps t, t + 1, ... to `rates`, a whole number of vectors.

    `OPTIMAL` is Bottou's 1 / (α·(t₀ + t − 1)), with t₀ = α^−¾. `INVSCALING` is η / t^power_t.
    """
    if rule.schedule == OPTIMAL:
        t0 = 1 / (math.sqrt(1 / math.sqrt(rule.alpha)) * rule.alpha)
        for k in range(len(rates)):
            rates[k] = 1 / (rule.alpha * (t0 + (t + k) - 1))
    elif rule.schedule == INVSCALING:
        for k in range(len(rates)):
            rates[k] = t + k
        for k in range(0, len(rates), lanes(rates)):
            store(rates, k, exp(log(load(rates, k, lanes(rates))) * -rule.power_t) * eta)
    else:
        for k in range(len(rates)):
            rates[k] = eta
