import numpy as np
import pytest
from scipy import sparse

from fastml.decomposition import PCA


@pytest.mark.parametrize("copies", [(140, 280), (280, 270)])
def test_more_axes_than_the_rank_give_the_same_bits_again(copies):
    X = sparse.csr_array(np.tile(np.diag([1.0, 2, 3, 4]), copies))
    first, second = (PCA(8, random_state=0).fit(X) for _ in range(2))
    np.testing.assert_array_equal(first.components_, second.components_)
    expected = np.linalg.eigvalsh(np.cov(X[:, :4].toarray().T))[:0:-1] * copies[1]
    np.testing.assert_allclose(first.explained_variance_[:3], expected)
