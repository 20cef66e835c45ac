import numpy as np
import pytest
from scipy import sparse

from fastml.decomposition import PCA
from fastml_kernels.projection.pca import PCASolver, plan_pca


@pytest.mark.parametrize(
    ("shape", "n_stored", "n_components", "may_truncate", "solver"),
    [
        ((6000, 600), None, 2, True, PCASolver.SCATTER),
        ((5999, 600), None, 2, True, PCASolver.TRUNCATED),
        ((5999, 600), None, 30, True, PCASolver.SCATTER),
        ((600, 5999), None, 2, False, PCASolver.GRAM),
        ((512, 5999), None, 2, True, PCASolver.GRAM),
        ((50, 128), 100, 2, True, PCASolver.SCATTER),
        ((10**5, 1000), 10**7, 2, True, PCASolver.SCATTER),
        ((10**5, 1000), 10**6, 2, True, PCASolver.TRUNCATED),
        ((10**5, 1025), 10**7, 2, True, PCASolver.TRUNCATED),
    ],
)
def test_the_plan(shape, n_stored, n_components, may_truncate, solver):
    size, is_sparse = n_stored or shape[0] * shape[1], n_stored is not None
    assert plan_pca(shape, size, is_sparse, n_components, may_truncate) is solver


@pytest.mark.parametrize("copies", [(140, 280), (280, 270)])
def test_more_components_than_the_rank_give_the_same_bits_again(copies):
    X = sparse.csr_array(np.tile(np.diag([1.0, 2, 3, 4]), copies))
    first, second = (PCA(8, random_state=0).fit(X) for _ in range(2))
    np.testing.assert_array_equal(first.components_, second.components_)
    expected = np.linalg.eigvalsh(np.cov(X[:, :4].toarray().T))[:0:-1] * copies[1]
    np.testing.assert_allclose(first.explained_variance_[:3], expected)
