"""Kernel functions. Each is a sum t over the features of two samples, and a transform of that sum.

| Name          | Sum t                | K(x, y)              |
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
from fastml_kernels.runtime.simd import Vector, exp2_nonpositive, fma, full_like, minimum, where
from fastml_kernels.runtime.simd.exponential import LOG2_E

# The kinds of `KernelTransform`.
POWER, TANH, EXPONENTIAL = range(3)
# Below this, tanh comes from its Taylor series, because 1 − e⁻²ᶻ would lose digits.
MAX_TANH_SERIES_ARGUMENT = 1 / 32


@inline
def _tanh(z: Vector) -> Vector:
    exponential = exp2_nonpositive(abs(z) * (-2 * LOG2_E))
    magnitude = (1 - exponential) / (1 + exponential)
    square = z * z
    series = fma(fma(fma(square, -17 / 315, 2 / 15), square, -1 / 3), square, 1)
    is_small = square < MAX_TANH_SERIES_ARGUMENT**2
    return where(is_small, z * series, where(z < 0, -magnitude, magnitude))


@inline
def _integer_power(z: Vector, degree: int) -> Vector:
    """Return z^degree, by repeated squaring."""
    power = z if degree & 1 else full_like(z, 1)
    exponent = degree >> 1
    while exponent:
        z = z * z
        if exponent & 1:
            power = power * z
        exponent >>= 1
    return power


@strategy
class KernelTransform(NamedTuple):
    """The map from a sum t to a kernel value: z^degree, tanh z or 2ᶻ, with z = factor·t + offset.

    The kind is a field rather than a class, so that one compiled loop serves all three.
    """

    kind: int
    factor: float
    offset: float = 0.0
    degree: int = 1

    def kernel_values(self, totals: Vector) -> Vector:
        z = fma(totals, self.factor, self.offset)
        if self.kind == EXPONENTIAL:
            return exp2_nonpositive(minimum(0, z))
        if self.kind == TANH:
            return _tanh(z)
        return _integer_power(z, self.degree)


IDENTITY_TRANSFORM = KernelTransform(POWER, 1.0)


class KernelFunction(NamedTuple):
    """A kernel function's name and parameters."""

    name: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1

    @property
    def metric(self) -> Metric:
        """The metric that computes the sum t."""
        if self.name.endswith("chi2"):
            return ChiSquared()
        if self.name == "rbf":
            return Euclidean(1.0)
        if self.name == "laplacian":
            return Manhattan()
        return Product()

    @property
    def transform(self) -> KernelTransform:
        """The map from the sum t to the kernel's value."""
        if self.name == "linear":
            return IDENTITY_TRANSFORM
        if self.name == "additive_chi2":
            return KernelTransform(POWER, -1.0)
        if self.name in ("poly", "sigmoid"):
            return KernelTransform(
                kind=POWER if self.name == "poly" else TANH,
                factor=float(self.gamma),
                offset=float(self.coef0),
                degree=int(self.degree),
            )
        return KernelTransform(EXPONENTIAL, -LOG2_E * float(self.gamma))

    @property
    def is_radial(self) -> bool:
        """Whether K(x, y) depends on x − y alone."""
        return self.name in ("rbf", "laplacian")

    def max_value(self, max_squared_norm: float) -> float:
        """Return a bound on |K(x, y)|, given a bound on |x|² and |y|²."""
        transform = self.transform
        if transform.kind != POWER:
            return 1.0
        with np.errstate(over="ignore"):
            max_z = np.float64(abs(transform.factor) * max_squared_norm + abs(transform.offset))
            return float(max_z**transform.degree)
