import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine, make_circles
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from fastml.discriminant_analysis import KernelDiscriminantAnalysis
from fastml.metrics import pairwise_kernels
from tests.tables import noisy

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_linear_kernel_gives_linear_discriminant_analysis(offset):
    X, y = load_wine(return_X_y=True)
    X = scale(X)
    ours = KernelDiscriminantAnalysis(kernel="linear", alpha=1e-9).fit(X + offset, y)
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(X, y)
    assert_allclose(ours.predict_proba(X + offset), theirs.predict_proba(X), atol=1e-5)
    assert_allclose(abs(ours.transform(X + offset)), abs(theirs.transform(X)), atol=1e-5)
    assert_allclose(ours.eigenvalues_ / ours.eigenvalues_.sum(), theirs.explained_variance_ratio_)


def test_rings_become_two_points():
    X, y = make_circles(400, noise=0.05, factor=0.4, random_state=0)
    model = KernelDiscriminantAnalysis().fit(X[:200], y[:200])
    places = model.transform(X[200:])[:, 0]
    assert places[y[200:] == 0].max() < places[y[200:] == 1].min()
    assert_array_equal(model.predict(X[200:]), y[200:])


def test_components_are_the_leading_directions():
    X, y, _ = noisy(200, n_classes=5)
    whole, two = (KernelDiscriminantAnalysis(n).fit(X, y) for n in (None, 2))
    places = whole.transform(X)
    assert_array_equal(two.transform(X), places[:, :2])
    assert_array_equal(two.predict(X), whole.predict(X))
    assert_allclose([places[y == c].mean(axis=0) for c in range(5)], whole.centroids_, atol=1e-9)
    assert (np.diff(whole.eigenvalues_) < 0).all()
    with pytest.raises(ValueError, match="5 classes have only 4"):
        KernelDiscriminantAnalysis(5).fit(X, y)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_a_small_cache_gives_the_same_model(kernel):
    X, y, _ = noisy(500, n_classes=3)
    X = pairwise_kernels(X, metric="laplacian") if kernel == "precomputed" else X
    whole, by_steps = (
        KernelDiscriminantAnalysis(kernel=kernel, cache_size=c).fit(X, y) for c in (9, 0.2)
    )
    assert_allclose(by_steps.transform(X), whole.transform(X), atol=1e-5)


def test_an_indefinite_kernel():
    X, y, _ = noisy(300)
    model = KernelDiscriminantAnalysis(kernel="sigmoid", gamma=1.0)
    assert model.fit(X, y).score(X, y) > 0.8
    with pytest.warns(ConvergenceWarning, match="indefinite.*cache_size to 1"):
        model.set_params(cache_size=0.1).fit(X, y)


def test_classes_that_differ_in_few_directions_or_none():
    X, y = np.c_[[0.0, 0.2, 5, 5.2, 9, 9.2]], [0, 0, 1, 1, 2, 2]
    model = KernelDiscriminantAnalysis(kernel="linear").fit(X, y)
    assert model.predict(X).tolist() == y
    assert not model.transform(X)[:, 1].any()
    model = KernelDiscriminantAnalysis().fit(np.ones((4, 2)), [0, 1, 1, 1])
    assert_allclose(model.predict_proba([[1, 1]]), [[0.25, 0.75]])
