"""Search directions d = −G·gradient, where each method has its own estimate G of H⁻¹.

The methods are L-BFGS, the Broyden family with BFGS and DFP, and damped Newton (Li, appendix B;
Nocedal and Wright, chapters 6 and 7). As there, s is a step and y the gradient's change along it.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy.linalg import blas

from fastml_kernels.optimize.line_search import WOLFE_C2, Point
from fastml_kernels.runtime.arrays import Floats

Operator: TypeAlias = Callable[[Floats], Floats]  # the product of a matrix with a vector

# An eigenvalue below this fraction of the largest is rounding error.
MIN_EIGENVALUE = 1e-14
# DFP corrects the errors in its matrix only if line searches are nearly exact.
DFP_WOLFE_C2 = 0.1


class DirectionMethod(Protocol):
    """A method of choosing search directions. `wolfe_c2` is the constant for its line searches."""

    wolfe_c2: float

    def step(self, point: Point) -> Floats:
        """Return a descent direction, scaled so that a step length of 1 is the first to try."""

    def update(self, s: Floats, y: Floats, /) -> None:
        """Update the estimate of the inverse Hessian with a step and the gradient's change."""

    def reset(self) -> bool:
        """Discard the estimate after a failed search, and return whether there was one."""


def _unit_steepest_descent(gradient: Floats) -> Floats:
    """Return the direction to take when nothing is known of the curvature."""
    return -gradient / blas.dnrm2(gradient)


class _CorrectionPair(NamedTuple):
    """One of the updates that L-BFGS remembers."""

    s: Floats
    y: Floats
    curvature: float  # s·y


class LBFGS:
    """L-BFGS, which applies the last `size` BFGS updates to an initial inverse Hessian.

    That is the `preconditioner`, or else the identity, scaled to fit the latest step. With a size
    of zero this is gradient descent, with the step lengths of Barzilai and Borwein.
    """

    wolfe_c2 = WOLFE_C2

    def __init__(self, size: int, preconditioner: Operator | None = None) -> None:
        self._pairs: deque[_CorrectionPair] = deque(maxlen=size)
        self._preconditioner = preconditioner
        self._scale = 0.0  # of the initial inverse Hessian; zero until there has been an update

    def _precondition(self, vector: Floats) -> Floats:
        return vector if self._preconditioner is None else self._preconditioner(vector)

    def step(self, point: Point) -> Floats:
        """Return −G·gradient, by the two-loop recursion.

        From d = −gradient, for the pairs from the newest:   αᵢ = sᵢ·d / sᵢ·yᵢ,   d ← d − αᵢ·yᵢ
        Then d ← G₀·d, and for the pairs from the oldest:    d ← d + (αᵢ − yᵢ·d / sᵢ·yᵢ)·sᵢ
        """
        if not self._scale:
            if self._preconditioner is None:
                return _unit_steepest_descent(point.gradient)
            return -self._preconditioner(point.gradient)
        direction = -point.gradient
        alphas = []
        for s, y, curvature in reversed(self._pairs):
            alpha = s @ direction / curvature
            direction = blas.daxpy(y, direction, a=-alpha)
            alphas.append(alpha)
        direction = self._precondition(direction) * self._scale
        for (s, y, curvature), alpha in zip(self._pairs, reversed(alphas), strict=True):
            beta = y @ direction / curvature
            direction = blas.daxpy(s, direction, a=alpha - beta)
        return direction

    def update(self, s: Floats, y: Floats, /) -> None:
        """Remember the pair, unless it would make G indefinite."""
        curvature = float(s @ y)
        if not curvature > 0:
            return
        y_norm_squared = float(y @ self._precondition(y))
        if y_norm_squared > 0:
            self._pairs.append(_CorrectionPair(s, y, curvature))
            self._scale = curvature / y_norm_squared

    def reset(self) -> bool:
        was_updated = bool(self._scale)
        self._pairs.clear()
        self._scale = 0.0
        return was_updated


class Broyden:
    """The Broyden family of quasi-Newton methods: G ← alpha·G_DFP + (1 − alpha)·G_BFGS.

    So alpha = 0 is BFGS and alpha = 1 is DFP. G is a dense matrix, which starts as a multiple of
    `diagonal`, or of the identity.
    """

    def __init__(self, alpha: float, diagonal: Floats | None = None) -> None:
        self._alpha = alpha
        self._diagonal = diagonal
        self.inverse_hessian: Floats | None = None
        self.wolfe_c2 = WOLFE_C2 * (1 - alpha) + DFP_WOLFE_C2 * alpha

    def step(self, point: Point) -> Floats:
        if self.inverse_hessian is not None:
            return -(self.inverse_hessian @ point.gradient)
        if self._diagonal is None:
            return _unit_steepest_descent(point.gradient)
        return -(self._diagonal * point.gradient)

    def update(self, s: Floats, y: Floats, /) -> None:
        """Add s·sᵀ / (s·y) − Gy·(Gy)ᵀ / (y·Gy) + (1 − alpha)·(y·Gy)·v·vᵀ to G.

        The first two terms are DFP's update, and v = s / (s·y) − Gy / (y·Gy) turns it into BFGS's.
        """
        curvature = s @ y
        if not curvature > 0:
            return
        if self.inverse_hessian is None:
            diagonal = np.ones(len(s)) if self._diagonal is None else self._diagonal
            self.inverse_hessian = np.diag(diagonal * (curvature / (y**2 @ diagonal)))
        Gy = self.inverse_hessian @ y
        yGy = y @ Gy
        v = s / curvature - Gy / yGy
        vectors = np.array([s, Gy, v])
        factors = [1 / curvature, -1 / yGy, (1 - self._alpha) * yGy]
        self.inverse_hessian += vectors.T * factors @ vectors

    def reset(self) -> bool:
        was_updated = self.inverse_hessian is not None
        self.inverse_hessian = None
        return was_updated


class ModifiedNewton:
    """Newton's direction for a function that need not be convex.

    Each eigenvalue of the Hessian is replaced by its absolute value, so the direction goes
    downhill. After a failed line search, one step is that of steepest descent.
    """

    wolfe_c2 = WOLFE_C2

    def __init__(self, hessian: Callable[[Floats], Floats]) -> None:
        self._hessian = hessian
        self._uses_hessian = True

    def step(self, point: Point) -> Floats:
        if not self._uses_hessian:
            return _unit_steepest_descent(point.gradient)
        hessian = self._hessian(point.x)
        if not hessian.any():
            return _unit_steepest_descent(point.gradient)
        # Scaling to a unit diagonal makes the floor on the eigenvalues independent of units.
        scales = np.sqrt(abs(hessian.diagonal()))
        scales = np.where(scales > 0, scales, np.sqrt(abs(hessian).max()))
        eigenvalues, eigenvectors = np.linalg.eigh(hessian / scales / scales[:, None])
        eigenvalues = np.maximum(abs(eigenvalues), MIN_EIGENVALUE * abs(eigenvalues).max())
        return -(eigenvectors @ (point.gradient / scales @ eigenvectors / eigenvalues)) / scales

    def update(self, s: Floats, y: Floats, /) -> None:
        self._uses_hessian = True

    def reset(self) -> bool:
        used_hessian = self._uses_hessian
        self._uses_hessian = False
        return used_hessian
