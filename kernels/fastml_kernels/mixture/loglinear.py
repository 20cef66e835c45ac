"""Components whose log-likelihood is linear in x: multinomials, Bernoullis and binomials.

Their log-likelihoods are one matrix product. Call it inside `single_threaded_blas`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.mixture.gaussians import STRIP
from fastml_kernels.runtime.arrays import Floats, Matrix, Scratch, round_up


class _AffineMap(NamedTuple):
    coef: Floats  # (n_features, n_components)
    intercept: Floats | float

    def apply(self, X: Matrix) -> Floats:
        """Return X @ coef + intercept as (n_components, n_samples)."""
        return (X @ self.coef + self.intercept).T


def _affine_map(success: Floats, failure: Floats | None, n_trials: Any) -> _AffineMap:
    """Return the map x → Σⱼ xⱼ·success[k, j] + (nⱼ − xⱼ)·failure[k, j]."""
    if failure is None:
        return _AffineMap(np.ascontiguousarray(success.T), 0.0)
    coef = np.ascontiguousarray((success - failure).T)
    return _AffineMap(coef, (failure * n_trials).sum(axis=1))


class LogLinear:
    """Components with ln pₖ(x) = Σⱼ xⱼ·log_success[k, j] + (nⱼ − xⱼ)·log_failure[k, j].

    Both arrays are (n_components, n_features), and nⱼ is `n_trials`. A multinomial has no
    `log_failure`.
    """

    def __init__(self, log_success: Floats, log_failure: Floats | None, n_trials: Any = 1) -> None:
        self.n_components = len(log_success)
        self._count_impossible: _AffineMap | None = None
        if log_success.min() == -np.inf or (
            log_failure is not None and log_failure.min() == -np.inf
        ):
            # 0·(−∞) would be NaN. So a second map counts the outcomes of probability zero, and
            # the first leaves them out.
            never_succeeds = np.isinf(log_success).astype(float)
            log_success = np.where(never_succeeds, 0, log_success)
            never_fails = None
            if log_failure is not None:
                never_fails = np.isinf(log_failure).astype(float)
                log_failure = np.where(never_fails, 0, log_failure)
            self._count_impossible = _affine_map(never_succeeds, never_fails, n_trials)
        self._log_likelihood = _affine_map(log_success, log_failure, n_trials)

    def log_densities(self, X: Matrix, scratch: Scratch) -> Floats:
        """Return ln pₖ(x) as (n_components, padded n_samples), in the scratch space."""
        X = X.astype(float, copy=False)
        n_samples = X.shape[0]
        out = scratch("loglinear_log_densities", self.n_components, round_up(n_samples, STRIP))
        out[:, :n_samples] = self._log_likelihood.apply(X)
        out[:, n_samples:] = 0
        if self._count_impossible is not None:
            out[:, :n_samples][self._count_impossible.apply(X) > 0] = -np.inf
        return out

    weigh = log_densities  # TRANSITIONAL
