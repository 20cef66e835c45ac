"""The table of pointwise losses L(y, f), of a target y and a model's raw output f.

Each loss is a strategy. Its `terms` takes SIMD vectors of targets and outputs, and returns L, the
gradient ∂L/∂f and the Hessian ∂²L/∂f². It is inlined, so a term that the caller drops costs
nothing. For two classes, the positive class has the target 1 and the negative class 0 or −1.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.runtime.arrays import Floats, frozen
from fastml_kernels.runtime.compilation import inline, kernel, strategy
from fastml_kernels.runtime.simd import (
    LOG2_E,
    Vector,
    exp,
    exp2_nonpositive,
    full_like,
    lanes,
    load_masked,
    log,
    maximum,
    minimum,
    store_masked,
    where,
)

Terms: TypeAlias = tuple[Vector, Vector, Vector]  # the loss, its gradient and its Hessian

# Exponents are capped here, so that sums of very many exponentials stay finite in float64.
MAX_EXPONENT = 650.0


@inline
def sigmoid(z: Vector) -> Vector:
    """Return 1 / (1 + e⁻ᶻ), without overflow."""
    small = exp2_nonpositive(abs(z) * -LOG2_E)  # exp(−|z|)
    return where(z > 0, 1, small) / (small + 1)


@strategy
class SquaredLoss(NamedTuple):
    """½·scale·(f − y)²."""

    scale: float = 1.0

    def terms(self, target: Vector, output: Vector) -> Terms:
        """Return the loss, its gradient and its Hessian."""
        residual = output - target
        gradient = residual * self.scale
        return gradient * residual * 0.5, gradient, full_like(gradient, self.scale)


@strategy
class HuberLoss(NamedTuple):
    """½·r² for a residual r = f − y within ±δ, and δ·(|r| − δ/2) beyond.

    The Hessian is given as its upper bound, 1, so that a Newton step is always defined.
    """

    delta: float

    def terms(self, target: Vector, output: Vector) -> Terms:
        residual = output - target
        gradient = minimum(self.delta, maximum(-self.delta, residual))
        return gradient * (residual - gradient * 0.5), gradient, full_like(gradient, 1)


@strategy
class PinballLoss(NamedTuple):
    """scale·q·(y − f) where f < y, and scale·(1 − q)·(f − y) elsewhere, for the quantile q.

    Absolute error is q = ½ with a scale of 2. The loss has no curvature: its Hessian is given as 1.
    """

    quantile: float
    scale: float = 1.0

    def terms(self, target: Vector, output: Vector) -> Terms:
        residual = output - target
        below = full_like(residual, -self.quantile * self.scale)
        above = full_like(residual, (1 - self.quantile) * self.scale)
        gradient = where(residual < 0, below, where(residual > 0, above, 0))
        return gradient * residual, gradient, full_like(gradient, 1)


@strategy
class PoissonLoss(NamedTuple):
    """eᶠ − y·f: the negative log-likelihood of a count of mean eᶠ, less a constant."""

    max_exponent: float = MAX_EXPONENT

    def terms(self, target: Vector, output: Vector) -> Terms:
        mean = exp(minimum(self.max_exponent, output))
        return mean - target * output, mean - target, mean


@strategy
class GammaLoss(NamedTuple):
    """y·e⁻ᶠ + f: the negative log-likelihood of a gamma variable of mean eᶠ, less a constant."""

    max_exponent: float = MAX_EXPONENT

    def terms(self, target: Vector, output: Vector) -> Terms:
        ratio = target * exp(minimum(self.max_exponent, -output))
        return ratio + output, 1 - ratio, ratio


@strategy
class TweedieLoss(NamedTuple):
    """y·μ¹⁻ᵖ/(p − 1) + μ²⁻ᵖ/(2 − p), for the mean μ = eᶠ and a power p between 1 and 2.

    It is the negative log-likelihood, less a constant, of a Poisson sum of gamma variables, whose
    variance is proportional to μᵖ.
    """

    power: float
    max_exponent: float = MAX_EXPONENT

    def terms(self, target: Vector, output: Vector) -> Terms:
        above_one = self.power - 1
        below_two = 2 - self.power
        observed = target * exp(minimum(self.max_exponent, output * -above_one))
        expected = exp(minimum(self.max_exponent, output * below_two))
        value = observed * (1 / above_one) + expected * (1 / below_two)
        return value, expected - observed, observed * above_one + expected * below_two


@strategy
class LogisticLoss(NamedTuple):
    """−y·ln p − (1 − y)·ln(1 − p), where p = sigmoid(f). The target may be a probability.

    The Hessian p·(1 − p) is raised to `min_hessian`. Every term keeps its relative precision when
    p is within rounding of 0 or 1, because 1 − p is never found by subtraction.
    """

    min_hessian: float = 0.0

    def terms(self, target: Vector, output: Vector) -> Terms:
        y = maximum(0, target)
        odds = exp2_nonpositive(abs(output) * -LOG2_E)  # of the less likely class: exp(−|f|)
        total = odds + 1
        likelier = 1 / total
        less_likely = odds * likelier
        # The target's mass on each of those two classes.
        on_likelier, on_less_likely = where(output > 0, y, 1 - y), where(output > 0, 1 - y, y)
        rounded_away = (odds - (total - 1)) * likelier  # turns log(total) into log1p(odds)
        value = on_less_likely * abs(output) + log(total) + rounded_away
        away_from_zero = on_less_likely * likelier - on_likelier * less_likely
        gradient = where(output > 0, away_from_zero, -away_from_zero)
        return value, gradient, maximum(self.min_hessian, less_likely * likelier)


@strategy
class ExponentialLoss(NamedTuple):
    """exp(−s·f), where s is the class's sign, ±1: the loss that AdaBoost minimises."""

    max_exponent: float = MAX_EXPONENT

    def terms(self, target: Vector, output: Vector) -> Terms:
        sign = where(target > 0, full_like(target, 1), -1)
        value = exp(minimum(self.max_exponent, -sign * output))
        return value, -sign * value, value


@strategy
class SmoothHingeLoss(NamedTuple):
    """A hinge with a rounded corner, in the violation z = |y| − sign(y)·f of the margin |y|.

    It is 0 up to z = 0, then z² / (2·width) until its derivative reaches `max_gradient`, and
    linear from there. Here the negative class needs a negative target.
    """

    width: float
    max_gradient: float

    def terms(self, target: Vector, output: Vector) -> Terms:
        sign = where(target < 0, full_like(target, -1), 1)
        violation = sign * (target - output)
        derivative = minimum(self.max_gradient, maximum(0, violation * (1 / self.width)))
        is_quadratic = (derivative > 0) & (derivative < self.max_gradient)
        hessian = where(is_quadratic, full_like(derivative, 1 / self.width), 0)
        value = derivative * (violation - derivative * (self.width / 2))
        return value, -sign * derivative, hessian


SQUARED_HINGE = SmoothHingeLoss(width=0.5, max_gradient=np.inf)  # max(0, z)²


@kernel
def _write_terms(
    loss: Any, y: Floats, outputs: Floats, values: Floats, gradients: Floats, hessians: Floats
) -> None:
    """Write L(y[i], outputs[i]) and its two derivatives. All arrays are (n_samples,)."""
    width = lanes(outputs)
    for i in range(0, len(y), width):
        count = len(y) - i
        target, output = load_masked(y, i, width, count), load_masked(outputs, i, width, count)
        value, gradient, hessian = loss.terms(target, output)
        store_masked(values, i, value, count)
        store_masked(gradients, i, gradient, count)
        store_masked(hessians, i, hessian, count)


def loss_terms(loss: Any, y: Floats, outputs: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each row's loss, gradient and Hessian, for one of this module's losses."""
    values, gradients, hessians = np.empty((3, len(y)))
    _write_terms(loss, frozen(y, float), frozen(outputs, float), values, gradients, hessians)
    return values, gradients, hessians
