import numpy as np
import pytest

from fastml.mixture import GaussianMixture
from fastml_kernels.mixture import gaussians
from fastml_kernels.mixture.batches import STRIP
from fastml_kernels.mixture.responsibilities import responsibilities
from fastml_kernels.reference import mixture as reference
from fastml_kernels.runtime.arrays import frozen


def test_the_kernel_and_the_reference_follow_bayes_rule(random):
    densities = random.random((2 * STRIP, 3))
    weights = np.array([0.2, 0.3, 0.5])
    likelihoods = densities @ weights
    expected = densities * weights / likelihoods[:, None]

    log_likelihood, resp = reference.responsibilities(np.log(densities), weights)
    np.testing.assert_allclose(resp, expected, rtol=1e-12)
    np.testing.assert_allclose(log_likelihood, np.log(likelihoods).sum(), rtol=1e-12)

    table = np.log(densities).T.copy()
    log_likelihoods = np.empty(len(densities))
    responsibilities(table, frozen(np.log(weights)), False, log_likelihoods)
    np.testing.assert_allclose(table.T, expected, rtol=1e-12)
    np.testing.assert_allclose(log_likelihoods, np.log(likelihoods), rtol=1e-12)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_the_compiled_pass_agrees_with_pieces(covariance_type, random, monkeypatch):
    X = random.normal(size=(9000, 7)) + 4 * random.integers(5, size=(9000, 1))
    model = GaussianMixture(5, covariance_type=covariance_type, random_state=0)
    compiled, history = model.fit(X).covariances_, model.lower_bounds_
    monkeypatch.setattr(gaussians, "MAX_COMPILED_SUMS", 0)
    np.testing.assert_allclose(model.fit(X).covariances_, compiled, atol=1e-11)
    np.testing.assert_allclose(model.lower_bounds_, history, rtol=1e-12)
