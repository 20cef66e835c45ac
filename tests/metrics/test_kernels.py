import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics as peer

from fastml.metrics import pairwise_kernels
from fastml_kernels.reference.svm import kernel_matrix
from fastml_kernels.runtime import threads
from tests.awkward import matrices

SETTINGS = [
    *(
        {"metric": name}
        for name in ("linear", "polynomial", "rbf", "laplacian", "sigmoid", "cosine")
    ),
    {"metric": "poly", "degree": 6, "gamma": 0.2, "coef0": -1},
    {"metric": "poly", "degree": 2.5},
    {"metric": "sigmoid", "gamma": 1e-9, "coef0": 0},
    {"metric": "rbf", "gamma": 0},
    {"metric": "chi2"},
    {"metric": "additive_chi2"},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_same_as_scikit_learn(settings, random):
    X, Y = (random.normal(size=(n, 13)).clip(0) for n in (35, 41))
    X[3] = 0
    expected = peer.pairwise_kernels(X, Y, **settings)
    assert_allclose(pairwise_kernels(X, Y, **settings), expected, rtol=1e-12)
    if "chi2" not in settings["metric"]:
        found = pairwise_kernels(sparse.coo_array(X), Y, **settings)
        assert_allclose(found, expected, rtol=1e-12, atol=1e-15)


@given(
    matrices(st.integers(1, 70), st.integers(1, 40)),
    st.sampled_from(["rbf", "laplacian"]),
    st.booleans(),
)
def test_awkward_rows(X, name, is_sparse):
    found = pairwise_kernels(sparse.csr_array(X) if is_sparse else X, metric=name, gamma=0.1)
    assert found.dtype == X.dtype
    assert_allclose(
        found, kernel_matrix(X, X, name, 0.1), rtol=max(1e-9, np.finfo(X.dtype).eps), atol=1e-37
    )
    assert (found.diagonal() == 1).all()


@pytest.mark.parametrize("name", ["linear", "rbf", "cosine"])
@pytest.mark.parametrize("shape", [(3, 3000), (1500, 1100)])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_any_number_of_threads(container, shape, name, random, monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1000)
    X, Y = (container(random.normal(size=(n, 5))) for n in shape)
    assert_array_equal(*(pairwise_kernels(X, Y, name, n_jobs=n) for n in (1, 3)))


def test_parameters_that_the_kernel_lacks():
    with pytest.raises(TypeError, match="'degree'"):
        pairwise_kernels([[1]], metric="rbf", degree=2.5)
    found = pairwise_kernels([[1]], [[2]], "rbf", filter_params=True, degree=2.5)
    assert_allclose(found, [[np.exp(-1)]])


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        ([[1, np.nan]], {}, "NaN, first in column 1"),
        ([[1]], {"Y": [[1, 2]]}, "Incompatible"),
        ([[1]], {"metric": "rbf", "gamma": -1}, "'gamma'"),
        ([[1]], {"metric": "gaussian"}, "'metric'"),
        ([[-1]], {"metric": "chi2"}, "Negative"),
        ([[1]], {"metric": "poly", "coef0": -5, "degree": 1.5}, "no power 1.5"),
        ([[1e9]], {"metric": "poly", "degree": 50}, "overflows"),
        ([[1]], {"Y": [[1e100]], "metric": "poly", "degree": 9}, "overflows"),
        (np.float32([[1e30]]), {}, "overflows float32"),
        (np.broadcast_to(1.0, (10**7, 1)), {}, "GiB"),
    ],
)
def test_bad_input(X, settings, message):
    with pytest.raises(ValueError, match=message):
        pairwise_kernels(X, **settings)


@pytest.mark.parametrize("name", ["linear", "cosine"])
def test_sparse_output(name):
    X = sparse.random_array((10**6, 50), density=2e-6, format="csr", rng=0)
    found, expected = (
        f(X, metric=name, dense_output=False) for f in (pairwise_kernels, peer.pairwise_kernels)
    )
    assert isinstance(found, sparse.csr_matrix)
    assert abs(found - expected).max() < 1e-15
