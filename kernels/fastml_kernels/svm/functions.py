"""Kernel functions. Each is a metric's total between two rows, and then a finish.

| Name          | Total t              | K(x, y)              |
|---------------|----------------------|----------------------|
| linear        | x·y                  | t                    |
| poly          | x·y                  | (γ·t + coef0)^degree |
| sigmoid       | x·y                  | tanh(γ·t + coef0)    |
| rbf           | Σ (x − y)²           | exp(−γ·t)            |
| laplacian     | Σ abs(x − y)         | exp(−γ·t)            |
| chi2          | Σ (x − y)² / (x + y) | exp(−γ·t)            |
| additive_chi2 | Σ (x − y)² / (x + y) | −t                   |
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.metrics import ChiSquared, Euclidean, Manhattan, Metric, Product
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.simd import Vector, decay, fma, full_like, minimum, where
from fastml_kernels.runtime.simd.exponential import LOG2_E

POWER, TANH, DECAY = range(3)
# Below this, tanh comes from its series: 1 − e⁻²ᶻ would lose digits.
SMALL_ANGLE = 1 / 32


@inline
def _tanh(z: Vector) -> Vector:
    fall, square = decay(abs(z) * (-2 * LOG2_E)), z * z
    size = (1 - fall) / (1 + fall)
    series = fma(fma(fma(square, -17 / 315, 2 / 15), square, -1 / 3), square, 1)
    return where(square < SMALL_ANGLE**2, z * series, where(z < 0, -size, size))


@strategy
class Finish(NamedTuple):
    """z^degree, tanh z or 2ᶻ, for z = factor·total + offset. One compiled loop serves all three."""

    shape: int
    factor: float
    offset: float = 0.0
    degree: int = 1

    def of(self, totals: Vector) -> Vector:
        z = fma(totals, self.factor, self.offset)
        if self.shape == DECAY:
            return decay(minimum(0, z))
        if self.shape == TANH:
            return _tanh(z)
        power, exponent = z if self.degree & 1 else full_like(z, 1), self.degree >> 1
        while exponent:
            z = z * z
            power, exponent = power * z if exponent & 1 else power, exponent >> 1
        return power


class KernelFunction(NamedTuple):
    """A kernel function by name, with its parameters."""

    name: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1

    @property
    def metric(self) -> Metric:
        if self.name.endswith("chi2"):
            return ChiSquared()
        if self.is_radial:
            return Euclidean(1.0) if self.name == "rbf" else Manhattan()
        return Product()

    @property
    def finish(self) -> Finish:
        if self.name in ("linear", "additive_chi2"):
            return Finish(POWER, 1.0 if self.name == "linear" else -1.0)
        if self.name in ("poly", "sigmoid"):
            shape = POWER if self.name == "poly" else TANH
            return Finish(shape, float(self.gamma), float(self.coef0), int(self.degree))
        return Finish(DECAY, -LOG2_E * float(self.gamma))

    @property
    def is_radial(self) -> bool:
        """Return whether the function depends on x − y alone."""
        return self.name in ("rbf", "laplacian")

    def largest(self, square: float) -> float:
        """Return a bound of |K| between rows whose squared lengths are at most `square`."""
        shape, factor, offset, degree = self.finish
        if shape != POWER:
            return 1.0
        with np.errstate(over="ignore"):
            return float(np.float64(abs(factor) * square + abs(offset)) ** degree)
