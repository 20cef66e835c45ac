import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

from fastml_kernels.projection import divide_and_conquer, tridiagonal
from fastml_kernels.projection.divide_and_conquer import many_eigenpairs
from fastml_kernels.projection.proven_lanczos import proven_eigenpairs
from fastml_kernels.runtime import threads
from fastml_kernels.runtime.blas import single_threaded_blas

N = 101
STEPS = np.arange(N)


def with_spectrum(values):
    Q = np.linalg.qr(np.random.default_rng(0).normal(size=(len(values), len(values)))).Q
    matrix = Q * values @ Q.T
    return (matrix + matrix.T) / 2


def banded(diagonal, off_diagonal):
    return np.diag(diagonal) + np.diag(off_diagonal, 1) + np.diag(off_diagonal, -1)


MATRICES = {
    "even": lambda: with_spectrum(STEPS - 30.0),
    "tiny": lambda: with_spectrum(STEPS * 1e-200),
    "graded": lambda: with_spectrum(0.6**STEPS),
    "clustered": lambda: with_spectrum(STEPS % 3 + 1e-14 * STEPS),
    "zero": lambda: np.zeros((N, N)),
    "centring": lambda: np.eye(N) - 1 / N,
    "wilkinson": lambda: banded(abs(STEPS - 50), np.ones(N - 1)),
    "glued": lambda: banded(abs(STEPS % 21 - 10), np.where(STEPS[1:] % 21, -1, 1e-8)),
}


@pytest.fixture
def small_blocks(monkeypatch):
    for name, size in {"MAX_LAPACK_ORDER": 0, "LEAF_ORDER": 15, "PRODUCT_SIDE": 30}.items():
        monkeypatch.setattr(divide_and_conquer, name, size)
    for name in ("BLOCK_ROWS", "REFLECTIONS_PER_PRODUCT", "VECTORS_PER_TASK"):
        monkeypatch.setattr(tridiagonal, name, 37)


def assert_leading_eigenpairs(matrix, values, vectors):
    expected = np.linalg.eigvalsh(matrix)[::-1]
    tolerance = 1e-13 * abs(expected).max()
    assert_allclose(values, expected[: len(values)], rtol=0, atol=tolerance)
    assert_allclose(matrix @ vectors, vectors * values, rtol=0, atol=tolerance)
    assert_allclose(vectors.T @ vectors, np.eye(len(values)), rtol=0, atol=1e-13)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("k", [7, N])
def test_divide_and_conquer(name, k, small_blocks):
    matrix = MATRICES[name]()
    values, vectors = many_eigenpairs(matrix.copy(), k, 1)
    assert len(values) == k
    assert_leading_eigenpairs(matrix, values, vectors)


def test_a_root_that_is_not_found(small_blocks, monkeypatch):
    monkeypatch.setattr(linalg.lapack, "dlasd4", lambda j, d, z, rho: (d, np.nan, d, 1))
    matrix = MATRICES["even"]()
    assert_leading_eigenpairs(matrix, *many_eigenpairs(matrix.copy(), N, 1))


def test_threads_change_no_bit(small_blocks, monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1)
    with single_threaded_blas:
        one, three = (many_eigenpairs(MATRICES["even"](), N, n_jobs)[1] for n_jobs in (1, 3))
    assert_array_equal(one, three)


def test_lanczos_is_believed_only_if_it_missed_nothing(monkeypatch):
    matrix = with_spectrum(np.r_[3, 2, 2, 0.9 ** np.arange(207)])
    values, vectors = proven_eigenpairs(matrix, 4)
    assert_leading_eigenpairs(matrix, values, vectors)
    distinct = values[[3, 1, 0]], vectors[:, [3, 1, 0]]
    monkeypatch.setattr(sparse.linalg, "eigsh", lambda *_, **__: distinct)
    assert proven_eigenpairs(matrix, 3) is None
