"""The data term's quadratic model, and the ways to solve with it.

About the rows' curvature-weighted mean m, a step (d, db) changes the data term by

    gradient·d + ½·dᵀSd  +  total·e + ½·weight·e²,      e = m·d + db

where S is the centred Hessian. Far from zero m is huge, so m·mᵀ is never added to S: it would
swamp it. A step instead carries μ = m·d beside d, and a gradient its part along m.
"""

import operator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from fastml_kernels.linear.data_term import DataTerm, Slope
from fastml_kernels.optimize.directions import Operator
from fastml_kernels.runtime.arrays import Floats

# The Hessian is formed for this many columns, and for up to `MOST_COLUMNS` if factorising it takes
# no more multiply-adds than `PASSES` over the data. Otherwise only its products are.
FEW_COLUMNS, MOST_COLUMNS, PASSES = 128, 1024, 100
# Forming it takes as long as one pass for so many columns.
COLUMNS_PER_PASS = 32
# A running Hessian is summed afresh once subtraction has left this share of a column, or if that
# takes fewer multiply-adds than the Python around a change.
WORN, FEW_PRODUCTS = 1e-4, 2**21
# Rounding in a Hessian, as a share of its diagonal.
ROUNDING = 1e-13
EXTRA_RIDGES = (0, *np.geomspace(ROUNDING, MOST_COLUMNS, 8))
# Conjugate gradients may take so many steps for each digit beyond the first.
STEPS_PER_DIGIT = 500


class Quadratic(NamedTuple):
    """The model. `matrix` is S if it was formed."""

    gradient: Floats
    total: float
    weight: float
    mean: Floats
    diagonal: Floats
    times: Operator
    matrix: Floats | None


def is_narrow(shape: tuple[int, int], size: int) -> bool:
    """Return whether to form the Hessian of data of this shape and number of stored values."""
    return shape[1] <= FEW_COLUMNS or (
        shape[1] <= MOST_COLUMNS and shape[1] ** 3 <= 3 * PASSES * size
    )


class Modeller:
    """Builds models. A formed Hessian is kept, and changed by the rows whose curvature has.

    A lazy one forms that of many columns only once a step without it has cost more. In a fixed
    one, each row's curvature is always its weight.
    """

    def __init__(self, data: DataTerm, is_lazy: bool = False, is_fixed: bool = False) -> None:
        self._is_fixed = is_fixed
        self._data, self._may_form = data, is_narrow(data.source.shape, data.source.size)
        self._is_narrow = self._may_form and (not is_lazy or data.source.shape[1] <= FEW_COLUMNS)
        self._sums: tuple[Floats, Floats, float] | None = None
        self._peak = np.zeros(0)

    def _hessian(self) -> tuple[Floats, Floats, float]:
        if self._sums and self._data.n_curved * len(self._peak) ** 2 > FEW_PRODUCTS:
            outer, sums, weight = map(operator.add, self._sums, self._data.new_products(False))
            diagonal = np.append(outer.diagonal(), weight)
            self._sums, self._peak = (outer, sums, weight), np.maximum(self._peak, diagonal)
            if (diagonal >= WORN * self._peak).all():
                return self._sums
        outer, _, weight = self._sums = self._data.new_products(afresh=True)
        self._peak = np.append(outer.diagonal(), weight)
        return self._sums

    def borrow(self, other: "Modeller") -> None:
        """Hold the Hessian of a like problem, whose origin is the same."""
        self._sums = other._sums

    def at(self, slope: Slope, is_held: bool = False) -> Quadratic:
        """Return the model at the point that was last evaluated, with a new or the held Hessian."""
        self._is_narrow |= (
            self._may_form and self._data.n_passes > len(slope.gradient) / COLUMNS_PER_PASS
        )
        self._data.n_passes = 0
        if (is_held or self._is_fixed) and self._sums:
            second, sums, weight = self._sums
        elif self._is_narrow:
            second, sums, weight = self._hessian()
        else:
            data = self._data
            second, sums, weight = data.moments_of_weights if self._is_fixed else data.moments()
        offset = sums / (weight or 1)
        first = (
            slope.gradient - offset * slope.total,
            slope.total,
            weight,
            self._data.origin + offset,
        )
        if not self._is_narrow:
            diagonal = np.maximum(second - offset * sums, 0)
            return Quadratic(
                *first, diagonal, lambda v: self._data.times(v, -float(offset @ v)), None
            )
        matrix = second - np.outer(offset, sums)
        diagonal = np.maximum(matrix.diagonal(), 0) + ROUNDING * second.diagonal()
        np.fill_diagonal(matrix, diagonal)
        return Quadratic(*first, diagonal, matrix.dot, matrix)


def factor_of(matrix: Floats, ridge: Floats | float) -> Floats:
    """Return the lower factor of matrix + ridge·I, with as much more as rounding calls for."""
    for extra in EXTRA_RIDGES:
        padded = np.array(matrix.T, order="F")
        np.fill_diagonal(padded, (matrix.diagonal() + ridge) * (1 + extra))
        factor, failed = lapack.dpotrf(padded, lower=True, overwrite_a=True)
        if not failed:
            break
    return factor


def scaling_by(factors: Floats) -> Operator:
    """Return the product with a diagonal matrix.

    `factors.__mul__` will not do: NumPy may take a large array that nothing else holds for a
    temporary, and overwrite it with the product.
    """
    return lambda v: factors * v


def solver_of(factor: Floats) -> Operator:
    """Return the solver for a lower factor times its transpose."""
    if not len(factor):
        return lambda v: v
    return lambda v: blas.dtrsv(factor, blas.dtrsv(factor, v, lower=True), lower=True, trans=1)


def inverse_of(matrix: Floats, ridge: Floats | float) -> Operator:
    """Return the solver for a symmetric matrix plus ridge·I."""
    return solver_of(factor_of(matrix, ridge))


def with_mean(inverse: Operator, mean: Floats, stiffness: float) -> Operator:
    """Return the solver of (A + stiffness·m·mᵀ)·d = r + t·m, which maps (r, t) to (d, m·d)."""
    towards = inverse(mean)
    size = mean @ towards

    def solve(pull: Floats) -> Floats:
        free, along = inverse(pull[:-1]), pull[-1]
        reach, softness = mean @ free, 1 / (1 + stiffness * size)
        step = free + towards * ((along - stiffness * reach) * softness)
        return np.append(step, (reach + along * size) * softness)

    return solve


def conjugate_gradients(
    times: Operator, guess: Operator, pull: Floats, accuracy: float, most_steps: int = 0
) -> Floats:
    """Solve times(x) = pull, until the residual has fallen to `accuracy`. `guess` roughly does."""
    x, residual = np.zeros(len(pull)), pull.copy()
    direction = guess(residual)
    first = size = residual @ direction
    for _ in range(most_steps or STEPS_PER_DIGIT * max(1, int(-np.log10(accuracy)) - 1)):
        if not size > accuracy**2 * first:
            break
        change = times(direction)
        length = size / (direction @ change)
        x, residual = blas.daxpy(direction, x, a=length), blas.daxpy(change, residual, a=-length)
        guessed, before = guess(residual), size
        size = residual @ guessed
        direction = blas.daxpy(direction, guessed, a=size / before)
    return x
