import numpy as np
import pytest
from sklearn import discriminant_analysis as peer
from sklearn.covariance import OAS
from sklearn.datasets import load_wine

from fastml.discriminant_analysis import LinearDiscriminantAnalysis


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"priors": [0.1, 0.1, 0.8], "store_covariance": True},
        {"solver": "eigen", "priors": [0.1, 0.1, 0.8]},
        {"solver": "lsqr", "shrinkage": 0.2},
        {"solver": "eigen", "shrinkage": "auto"},
        {"solver": "lsqr", "covariance_estimator": OAS()},
    ],
)
def test_the_peers_probabilities(settings):
    X, y = load_wine(return_X_y=True)
    ours, theirs = (
        kind(**settings).fit(X, y)
        for kind in (LinearDiscriminantAnalysis, peer.LinearDiscriminantAnalysis)
    )
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)
    if settings:
        np.testing.assert_allclose(ours.covariance_, theirs.covariance_)
    else:
        np.testing.assert_allclose(abs(ours.transform(X)), abs(theirs.transform(X)))
        np.testing.assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)


@pytest.mark.parametrize("solver", ["svd", "eigen"])
def test_constant_dependent_and_raw_columns_change_nothing(solver):
    X, y = load_wine(return_X_y=True)
    raw = np.c_[X * 10.0 ** np.arange(-6, 7), X[:, 0] + X[:, 1], np.full(len(X), 0.1)]
    raw[:, -3] += 1.7e9
    found, expected = (
        LinearDiscriminantAnalysis(solver).fit(rows, y).predict_proba(rows) for rows in (raw, X)
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("solver", ["svd", "lsqr"])
@pytest.mark.parametrize("n_noise", [0, 3, 100])
def test_a_direction_with_no_spread_within_classes_is_the_best(solver, n_noise, random):
    y = np.arange(60) % 3
    X = np.c_[y * 0.1, random.normal(size=(60, n_noise))]
    model = LinearDiscriminantAnalysis(solver).fit(X[:30], y[:30])
    assert model.score(X[:30], y[:30]) == 1
    assert model.score(X[30:], y[30:]) == 1
    assert np.isfinite(model.transform(X)).all()


def test_a_class_of_no_prior_is_never_given():
    X, y = load_wine(return_X_y=True)
    assert (
        not LinearDiscriminantAnalysis(priors=[0, 0.5, 0.5]).fit(X, y).predict_proba(X)[:, 0].any()
    )
