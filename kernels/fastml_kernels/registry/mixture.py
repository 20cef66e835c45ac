"""Entries for the E-steps and iterations of mixtures."""

from functools import partial
from typing import Any

import numpy as np

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.mixture.binomials import Binomials
from fastml_kernels.mixture.gaussian_passes import (
    gaussian_e_step,
    gaussian_em_burst,
    labelled_moments,
)
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.mixture.passes import Mixture, e_step
from fastml_kernels.reference import mixture as reference
from fastml_kernels.registry.entry import Entry, blobs
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch
from fastml_kernels.runtime.blas import single_threaded_blas

N_FEATURES, N_COMPONENTS, N_TRIALS = 19, 9, 3
N_ITER, REG_COVAR = 2, 1.0


def broad_gaussians(
    rng: np.random.Generator, n_components: int, n_features: int, is_full: bool
) -> tuple[Floats, Floats]:
    """Return means and covariances that overlap, so that no responsibility is negligible."""
    factors = rng.normal(size=(n_components, n_features, n_features))
    if is_full:
        covariances = 2 * np.eye(n_features) + factors @ factors.mT / n_features
    else:
        covariances = rng.uniform(2, 4, (n_components, n_features))
    return rng.normal(0, 0.5, (n_components, n_features)), covariances


def _gaussian_e_step(
    X: Floats, weights: Floats, means: Floats, covariances: Floats, step: Any = gaussian_e_step
) -> Any:
    with single_threaded_blas:
        gaussians = Gaussians(means, covariances)
        log_likelihood, moments = step(ArrayRows(X), Mixture(weights, gaussians), Scratch())
        return log_likelihood, *gaussians.scatter(moments)


def _gaussian_em(X: Floats, weights: Floats, means: Floats, covariances: Floats) -> Any:
    with single_threaded_blas:
        mixture, objectives = Mixture(weights, Gaussians(means, covariances)), [-np.inf]
        kind = "full" if mixture.components.is_full else "diag"
        for _ in range(N_ITER):  # a large X takes a call for each iteration
            if n_left := 1 + N_ITER - len(objectives):
                new, mixture = gaussian_em_burst(
                    ArrayRows(X), kind, REG_COVAR, 0, mixture, objectives[-1], n_left
                )
                objectives += new
    weights, gaussians = mixture
    return np.array(objectives[1:]), weights, gaussians.means, gaussians.covariances


def _gaussian_entry(name: str, is_full: bool, iterates: bool = False) -> Entry:
    def sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        means, covariances = broad_gaussians(rng, N_COMPONENTS, N_FEATURES, is_full)
        X = blobs(rng, size, N_FEATURES, dtype)
        return X, rng.dirichlet([9] * N_COMPONENTS), means, covariances

    if iterates:
        plain = partial(reference.gaussian_em, reg_covar=REG_COVAR, n_iter=N_ITER)
        return Entry(name, sample, _gaussian_em, plain)
    return Entry(name, sample, _gaussian_e_step, reference.gaussian_e_step)


def _batches_entry(name: str, is_full: bool) -> Entry:
    """Return an entry for the E-step with Python between its batches, as a large model takes it."""
    driver = partial(_gaussian_e_step, step=e_step)
    return _gaussian_entry(name, is_full)._replace(driver=driver, is_variant=True)


def _labelled_scatter(X: Floats, labels: Ints, means: Floats, covariances: Floats) -> Any:
    with single_threaded_blas:
        gaussians = Gaussians(means, covariances)
        counts, first, _ = moments = labelled_moments(ArrayRows(X), gaussians, labels)
        return counts, first[:, :N_FEATURES], gaussians.scatter(moments).sum_squares


def _labelled_entry(name: str, is_full: bool) -> Entry:
    def sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
        X, labels = blobs(rng, size, N_FEATURES, dtype), rng.integers(N_COMPONENTS, size=size)
        return X, labels, *broad_gaussians(rng, N_COMPONENTS, N_FEATURES, is_full)

    return Entry(name, sample, _labelled_scatter, reference.labelled_scatter)


def _binomial_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X = rng.integers(N_TRIALS + 1, size=(size, N_FEATURES)).astype(dtype)
    weights = rng.dirichlet([9] * N_COMPONENTS)
    return X, weights, rng.uniform(0.1, 0.9, (N_COMPONENTS, N_FEATURES))


def _binomial_e_step(X: Floats, weights: Floats, probabilities: Floats, is_hard: bool) -> Any:
    with single_threaded_blas:
        mixture = Mixture(weights, Binomials(probabilities, np.full(N_FEATURES, float(N_TRIALS))))
        log_likelihood, statistics = e_step(ArrayRows(X), mixture, Scratch(), is_hard)
    return log_likelihood, *statistics


def _binomial_entry(name: str, is_hard: bool) -> Entry:
    return Entry(
        name,
        _binomial_sample,
        partial(_binomial_e_step, is_hard=is_hard),
        partial(reference.binomial_e_step, n_trials=N_TRIALS, is_hard=is_hard),
    )


ENTRIES = [
    _gaussian_entry("mixture.full", is_full=True),
    _gaussian_entry("mixture.diag", is_full=False),
    _gaussian_entry("mixture.em_full", is_full=True, iterates=True),
    _gaussian_entry("mixture.em_diag", is_full=False, iterates=True),
    _batches_entry("mixture.batches_full", is_full=True),
    _batches_entry("mixture.batches_diag", is_full=False),
    _labelled_entry("mixture.labelled_full", is_full=True),
    _labelled_entry("mixture.labelled_diag", is_full=False),
    _binomial_entry("mixture.binomial", is_hard=False),
    _binomial_entry("mixture.hard", is_hard=True),
]
