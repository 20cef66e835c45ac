"""Binomial components: feature j counts the successes in `n_trials[j]` independent trials.

    ln pₖ(x) = Σⱼ ln C(nⱼ, xⱼ) + xⱼ·ln θ[k, j] + (nⱼ − xⱼ)·ln (1 − θ[k, j])

The log-likelihoods and the sufficient statistics are matrix products. Call them inside
`single_threaded_blas`.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from fastml_kernels.data.rows import row_range
from fastml_kernels.mixture.batches import STRIP
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, Scratch, round_up
from fastml_kernels.runtime.threads import spans

# The binomial coefficients that are computed at once. More take more memory and less Python.
COEFFICIENTS_PER_CHUNK = 2**16


class BinomialStatistics(NamedTuple):
    """The sufficient statistics of binomials, weighted by the responsibilities r."""

    counts: Floats  # Σ r, (n_components,)
    successes: Floats  # Σ r·x, (n_components, n_features)


def log_binomial_coefficients(X: Matrix, n_trials: Floats) -> Floats:
    """Return Σⱼ ln C(nⱼ, xⱼ) for each sample. It is the same for every component."""
    n_samples = X.shape[0]
    out = np.zeros(n_samples)
    if n_trials.max() <= 1:
        return out
    for rows in spans(n_samples, COEFFICIENTS_PER_CHUNK * n_samples / max(1, X.size)):
        chunk = sparse.csr_array(row_range(X, rows), dtype=float)  # C(n, 0) = 1 adds nothing
        n, x = n_trials[chunk.indices], chunk.data
        terms = -np.log1p(n) - special.betaln(x + 1, n - x + 1)
        out[rows] = sparse.csr_array((terms, chunk.indices, chunk.indptr), chunk.shape).sum(axis=1)
    return out


class _AffineMap(NamedTuple):
    coef: Floats  # (n_features, n_components)
    intercept: Floats

    def apply(self, X: Matrix) -> Floats:
        """Return X @ coef + intercept as (n_components, n_samples)."""
        return (X @ self.coef + self.intercept).T


def _affine_map(success: Floats, failure: Floats, n_trials: Floats) -> _AffineMap:
    """Return the map x → Σⱼ xⱼ·success[k, j] + (nⱼ − xⱼ)·failure[k, j]."""
    coef = np.ascontiguousarray((success - failure).T)
    return _AffineMap(coef=coef, intercept=(failure * n_trials).sum(axis=1))


class Binomials:
    """Components with the (n_components, n_features) success `probabilities` θ.

    Their log-likelihoods leave out `log_binomial_coefficients`.
    """

    def __init__(self, probabilities: Floats, n_trials: Floats) -> None:
        self.probabilities = probabilities
        self.n_trials = n_trials
        self.n_components, n_features = probabilities.shape
        self.row_cost = self.n_components * (32 + 2 * n_features)

        # 0·(−∞) would be NaN. So one map leaves out the outcomes of probability zero, and another
        # counts them.
        never_succeeds, never_fails = probabilities == 0, probabilities == 1
        log_success = np.log(np.where(never_succeeds, 1, probabilities))
        log_failure = np.log1p(-np.where(never_fails, 0, probabilities))
        self._log_likelihood = _affine_map(log_success, log_failure, n_trials)
        self._count_impossible: _AffineMap | None = None
        if never_succeeds.any() or never_fails.any():
            self._count_impossible = _affine_map(
                never_succeeds.astype(float), never_fails.astype(float), n_trials
            )

    def log_densities(self, X: Matrix, scratch: Scratch) -> Floats:
        """Return ln pₖ(x) as (n_components, padded n_samples), in the scratch space."""
        X = X.astype(float, copy=False)
        n_samples = X.shape[0]
        out = scratch("binomial_log_densities", self.n_components, round_up(n_samples, STRIP))
        out[:, :n_samples] = self._log_likelihood.apply(X)
        out[:, n_samples:] = 0
        if self._count_impossible is not None:
            out[:, :n_samples][self._count_impossible.apply(X) > 0] = -np.inf
        return out

    def new_statistics(self) -> BinomialStatistics:
        """Return zeroed sufficient statistics."""
        return BinomialStatistics(np.zeros(self.n_components), np.zeros(self.probabilities.shape))

    def accumulate(
        self, X: Matrix, resp: Floats, statistics: BinomialStatistics, scratch: Scratch
    ) -> None:
        """Add samples to `statistics`, weighted by the (n_components, n_samples) `resp`."""
        resp = resp[:, : X.shape[0]]
        statistics.counts[:] += resp.sum(axis=1)
        statistics.successes[:] += resp @ X.astype(float, copy=False)

    def map_estimate(self, statistics: BinomialStatistics, beta_prior: Floats) -> "Binomials":
        """Return θ = (successes + α − 1) / (trials + α + β − 2), the mode under a Beta(α, β) prior.

        Where the denominator is zero, θ stays as it is.
        """
        trials = np.outer(statistics.counts, self.n_trials) + beta_prior.sum() - 2
        modes = (statistics.successes + beta_prior[0] - 1) / np.where(trials > 0, trials, 1)
        return Binomials(np.where(trials > 0, modes.clip(0, 1), self.probabilities), self.n_trials)

    def log_prior(self, beta_prior: Floats) -> float:
        """Return the log-density of all the probabilities under a Beta(α, β) prior."""
        alpha, beta = beta_prior
        theta = self.probabilities
        unnormalised = special.xlogy(alpha - 1, theta) + special.xlog1py(beta - 1, -theta)
        return float((unnormalised - special.betaln(alpha, beta)).sum())

    def sample(self, labels: Ints, rng: Any) -> Ints:
        """Return one random sample from each of the components that `labels` lists."""
        return rng.binomial(self.n_trials.astype(int), self.probabilities[labels])
