import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import mixture as peer
from sklearn.exceptions import ConvergenceWarning

from fastml.mixture import GaussianMixture
from tests.awkward import matrices

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
every_type = pytest.mark.parametrize("kind", COVARIANCE_TYPES)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def groups(n_rows=300, n_columns=3, spread=4):
    random = np.random.default_rng(0)
    centres = random.normal(0, spread, (3, n_columns))
    return centres[np.arange(n_rows) % 3] + random.normal(size=(n_rows, n_columns))


def assert_valid(model, X):
    responsibilities = model.predict_proba(X)
    np.testing.assert_allclose([model.weights_.sum(), *responsibilities.sum(axis=1)], 1)
    for values in (responsibilities, model.means_, model.covariances_, model.score_samples(X)):
        assert np.isfinite(values).all()


@every_type
@pytest.mark.parametrize(("k", "d"), [(1, 1), (3, 5), (11, 19)])
def test_same_steps_as_scikit_learn(kind, k, d):
    X = groups(900, d, 1)
    unit = {
        "full": [np.eye(d)] * k,
        "tied": np.eye(d),
        "diag": np.ones((k, d)),
        "spherical": [1] * k,
    }
    start = {
        "weights_init": [1 / k] * k,
        "means_init": X[:k],
        "precisions_init": np.array(unit[kind], float),
    }
    ours, theirs = (
        build(k, covariance_type=kind, max_iter=4, tol=0, **start).fit(X)
        for build in (GaussianMixture, peer.GaussianMixture)
    )
    for name in ("weights_", "means_", "covariances_", "precisions_cholesky_", "lower_bounds_"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), 1e-8, 1e-9, err_msg=name
        )
    for name in ("predict", "predict_proba", "score_samples", "aic", "bic"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), 1e-8, 1e-9)


@given(
    matrices(st.integers(9, 200), st.integers(1, 9)),
    st.sampled_from(COVARIANCE_TYPES),
    st.integers(1, 9),
)
def test_any_rows_give_a_valid_model(X, kind, k):
    assert_valid(GaussianMixture(k, covariance_type=kind, random_state=0).fit(X), X)


@every_type
@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_the_likelihood_never_decreases(kind, start):
    settings = {"covariance_type": kind, "init_params": start, "reg_covar": 1e-12, "tol": 0}
    model = GaussianMixture(3, max_iter=30, random_state=0, **settings).fit(X := groups(spread=1))
    steps = np.diff([*model.lower_bounds_, model.score(X)])
    assert steps.min() > -1e-10
    assert steps.sum() > 0


@pytest.mark.parametrize("kind", COVARIANCE_TYPES[:3])
def test_columns_in_other_units_and_far_from_zero(kind):
    X, units = groups(spread=9), np.array([1e-9, 1, 1e3])
    raw = X * units + [0, 1.7e9, 0]
    found, expected = (
        GaussianMixture(
            3,
            covariance_type=kind,
            means_init=rows[:3],
            init_params="random_from_data",
            random_state=0,
            tol=1e-9,
        ).fit(rows)
        for rows in (raw, X)
    )
    np.testing.assert_allclose(found.predict_proba(raw), expected.predict_proba(X), atol=0.01)
    assert found.score(raw) + np.log(units).sum() == pytest.approx(expected.score(X), abs=1e-4)


@every_type
def test_a_component_that_no_row_uses(kind):
    X = groups()
    model = GaussianMixture(3, covariance_type=kind, means_init=[*X[:2], [1e6] * 3]).fit(X)
    assert_valid(model, X)
    assert model.weights_[2] < 1e-15


def test_a_far_outlier_goes_to_the_broadest_component():
    X = np.r_[groups(n_columns=1, spread=0), 50 + 5 * groups(n_columns=1, spread=0)]
    model = GaussianMixture(2, means_init=[[0], [50]], random_state=0).fit(X)
    assert model.predict_proba([[-1e100]]).tolist() == [[0, 1]]


def test_a_collapse_without_a_regulariser_names_reg_covar():
    with pytest.raises(ValueError, match="reg_covar"):
        GaussianMixture(2, reg_covar=0).fit([[0.0]] * 5 + [[1.0]] * 5)


def test_restarts_keep_the_best():
    X, settings = groups(spread=2), {"init_params": "random_from_data", "max_iter": 3}
    bounds = [
        [
            GaussianMixture(5, n_init=n, random_state=seed, **settings).fit(X).lower_bound_
            for n in (1, 6)
        ]
        for seed in range(4)
    ]
    assert np.diff(bounds).min() >= 0
    assert np.diff(bounds).max() > 0


def test_a_warm_start_continues():
    X, settings = groups(spread=1), {"n_components": 3, "tol": 0, "random_state": 0}
    model = GaussianMixture(max_iter=2, warm_start=True, **settings)
    with pytest.warns(ConvergenceWarning):
        model.fit(X).fit(X)
    np.testing.assert_allclose(model.means_, GaussianMixture(max_iter=4, **settings).fit(X).means_)


@every_type
def test_samples_follow_the_model(kind):
    X = groups() @ [[1, 1, 0], [0, 1, 0], [0, 0, 3]]
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    rows, labels = model.sample(30_000)
    np.testing.assert_allclose(np.bincount(labels) / len(rows), model.weights_, atol=0.01)
    for k, mean in enumerate(model.means_):
        own = model.covariances_ if kind == "tied" else model.covariances_[k]
        np.testing.assert_allclose(rows[labels == k].mean(axis=0), mean, atol=0.15)
        whole = own if own.ndim == 2 else own * np.eye(3)
        np.testing.assert_allclose(np.cov(rows[labels == k].T), whole, 0.05, 0.2)


def test_no_table_of_responsibilities_is_kept():
    X = groups(100_000, 2)
    model = GaussianMixture(64, max_iter=1, init_params="random_from_data", n_jobs=2).fit(X)
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * 64


def test_too_many_covariances_are_refused():
    with pytest.raises(MemoryError, match="Gaussians of 1,000,000 columns"):
        GaussianMixture(2).fit(np.eye(2, 10**6))


@every_type
@pytest.mark.parametrize("n_far", [1, 600])
def test_tight_groups_keep_their_variance_beside_far_rows(kind, n_far, random):
    X = random.normal(0, 1e-5, (1200, 2))
    X[:n_far] += 50
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    assert model.score_samples(X[n_far:]).mean() > -2 * np.log(1e-5) - 3.7


def test_a_far_given_mean_does_not_merge_the_near_ones(random):
    X = np.append(random.normal(size=400) + np.repeat([0, 8], 200), 1e10)[:, None]
    model = GaussianMixture(3, means_init=[[0], [8], [1e10]], max_iter=1).fit(X)
    np.testing.assert_allclose(model.means_[:2, 0], [0, 8], atol=0.3)
