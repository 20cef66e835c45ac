import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as theirs
from sklearn.datasets import load_iris

from fastml.neighbors import NeighborhoodComponentsAnalysis as NCA
from fastml_kernels.projection import nca, nca_tiles
from fastml_kernels.reference.projection import nca_loss
from fastml_kernels.registry.entry import blobs, labels_of


def sample(n_samples=90, n_features=5):
    random = np.random.default_rng(0)
    X = (8 * blobs(random, n_samples, n_features, float)).round() / 8
    return X, labels_of(random, X, 4)


def losses(kind, X, y, **settings):
    found = []

    def record(flat, n_iter):
        assert n_iter == len(found) + 1
        found.append(nca_loss(X, y, flat.reshape(-1, X.shape[1]))[0])

    model = kind(callback=record, random_state=0, **settings).fit(X, y)
    assert model.n_iter_ == len(found) + 1
    return found


def test_the_references_gradient_is_that_of_its_loss(random):
    X, y = sample(20)
    A, step = random.normal(size=(2, 3, 5))
    change = nca_loss(X, y, A + 1e-6 * step)[0] - nca_loss(X, y, A - 1e-6 * step)[0]
    assert change / 2e-6 == pytest.approx((nca_loss(X, y, A)[1] * step).sum())


@pytest.mark.parametrize("n_components", [1, 8, 17])
@pytest.mark.parametrize("fault", ["duplicates", "outlier", "time stamps", "saturated"])
def test_the_loss_on_raw_columns(fault, n_components, random):
    X, y = sample(75, 17)
    if fault == "duplicates":
        X[30:] = X[np.arange(45) % 2]
    elif fault == "outlier":
        X[5, 0] = 1e9
    elif fault == "time stamps":
        X[:, 0] += 1.7e9 + 1e6 * (np.arange(75) % 3)
    else:
        X *= 30
    A = random.normal(0, 0.3, (n_components, 17))
    loss, gradient = nca.NCALoss(X, y, n_components, 1)(A.ravel())
    expected_loss, expected_gradient = nca_loss(X, y, A)
    assert loss == pytest.approx(expected_loss, rel=1e-9)
    assert_allclose(gradient, expected_gradient.ravel(), atol=1e-6)


@pytest.mark.parametrize("outlier", [0, 40, 1e9])
def test_close_points_of_many_dimensions(outlier, random, monkeypatch):
    """They take tiles, unless a point's terms would underflow, or its length would cost digits."""
    X = random.normal(0, 0.2, (90, nca_tiles.MIN_DIMENSIONS))
    X[5, 0] = outlier
    y = np.r_[3, np.arange(89) % 3]
    A = np.eye(X.shape[1])
    monkeypatch.setattr("fastml_kernels.projection.kernel_tiles.TILE_SIDE", 37)
    if not outlier:
        monkeypatch.delattr(nca.NCALoss, "_by_differences")
    loss, gradient = nca.NCALoss(X, y, len(A), 1)(A.ravel())
    expected_loss, expected_gradient = nca_loss(X, y, A)
    assert loss == pytest.approx(expected_loss, rel=1e-12)
    assert_allclose(gradient, expected_gradient.ravel(), atol=1e-11)


def test_short_calls_change_no_bit(monkeypatch):
    X, y = sample(500)
    loss, gradient = nca.NCALoss(X, y, 5, 1)(np.eye(5).ravel())
    monkeypatch.setattr(nca, "WORK_PER_CALL", 1)
    in_parts = nca.NCALoss(X, y, 5, 1)(np.eye(5).ravel())
    assert in_parts[0] == loss
    assert_array_equal(in_parts[1], gradient)


@pytest.mark.parametrize(
    ("init", "n_components"),
    [("auto", 3), ("auto", 4), ("auto", None), ("pca", 2), ("random", 2), (np.eye(5)[3:], None)],
)
@pytest.mark.parametrize("unit", [0.02, 1, 5])  # line searches that extrapolate, and that backtrack
def test_each_iteration_is_as_good_as_scikit_learns(init, n_components, unit):
    X, y = sample(50)
    settings = {"init": init, "n_components": n_components, "max_iter": 8}
    expected = losses(theirs.NeighborhoodComponentsAnalysis, unit * X, y, **settings)
    assert_allclose(losses(NCA, unit * X, y, **settings), expected, rtol=1e-6)


def test_it_stops_where_scikit_learn_does():
    X, y = load_iris(return_X_y=True)
    expected = theirs.NeighborhoodComponentsAnalysis().fit(X, y)
    found = NCA().fit(X, y)
    assert found.n_iter_ == expected.n_iter_ < 50
    assert_allclose(found.transform(X), expected.transform(X), rtol=1e-5)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1.7e9), (np.float32, 1e5)])
@pytest.mark.parametrize("n_components", [2, 4, 5])
def test_far_from_zero(dtype, offset, n_components):
    X, y = sample()
    far = (X + offset * (np.arange(5) % 2)).astype(dtype)
    found, expected = (NCA(n_components, max_iter=10).fit(rows, y) for rows in (far, X))
    assert_allclose(found.components_, expected.components_, atol=1e-7)


def test_a_warm_start_goes_on_from_the_components():
    X, y = sample()
    model = NCA(2, warm_start=True, max_iter=3).fit(X, y)
    expected = NCA(init=model.components_, max_iter=3).fit(X, y)
    assert_array_equal(model.fit(X, y).components_, expected.components_)


def test_identical_rows_leave_the_start():
    assert_array_equal(NCA().fit(np.ones((9, 2)), np.arange(9) % 2).components_, np.eye(2))


def test_memory_is_linear():
    X, y = sample(3000)
    model = NCA(max_iter=1, n_jobs=2).fit(X[:50], y[:50])
    tracemalloc.start()
    try:
        model.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < len(X) ** 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"init": "lda"}, "at most 3 components"), ({"init": 1e200 * np.eye(5)}, "overflow")],
)
def test_bad_starts(settings, message):
    with pytest.raises(ValueError, match=message):
        NCA(**settings).fit(*sample())
