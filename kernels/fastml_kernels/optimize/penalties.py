"""The elastic net penalty l1·‖w‖₁ + ½·l2·‖w‖², of which the lasso and ridge are special cases."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline


@inline
def soft_threshold(x: Any, threshold: Any) -> Any:
    """Return sign(x)·max(|x| − threshold, 0), for arrays or, in a kernel, for numbers.

    This is the proximal operator of threshold·|x|. It is written as x less its clipped value, which
    never gives a negative zero.
    """
    return x - np.minimum(np.maximum(x, -threshold), threshold)


def pseudo_gradient(w: Floats, gradient: Floats, l1: Floats) -> Floats:
    """Return the subgradient of smallest norm of f(w) + Σ l1·|w|, given the gradient of f.

    It is zero exactly at the minimum, and its negative is the direction of steepest descent.
    """
    return np.where(w == 0, soft_threshold(gradient, l1), gradient + l1 * np.sign(w))


class Penalty(NamedTuple):
    """The penalty l1·‖w‖₁ + ½·l2·‖w‖², with the constraint w ≥ 0 if `positive` is true."""

    l1: float = 0.0
    l2: float = 0.0
    positive: bool = False

    @property
    def is_zero(self) -> bool:
        """Whether both strengths are zero."""
        return not (self.l1 or self.l2)

    @property
    def is_smooth(self) -> bool:
        """Whether the penalty is differentiable everywhere, so that no method needs its prox."""
        return not (self.l1 or self.positive)

    def value(self, w: Floats) -> float:
        """Return the penalty of w, which must meet the constraint."""
        value = 0.0
        if self.l1:
            value += self.l1 * float(np.abs(w).sum())
        if self.l2:
            value += float((self.l2 * w) @ w) / 2
        return value

    def directional_derivatives(self, w: Floats, direction: Floats) -> Floats:
        """Return the first and second derivatives of t ↦ value(w + t·direction) at t = 0.

        Where a coefficient is zero they are taken from the left, as a line search arrives there.
        """
        slope = curvature = 0.0
        if self.l1:
            slope += self.l1 * np.where(w, np.sign(w) * direction, -np.abs(direction)).sum()
        if self.l2:
            slope += float((self.l2 * w) @ direction)
            curvature += float((self.l2 * direction) @ direction)
        return np.array([slope, curvature])

    def prox(self, v: Floats, curvature: Floats) -> Floats:
        """Return the proximal operator, argmin ½·Σ curvature·(w − v)² + value(w).

        `curvature` is the inverse of the step size, and may differ between coordinates.
        """
        w = soft_threshold(curvature * v, self.l1) / (curvature + self.l2)
        return np.maximum(w, 0) if self.positive else w

    def duality_gap(self, w: Floats, loss: float, gradient: Floats) -> float:
        """Return a bound on how far loss + value(w) is above its minimum, from the loss's gradient.

        Without an L1 term the bound is ‖gradient + l2·w‖² / (2·l2), for any convex loss. With one,
        the loss must be ½·‖y − X·w‖²: the dual point is the residual, scaled down until it is
        feasible. With no penalty there is no bound, and the squared norm of the gradient is
        returned, as in scikit-learn.
        """
        correlation = -gradient - self.l2 * w  # of each column with the residual
        if self.positive:
            correlation = np.where(w > 0, correlation, np.maximum(correlation, 0))
        if not self.l1:
            return float(correlation @ correlation / (2 * self.l2 or 1))
        dual_scale = self.l1 / max(self.l1, abs(correlation).max())
        smooth_part = loss + self.l2 * (w @ w) / 2
        l1_part = self.l1 * abs(w).sum()
        gap = (1 - dual_scale) ** 2 * smooth_part + l1_part - dual_scale * (w @ correlation)
        return max(0.0, float(gap))
