"""Pointwise losses that are zero over a range of outputs, in the form of `pointwise.py`."""

from typing import NamedTuple

from fastml_kernels.losses.pointwise import Terms
from fastml_kernels.runtime.compilation import strategy
from fastml_kernels.runtime.simd import Vector, full_like, maximum, minimum, where


@strategy
class HingeLoss(NamedTuple):
    """max(0, margin − s·f), where s is the class's sign. The perceptron's has a margin of zero.

    At the corner the gradient is that of the sloping side, so a perceptron at zero can learn.
    """

    margin: float = 1.0

    def terms(self, target: Vector, output: Vector) -> Terms:
        sign = where(target > 0, full_like(target, 1), -1)
        violation = self.margin - sign * output
        return maximum(0, violation), where(violation < 0, 0, -sign), full_like(output, 0)


@strategy
class InsensitiveLoss(NamedTuple):
    """max(0, |f − y| − ε): Vapnik's ε-insensitive loss."""

    epsilon: float

    def terms(self, target: Vector, output: Vector) -> Terms:
        residual = output - target
        sign = where(residual < 0, full_like(residual, -1), 1)
        violation = abs(residual) - self.epsilon
        return maximum(0, violation), where(violation > 0, sign, 0), full_like(output, 0)


@strategy
class SmoothInsensitiveLoss(NamedTuple):
    """The ε-insensitive loss with rounded corners, in the violation z = |f − y| − ε.

    It is 0 up to z = 0, then z² / (2·width) until its derivative reaches `max_gradient`, and
    linear from there. With ε = 0 and a width of 1, it is Huber's loss or the squared error.
    """

    epsilon: float
    width: float
    max_gradient: float

    def terms(self, target: Vector, output: Vector) -> Terms:
        residual = output - target
        violation = abs(residual) - self.epsilon
        derivative = minimum(self.max_gradient, maximum(0, violation * (1 / self.width)))
        is_quadratic = (violation >= 0) & (derivative < self.max_gradient)
        hessian = where(is_quadratic, full_like(derivative, 1 / self.width), 0)
        value = derivative * (violation - derivative * (self.width / 2))
        return value, where(residual < 0, -derivative, derivative), hessian
