import numpy as np

from fastml_kernels.mixture.gaussians import STRIP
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
