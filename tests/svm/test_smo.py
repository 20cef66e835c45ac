"""The compiled SMO takes the same steps as the textbook's, one pair update at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm as peer

from fastml_kernels.reference import svm as reference
from fastml_kernels.svm.dual import DualProblem
from fastml_kernels.svm.gram import padded_to_strips
from fastml_kernels.svm.smo import AllRows, smo
from fastml_kernels.svm.subproblem import load_subproblem, new_subproblem
from tests.tables import noisy

TOL = 1e-9


def classification_problem(n_samples):
    """Return the kernel matrix, the labels ±1, and a different C for each sample."""
    X, labels, _ = noisy(n_samples)
    K = reference.kernel_matrix(X, X, "rbf", 0.3)
    return K, 2.0 * labels - 1, np.linspace(0.5, 3, n_samples)


@pytest.mark.parametrize("n_samples", [19, 70])
def test_each_pair_update_is_the_textbooks(n_samples):
    K, y, C = classification_problem(n_samples)
    rows = np.arange(n_samples)
    dual = DualProblem(
        rows=rows,
        beta=np.zeros(n_samples),
        gradient=-y,
        lower=np.minimum(0, y * C),
        upper=np.maximum(0, y * C),
        epsilon=0.0,
    )
    padded_K = np.zeros((n_samples, padded_to_strips(n_samples)))
    padded_K[:, :n_samples] = K
    problem = new_subproblem(padded_K.shape[1])
    load_subproblem(problem, dual, rows, padded_K)

    alpha, errors = np.zeros(n_samples), -y
    for _ in range(25):
        # After an unclipped update, that pair's errors tie, and only rounding orders them.
        pair = reference.select_pair(K, y, C, alpha, errors.round(12), TOL)
        reference.update_pair(K, y, C, alpha, errors, *pair)
        assert smo(padded_K, AllRows(n_samples), problem, 0.0, TOL, 1) == (1, False)
        assert_allclose(problem.beta[:n_samples], y * alpha, atol=1e-12)
        assert_allclose(problem.gradient[:n_samples], errors, atol=1e-12)


def test_the_textbooks_smo_finds_libsvms_solution():
    K, y, C = classification_problem(70)
    theirs = peer.SVC(kernel="precomputed", tol=1e-8).fit(K, y, sample_weight=C)
    expected = np.zeros(len(y))
    expected[theirs.support_] = np.abs(theirs.dual_coef_[0])
    assert_allclose(reference.smo(K, y, C), expected, atol=1e-4)
