"""One iteration of EM for Gaussian and for binomial mixtures, in the form that `run_em` takes.

The objective is per sample, so that `tol` means the same for any size of data.
"""

from typing import Any, NamedTuple

from scipy import special

from fastml_kernels.data.rows import RowSource
from fastml_kernels.mixture.binomials import log_binomial_coefficients
from fastml_kernels.mixture.covariances import maximum_likelihood_gaussians
from fastml_kernels.mixture.gaussian_passes import gaussian_e_step
from fastml_kernels.mixture.gaussians import Gaussians, Scatter
from fastml_kernels.mixture.m_step import COUNT_EPSILON
from fastml_kernels.mixture.moments import GaussianMoments
from fastml_kernels.mixture.passes import Mixture, e_step
from fastml_kernels.optimize.em import EMStep
from fastml_kernels.runtime.arrays import Floats, Scratch


def gaussian_m_step(
    scatter: Scatter, covariance_type: str, reg_covar: Any, previous_covariances: Floats
) -> Mixture:
    """Return the Gaussian mixture that maximises the expected complete-data log-likelihood."""
    counts = scatter.counts + COUNT_EPSILON
    gaussians = maximum_likelihood_gaussians(
        scatter, covariance_type, reg_covar, previous_covariances
    )
    return Mixture(counts / counts.sum(), gaussians)


def gaussian_em_step(source: RowSource, covariance_type: str, reg_covar: Any) -> EMStep:
    """Return the EM step of a Gaussian mixture, whose objective is the mean log-likelihood."""
    scratch = Scratch()

    def step(mixture: Mixture) -> tuple[float, Mixture]:
        def run_e_step(gaussians: Gaussians) -> tuple[float, GaussianMoments]:
            return gaussian_e_step(source, Mixture(mixture.weights, gaussians), scratch)

        current = mixture.components
        log_likelihood, scatter = current.stable_scatter(run_e_step, reg_covar)
        updated = gaussian_m_step(scatter, covariance_type, reg_covar, current.covariances)
        return log_likelihood / source.shape[0], updated

    return step


class BinomialPriors(NamedTuple):
    """The priors of a binomial mixture."""

    probabilities: Floats  # (α, β) of the Beta prior on each success probability
    weights: float | None  # the Dirichlet concentration of the weights, or None if they are fixed


def binomial_em_step(
    source: RowSource, n_trials: Floats, priors: BinomialPriors, is_hard: bool
) -> EMStep:
    """Return the MAP-EM step of a binomial mixture.

    Its objective is the log-likelihood plus the log-prior, divided by the number of samples.
    """
    log_coefficients = source.total(
        lambda block: log_binomial_coefficients(block.X, n_trials).sum(), 50 * source.size
    )
    scratch = Scratch()

    def step(mixture: Mixture) -> tuple[float, Mixture]:
        weights, binomials = mixture
        objective, statistics = e_step(source, mixture, scratch, is_hard)
        objective += log_coefficients + binomials.log_prior(priors.probabilities)
        if priors.weights is not None:
            objective += special.xlogy(priors.weights - 1, weights).sum()
            counts = statistics.counts + (priors.weights - 1)
            weights = counts / counts.sum()
        binomials = binomials.map_estimate(statistics, priors.probabilities)
        return objective / source.shape[0], Mixture(weights, binomials)

    return step
