import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn import decomposition as peer

from fastml.decomposition import PCA
from fastml_kernels.reference import projection as reference
from tests.awkward import matrices


@given(matrices(st.integers(1, 60), st.integers(1, 40)), st.booleans())
def test_all_components_rebuild_the_rows(X, whiten):
    model, exact = PCA(whiten=whiten).fit(X), X - X[:1].astype(float)
    singular = reference.principal_components(exact, min(X.shape))[0]
    np.testing.assert_allclose(model.singular_values_, singular, 1e-7, 1e-11 * singular[0])
    np.testing.assert_allclose(
        model.components_ @ model.components_.T, np.eye(len(singular)), atol=1e-9
    )
    rebuilt = model.inverse_transform(model.transform(X.astype(float)))
    np.testing.assert_allclose(rebuilt, X, 1e-12, 1e-11 * singular[0])


@functools.cache
def table_and_its_exact_pca(shape):
    is_set = np.random.default_rng(0).random(shape) < 0.1
    X = is_set * np.append([80, 60, 40], np.ones(shape[1] - 3))
    return X, peer.PCA(3, svd_solver="full").fit(X)


@pytest.mark.parametrize("shape", [(300, 20), (40, 1100), (600, 1100), (1100, 600)])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_a_few_components_of_any_shape(shape, container, solver):
    X, expected = table_and_its_exact_pca(shape)
    X = X.copy()
    X[:, -1] += 1.7e9
    model = PCA(3, svd_solver=solver, random_state=0).fit(container(X))
    for name in (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "noise_variance_",
    ):
        np.testing.assert_allclose(
            getattr(model, name), getattr(expected, name), 1e-8, 1e-8, err_msg=name
        )


@pytest.mark.parametrize("shape", [(600, 700), (700, 600)])
def test_a_few_components_beyond_the_rank(shape, random):
    X = random.normal(size=(shape[0], 2)) @ random.normal(size=(2, shape[1]))
    model, expected = PCA(4).fit(X), reference.principal_components(X, 4)[0]
    np.testing.assert_allclose(model.singular_values_, expected, 1e-9, 1e-12 * expected[0])


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_wide_rows_give_the_same_bits_on_threads(solver, random):
    X = random.normal(size=(600, 1100))
    one, three = (PCA(3, svd_solver=solver, random_state=0, n_jobs=n).fit(X) for n in (1, 3))
    np.testing.assert_array_equal(one.components_, three.components_)


@pytest.mark.parametrize("n_columns", [4, 40])
def test_small_components_keep_their_digits(n_columns, random):
    basis = np.linalg.qr(np.c_[np.ones(500), random.normal(size=(500, n_columns))])[0][:, 1:]
    sizes = np.geomspace(1e9, 1e-9, n_columns)
    model = PCA(whiten=True).fit(X := random.permutation(basis * sizes, axis=1))
    np.testing.assert_allclose(model.singular_values_, sizes, 1e-9)
    np.testing.assert_allclose(np.cov(model.transform(X).T), np.eye(n_columns), atol=1e-6)


@pytest.mark.parametrize("count", [0.5, 0.99, "mle", 0])
def test_the_peers_counts(count, random):
    X = random.normal(size=(200, 9)) * [9, 7, 5, 3, 1, 1, 1, 1, 1]
    assert PCA(count).fit(X).n_components_ == peer.PCA(count).fit(X).n_components_


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("k", [2, 5])
def test_the_probabilistic_model(whiten, k, random):
    X = random.normal(size=(80, 5)) @ random.normal(size=(5, 5))
    model, covariance = PCA(k, whiten=whiten).fit(X), peer.PCA(k).fit(X).get_covariance()
    np.testing.assert_allclose(
        [model.get_covariance(), model.get_precision()], [covariance, np.linalg.inv(covariance)]
    )
    np.testing.assert_allclose(
        model.score_samples(X), stats.multivariate_normal(X.mean(axis=0), covariance).logpdf(X)
    )
    with pytest.raises(ValueError, match="singular"):
        PCA().fit(X * [1, 1, 1, 1, 0]).score(X)


@pytest.mark.parametrize("n_components", [None, 2, 0.8, "mle"])
def test_the_number_of_components_has_the_peers_type(n_components, random):
    X = random.normal(size=(30, 4)) * [9, 5, 1, 1]
    ours, theirs = (cls(n_components).fit(X).n_components_ for cls in (PCA, peer.PCA))
    assert (ours, type(ours)) == (theirs, type(theirs))


@pytest.mark.parametrize("n_components", [3, 8])
def test_wide_sparse_rows_with_time_stamps(n_components, random):
    X = random.normal(size=(12, 1100)) * (random.random((12, 1100)) < 0.1)
    X[:, 1] = 1.7e9 + 1e8 * random.normal(size=12)
    expected = PCA(n_components, svd_solver="full").fit(X)
    found = PCA(n_components).fit(sparse.csr_array(X))
    np.testing.assert_allclose(found.singular_values_, expected.singular_values_, rtol=1e-7)
