"""Which way to go from a point: each class stands for an inverse Hessian in its own way."""

from collections import deque
from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np
from scipy.linalg import blas

from fastml_kernels.optimize.line_search import FLAT, Point
from fastml_kernels.runtime.arrays import Floats

Operator: TypeAlias = Callable[[Floats], Floats]

# Curvature below this share of the greatest is rounding.
LEAST_CURVATURE = 1e-14


class Guide(Protocol):
    """`flat` is the share of the first slope that a line search may leave."""

    flat: float

    def step(self, point: Point) -> Floats:
        """Return the step to try first. It goes downhill."""

    def note(self, step: Floats, change: Floats) -> None:
        """Learn from a step s, and the gradient's change y along it."""

    def forget(self) -> bool:
        """Start afresh, and return whether that changes anything."""


def _first_step(gradient: Floats, first: Operator | None) -> Floats:
    return -gradient / blas.dnrm2(gradient) if first is None else -first(gradient)


class Memory:
    """L-BFGS: the last few s and y correct `first`, a guess at the inverse Hessian.

    With a size of zero it is gradient descent, whose first trial is scaled by the last step.
    """

    flat = FLAT

    def __init__(self, size: int, first: Operator | None = None) -> None:
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=size)
        self._first, self._scale = first, 0.0

    def _guess(self, vector: Floats) -> Floats:
        return vector if self._first is None else self._first(vector)

    def step(self, point: Point) -> Floats:
        """Return −H⁻¹·gradient, by the two-loop recursion."""
        if not self._scale:
            return _first_step(point.gradient, self._first)
        found, shares = -point.gradient, []
        for step, change, curvature in reversed(self._pairs):
            shares.append(step @ found / curvature)
            found = blas.daxpy(change, found, a=-shares[-1])
        found = self._guess(found) * self._scale
        for (step, change, curvature), share in zip(self._pairs, reversed(shares), strict=True):
            found = blas.daxpy(step, found, a=share - change @ found / curvature)
        return found

    def note(self, step: Floats, change: Floats) -> None:
        if (curvature := float(step @ change)) > 0 and (size := change @ self._guess(change)) > 0:
            self._pairs.append((step, change, curvature))
            self._scale = curvature / float(size)

    def forget(self) -> bool:
        self._pairs.clear()
        scale, self._scale = self._scale, 0.0
        return bool(scale)


class Broyden:
    """A whole inverse Hessian G, updated to α·G_DFP + (1 − α)·G_BFGS (Li, appendix B).

    `diagonal` is a guess at G.
    """

    def __init__(self, alpha: float, diagonal: Floats | None = None) -> None:
        self._alpha, self._diagonal = alpha, diagonal
        self.inverse: Floats | None = None
        self.flat = FLAT * (1 - alpha) + 0.1 * alpha  # DFP mends its errors only in close searches

    def step(self, point: Point) -> Floats:
        if self.inverse is not None:
            return -(self.inverse @ point.gradient)
        return _first_step(
            point.gradient, None if self._diagonal is None else self._diagonal.__mul__
        )

    def note(self, step: Floats, change: Floats) -> None:
        if not (curvature := step @ change) > 0:
            return
        if self.inverse is None:
            diagonal = np.ones(len(step)) if self._diagonal is None else self._diagonal
            self.inverse = np.diag(diagonal * (curvature / (change**2 @ diagonal)))
        moved = self.inverse @ change
        size = change @ moved
        between = step / curvature - moved / size  # BFGS is DFP, plus size·between·betweenᵀ
        lines = np.array([step, moved, between])
        self.inverse += lines.T * [1 / curvature, -1 / size, (1 - self._alpha) * size] @ lines

    def forget(self) -> bool:
        inverse, self.inverse = self.inverse, None
        return inverse is not None


class Curvature:
    """Damped Newton: the true Hessian, with each negative eigenvalue turned over."""

    flat = FLAT

    def __init__(self, hessian: Operator) -> None:
        self._hessian, self._is_trusted = hessian, True

    def step(self, point: Point) -> Floats:
        if not self._is_trusted or not (matrix := self._hessian(point.x)).any():
            return _first_step(point.gradient, None)
        scales = np.sqrt(abs(matrix.diagonal()))
        scales = np.where(scales > 0, scales, np.sqrt(abs(matrix).max()))
        values, vectors = np.linalg.eigh(matrix / scales / scales[:, None])
        values = np.maximum(abs(values), LEAST_CURVATURE * abs(values).max())
        return -(vectors @ (point.gradient / scales @ vectors / values)) / scales

    def note(self, step: Floats, change: Floats) -> None:
        self._is_trusted = True

    def forget(self) -> bool:
        was_trusted, self._is_trusted = self._is_trusted, False
        return was_trusted
