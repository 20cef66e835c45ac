"""The shared solvers: conjugate gradients, and the Cholesky factorisations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml_kernels.linalg import cholesky, cholesky_update
from fastml_kernels.linalg.conjugate_gradients import conjugate_gradients, diagonal_operator
from fastml_kernels.reference import linalg as reference

ROWS = np.random.default_rng(0).normal(size=(40, 12))
A, B = ROWS.T @ ROWS, ROWS[:3].T.copy()
JACOBI = 1 / A.diagonal()


@pytest.mark.parametrize("n_iter", [1, 4])
def test_conjugate_gradients_follows_the_textbook(n_iter):
    result = conjugate_gradients(A.dot, np.copy, B[:, 0], max_iter=n_iter)
    assert_allclose(result.x, reference.conjugate_gradients(A, B[:, 0], n_iter))
    assert not result.converged


def test_conjugate_gradients_solves_one_system():
    result = conjugate_gradients(A.dot, diagonal_operator(JACOBI), B[:, 0], rtol=1e-12)
    assert result.converged
    assert_allclose(result.x, np.linalg.solve(A, B[:, 0]))


def test_each_of_several_systems_stops_by_itself():
    b = np.column_stack([B, np.zeros(12), np.linalg.eigh(A)[1][:, 0]])
    result = conjugate_gradients(A.dot, np.copy, b, atol=1e-11, max_iter=50, check_curvature=True)
    assert result.converged
    assert_allclose(result.x, np.linalg.solve(A, b), atol=1e-11)


def test_conjugate_gradients_gives_up_on_an_indefinite_matrix():
    result = conjugate_gradients((-A).dot, np.copy, B, rtol=1e-8, check_curvature=True)
    assert not result.converged
    assert not result.x.any()


def test_jitter_factorises_a_singular_matrix():
    singular = np.ones((3, 3))
    with pytest.raises(np.linalg.LinAlgError):
        cholesky.upper_cholesky(singular)
    lower = cholesky.jittered_cholesky(singular)
    assert_allclose(lower @ lower.T, singular, rtol=1e-12)


def test_the_pivoted_rank_does_not_depend_on_units():
    rows = np.column_stack([ROWS, ROWS[:, 0] - ROWS[:, 1]]) * np.geomspace(1e-9, 1e9, 13)
    gram = rows.T @ rows
    R, pivots, _ = cholesky.pivoted_cholesky(gram, np.sqrt(gram.diagonal()))
    assert len(R) == 12
    assert_allclose(R.T @ R, gram[pivots][:, pivots])


def test_a_factor_in_a_larger_workspace_is_downdated_and_solved_with():
    R, x = np.full((14, 14), np.nan), B[:, 0].copy()
    R[np.triu_indices(12)] = A[np.triu_indices(12)]
    cholesky_update.modified_cholesky(R, 12, 0.0)
    cholesky_update.givens_downdate(R, 12, 5)
    cholesky_update.forward_substitute(R, 12, x)
    cholesky_update.back_substitute(R, 12, x)
    expected = reference.factor_without(A, [5])
    assert_allclose(x, np.linalg.solve(expected.T @ expected, B[:, 0]))
