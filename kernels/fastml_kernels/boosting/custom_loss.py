"""A loss that the user gives as a function of (y, raw), which returns gradients and hessians."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml_kernels.boosting.gradients import Gradients, Samples
from fastml_kernels.boosting.losses import BoostingLoss
from fastml_kernels.runtime.arrays import Floats

# The baseline is sought up to ±2 to this power, and then narrowed to the precision of a float64.
MAX_DOUBLINGS, N_BISECTIONS = 500, 52
# The points of the Gauss-Legendre rule that recovers the loss. Each costs a call of the function.
N_QUADRATURE_POINTS = 8


class CustomLoss(BoostingLoss):
    """The user's function, with the link and the limit on steps of the estimator's default loss."""

    def __init__(self, function: Callable[[Floats, Floats], Any], default: BoostingLoss) -> None:
        self._function = function
        self._default = default
        self.n_outputs = default.n_outputs
        self.saturates = default.saturates
        self.max_unlimited_step = default.max_unlimited_step

    def link(self, predictions: Floats) -> Floats:
        return self._default.link(predictions)

    def inverse_link(self, raw: Floats) -> Floats:
        return self._default.inverse_link(raw)

    def limit_steps(self, steps: Floats) -> Floats:
        return self._default.limit_steps(steps)

    def _call(self, y: Floats, raw: Floats) -> Floats:
        """Return the function's unweighted gradients and hessians, as (n_outputs, n_samples, 2)."""
        argument = raw[0].copy() if len(raw) == 1 else raw.T.copy()
        result = self._function(y.copy(), argument)
        shapes = [np.shape(part) for part in result] if isinstance(result, tuple | list) else None
        if shapes != [argument.shape] * 2:
            raise ValueError(
                f"loss must return a gradient and a Hessian, each of shape {argument.shape}. "
                f"It returned {shapes or type(result).__name__}."
            )
        return np.array(result, float).T.reshape(*raw.shape, 2)

    def _min_initial_hessian(self, y: Floats, baseline: Floats) -> float:
        hessians = self._call(y, np.tile(baseline[:, None], len(y)))[..., 1]
        return float(hessians.min(where=hessians > 0, initial=np.inf))

    def baseline(self, y: Floats, sample_weight: Floats) -> Floats:
        if self.n_outputs > 1:
            return self._default.baseline(y, sample_weight)
        return self.baseline_beside(Samples(y, sample_weight, np.zeros((1, len(y)))))

    def baseline_beside(self, samples: Samples) -> Floats:
        """Return the constant at which the gradients sum to zero, by bisection, or else 0."""
        if self.n_outputs > 1:
            return self._default.baseline_beside(samples)
        y, sample_weight, offsets = samples

        def gradient_sign(constant: float) -> float:
            with np.errstate(all="ignore"):
                gradients = self._call(y, offsets + constant)[0, :, 0]
                return np.sign((sample_weight * gradients).sum())

        sign_at_zero = gradient_sign(0.0)
        downhill = -sign_at_zero * 2.0 ** np.arange(MAX_DOUBLINGS)
        far = next((point for point in downhill if gradient_sign(point) != sign_at_zero), 0.0)
        if not far or not np.isfinite(far):
            return np.zeros(1)
        near = 0.0
        for _ in range(N_BISECTIONS):
            middle = (near + far) / 2
            if gradient_sign(middle) == sign_at_zero:
                near = middle
            else:
                far = middle
        return np.array([far])

    def _integrate_loss(self, samples: Samples) -> float:
        """Return the mean of L(raw) − L(0), as the integral of the gradient along that line."""
        points, weights = np.polynomial.legendre.leggauss(N_QUADRATURE_POINTS)
        total = 0.0
        for point, weight in zip(points, weights / 2, strict=True):
            gradients = self._call(samples.y, samples.raw * (1 + point) / 2)[..., 0]
            total += weight * (gradients * samples.raw * samples.sample_weight).sum()
        return total / samples.sample_weight.sum()

    def gradients(
        self,
        samples: Samples,
        out: Floats | None = None,
        with_loss: bool = False,
        n_jobs: int | None = None,
    ) -> Gradients:
        pairs = np.ascontiguousarray(self._call(samples.y, samples.raw))
        if not np.isfinite(pairs).all():
            raise ValueError("loss returned NaN or infinity in its gradient or Hessian.")
        hessians = pairs[..., 1]
        if hessians.min() < 0 or not hessians.any():
            raise ValueError(
                "loss returned a negative Hessian, or only zeros. Return ones if it has none."
            )
        pairs *= samples.sample_weight[:, None]
        return Gradients(
            pairs=pairs,
            abs_sums=abs(pairs).sum(axis=1),
            abs_maxima=abs(pairs).max(axis=1),
            mean_loss=self._integrate_loss(samples) if with_loss else np.nan,
        )
