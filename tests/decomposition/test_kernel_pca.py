import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import decomposition as theirs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

import fastml
from fastml.decomposition import PCA, KernelPCA
from fastml_kernels.projection.eigen import dense_eigenpairs
from fastml_kernels.projection.kernel_pca import MIN_KRYLOV_ROWS
from fastml_kernels.registry.entry import blobs

MANY = MIN_KRYLOV_ROWS
KERNELS = {
    "linear": {},
    "cosine": {"kernel": "cosine"},
    "rbf": {"kernel": "rbf"},
    "poly": {"kernel": "poly"},
    "fractional": {"kernel": "poly", "degree": 1.5, "coef0": 20},
    "sigmoid": {"kernel": "sigmoid", "gamma": 0.01},
}


def rows(n_samples, n_features=6):
    """Return training rows and new ones, with zeros, on a grid that float32 holds far from zero."""
    X = (8 * blobs(np.random.default_rng(0), n_samples + 20, n_features, float)).round() / 8
    X[abs(X) < 0.4] = 0
    X[[3, -3]] = 0
    return X[:-20], X[-20:]


def assert_same_model(found, expected, new, new_for_found=None, tolerance=1e-8):
    assert_allclose(found.eigenvalues_, expected.eigenvalues_, rtol=1e-10)
    assert_allclose(found.eigenvectors_, expected.eigenvectors_, atol=tolerance)
    projections = found.transform(new if new_for_found is None else new_for_found)
    assert_allclose(projections, expected.transform(new), atol=tolerance)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("shape", [(30, 70), (210, 6), (MANY + 30, 6)])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_it_is_scikit_learns_exact_solution(name, shape, container):
    X, new = rows(*shape)
    expected = theirs.KernelPCA(4, eigen_solver="dense", **KERNELS[name]).fit(X)
    model = KernelPCA(4, **KERNELS[name])
    assert_allclose(model.fit_transform(container(X)), expected.transform(X), atol=1e-8)
    assert_same_model(model, expected, new, container(new))
    assert_same_model(fastml.to_sklearn(model), expected, new)


@pytest.mark.parametrize("shape", [(40, 6), (12, 30), (12, 70)])
@pytest.mark.parametrize("name", ["linear", "cosine", "rbf"])
def test_all_components_and_the_inverse(name, shape):
    X, new = rows(*shape)
    settings = {**KERNELS[name], "fit_inverse_transform": True, "alpha": 0.1}
    found, expected = KernelPCA(**settings).fit(X), theirs.KernelPCA(**settings).fit(X)
    assert_same_model(found, expected, new)
    Z = expected.transform(new)
    assert_allclose(found.inverse_transform(Z), expected.inverse_transform(Z), atol=1e-8)


def test_the_inverse_of_several_tiles():
    X, _ = rows(1000)
    model = KernelPCA(3, kernel="rbf", fit_inverse_transform=True).fit(X)
    fitted = rbf_kernel(model.X_transformed_fit_, gamma=1 / 6) @ model.dual_coef_
    assert_allclose(fitted + model.dual_coef_, X, atol=1e-9)
    assert_allclose(model.inverse_transform(model.X_transformed_fit_), fitted, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("is_skewed", [False, True])
def test_precomputed(dtype, is_skewed):
    X, new = rows(MANY)
    K = (rbf_kernel(X) + is_skewed * X[:, 0]).astype(dtype)  # centring removes the skew
    expected = theirs.KernelPCA(3, kernel="precomputed", eigen_solver="dense").fit(K.astype(float))
    before = K.copy()
    found = KernelPCA(3, kernel="precomputed", copy_X=False).fit(K)
    assert_same_model(found, expected, rbf_kernel(new, X))
    assert_array_equal(K, before)


def test_a_callable_is_called_once_for_each_pair():
    pairs = []
    KernelPCA(kernel=lambda x, y: pairs.append(1) or (x @ y.T).sum()).fit(sparse.eye_array(5))
    assert len(pairs) == 15


def test_a_callable_gets_two_rows_and_its_parameters():
    X, new = rows(25)
    settings = {
        "kernel": lambda x, y, width: np.exp(-abs(x - y).sum() / width),
        "kernel_params": {"width": 9},
    }
    assert_same_model(KernelPCA(3, **settings).fit(X), theirs.KernelPCA(3, **settings).fit(X), new)


@pytest.mark.parametrize("name", ["linear", "rbf"])
@pytest.mark.parametrize("shape", [(30, 70), (MANY, 6)])
@pytest.mark.parametrize(
    ("container", "offset"), [(np.asarray, 1.7e9), (sparse.csr_array, 1.7e9), (np.float32, 1e5)]
)
def test_far_from_zero(name, shape, container, offset):
    X, new = rows(*shape)
    shift = offset * (np.arange(shape[1]) % 3 == 0)
    expected = theirs.KernelPCA(3, eigen_solver="dense", **KERNELS[name]).fit(X)
    found = KernelPCA(3, **KERNELS[name]).fit(container(X + shift))
    assert_same_model(found, expected, new, container(new + shift), 1e-6)


def test_a_polynomial_kernel_of_time_stamps_against_exact_fractions():
    X = (8 * rows(12, 2)[0]).astype(int) + np.array([1_700_000_000, 0])
    K = (Fraction(1, 2) * (X.astype(object) @ X.astype(object).T) + 1) ** 3
    K = K - K.sum(axis=0) / 12
    values, vectors = np.linalg.eigh((K - K.sum(axis=1, keepdims=True) / 12).astype(float))
    model = KernelPCA(2, kernel="poly").fit(X)
    assert_allclose(model.eigenvalues_, values[:-3:-1], rtol=1e-12)
    assert_allclose(abs(model.transform(X) / values[:-3:-1] ** 0.5), abs(vectors[:, :-3:-1]))


@pytest.mark.parametrize("shape", [(50, 4), (12, 70)])
@pytest.mark.parametrize("fault", ["time stamps", "outlier"])
@pytest.mark.parametrize(("container", "k"), [(np.asarray, None), (sparse.csr_array, 3)])
def test_small_columns_keep_their_components(shape, fault, container, k, random):
    X = random.normal(size=shape)
    if fault == "time stamps":
        X[:, 1] = 1.7e9 + 1e8 * X[:, 1]
    else:
        X[5, 1] = 1e9
    X[:, 3] = 0.3 * X[:, 0] + X[:, 2]
    rank = min(shape) - 1
    expected = PCA(k or rank).fit_transform(X)
    model = KernelPCA(k)
    Z = model.fit_transform(container(X))
    assert_allclose(abs(Z), abs(expected), atol=1e-5)
    assert_allclose(model.transform(X), Z, atol=1e-5)
    with pytest.raises(ValueError, match="set n_components=1"):
        fastml.to_sklearn(model)


def test_far_groups_that_have_no_landmark_are_found():
    """The contrast of two far pairs has the eigenvalue 2, a little above the other rows' best."""
    X = np.linspace(-0.1, 0.1, 1200)[:, None] * 0.5015
    X[1:5, 0] = [100, 100, -100, -100]
    values = theirs.KernelPCA(3, kernel="rbf", eigen_solver="dense").fit(X).eigenvalues_
    assert 1.95 < values[2] < values[1] == pytest.approx(2)
    assert_allclose(KernelPCA(2, kernel="rbf").fit(X).eigenvalues_, values[:2])


@pytest.mark.parametrize("n_samples", [100, 300, MANY])
def test_equal_eigenvalues(n_samples):
    """Far-apart rows, of which six are repeated, have the eigenvalue 2 five times."""
    X = 100.0 * np.r_[: n_samples - 6, :6][:, None]
    model = KernelPCA(8, kernel="rbf").fit(X)
    assert_allclose(model.eigenvalues_[[0, 1, 2, 3, 4, 6, 7]], [2] * 5 + [1] * 2)
    assert_allclose(model.eigenvectors_.T @ model.eigenvectors_, np.eye(8), atol=1e-12)


def test_a_subset_of_equal_eigenvalues_is_whole():
    for n in range(98, 104):
        assert_allclose(dense_eigenpairs(np.eye(n) - 1 / n, 2)[0], [1, 1])


@pytest.mark.parametrize("name", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("n_distinct", [1, 3])
def test_components_beyond_the_rank(name, n_distinct):
    X = np.array([[0.1, 0.7], [1.3, 0.2], [0.9, 2.1]])[np.arange(MANY) % n_distinct]
    model = KernelPCA(5, **KERNELS[name]).fit(X)
    assert np.count_nonzero(model.eigenvalues_) == n_distinct - 1
    assert_allclose(model.eigenvectors_.T @ model.eigenvectors_, np.eye(5), atol=1e-12)
    assert not model.transform(X + 1)[:, n_distinct - 1 :].any()
    model.set_params(remove_zero_eig=True)
    assert model.fit(X).transform(X).shape == (MANY, n_distinct - 1)


def test_the_cap_on_restarts_gives_a_warning_or_a_factorisation(random):
    X = np.arange(MANY)[:, None] + random.normal(0, 1e-3, (MANY, 1))  # no gaps in the spectrum
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        KernelPCA(2, kernel="rbf", max_iter=1, cache_size=0).fit(X)
    expected = theirs.KernelPCA(2, kernel="rbf", eigen_solver="dense").fit(X)
    assert_same_model(KernelPCA(2, kernel="rbf", max_iter=1).fit(X), expected, X)


def test_cached_tiles_are_those_that_are_made_again():
    X, new = rows(1000, 50)
    models = [KernelPCA(2, kernel="rbf", cache_size=size).fit(X) for size in (0, 4, 200)]
    for model in models[1:]:
        assert_same_model(model, models[0], new)


def test_the_kernel_matrix_is_not_held():
    X, _ = rows(3000)
    model = KernelPCA(2, kernel="rbf", cache_size=1, n_jobs=1).fit(X[:MANY])
    tracemalloc.start()
    try:
        model.fit(X).transform(X)
        assert tracemalloc.get_traced_memory()[1] < 8 * len(X) ** 2 / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({"kernel": "precomputed"}, np.ones((3, 2)), "square"),
        ({"kernel": "precomputed"}, 1 - np.eye(3), "negative eigenvalues"),
        ({"kernel": "poly", "degree": 0.5}, [[-3], [3]], "no power 0.5"),
        ({"kernel": "poly", "degree": 200}, [[1e3], [3]], "overflows"),
        ({"kernel": lambda x, y: np.nan}, np.eye(2), "returned NaN"),
        ({"fit_inverse_transform": True, "alpha": 0}, [[0], [0], [3]], "Raise alpha"),
    ],
)
def test_bad_input(settings, X, message):
    with pytest.raises(ValueError, match=message):
        KernelPCA(**settings).fit(X)
