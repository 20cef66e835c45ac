import numpy as np
import pytest
from sklearn import discriminant_analysis as peer
from sklearn.covariance import OAS
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss

from fastml.discriminant_analysis import KernelDiscriminantAnalysis, LinearDiscriminantAnalysis
from fastml_kernels.projection import shrinkage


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


def gaussian_classes(n_rows, n_columns, k):
    """Return training rows and labels, then others. Twenty columns tell the classes apart."""
    random, y = np.random.default_rng(0), np.arange(n_rows + 1000) % k
    means = random.normal(size=(k, n_columns)) * (np.arange(n_columns) < 20) * 0.7
    X = random.normal(size=(len(y), n_columns)) + means[y]
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


@pytest.mark.parametrize("shape", [(60, 200, 2), (60, 59, 2), (60, 50, 2), (90, 100, 30)])
@pytest.mark.parametrize("has_copies", [False, True])
@pytest.mark.parametrize("kind", [LinearDiscriminantAnalysis, KernelDiscriminantAnalysis])
def test_few_rows_give_probabilities_that_hold_on_new_ones(shape, has_copies, kind):
    X, y, new, labels = gaussian_classes(*shape)
    if has_copies:
        X, y = np.vstack([X, X]), np.r_[y, y]
    ours, theirs = kind().fit(X, y), peer.LinearDiscriminantAnalysis().fit(X, y)
    loss = log_loss(labels, ours.predict_proba(new))
    assert loss < min(np.log(shape[2]), log_loss(labels, theirs.predict_proba(new)))
    assert ours.score(new, labels) > theirs.score(new, labels)


@pytest.mark.parametrize("solver", ["svd", "eigen"])
def test_wide_rows_in_any_units(solver):
    X, y, new, _ = gaussian_classes(40, 60, 3)
    units = np.geomspace(1e-6, 1e6, 60)
    found = LinearDiscriminantAnalysis(solver).fit((X + 1e4) * units, y)
    expected = LinearDiscriminantAnalysis().fit(X, y).predict_proba(new)
    np.testing.assert_allclose(found.predict_proba((new + 1e4) * units), expected, atol=1e-6)


def test_wide_rows_of_low_rank_get_the_textbooks_rule(random):
    X, y, new, _ = gaussian_classes(60, 20, 3)
    mixing = random.normal(size=(20, 200))
    found = LinearDiscriminantAnalysis().fit(X @ mixing, y).predict_proba(new @ mixing)
    expected = peer.LinearDiscriminantAnalysis().fit(X, y).predict_proba(new)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_left_out_distances_are_those_of_a_fit_without_the_row(random):
    codes, rows = np.r_[np.arange(11) % 3, 0], random.normal(size=(11, 20))[np.r_[:11, 0]]

    def centred(X, y):
        means = np.array([X[y == c].mean(axis=0) for c in range(3)])
        return X - means[y], means

    deviations, means = centred(rows, codes)
    values, vectors = np.linalg.eigh(deviations.T @ deviations / 12)
    distinct = np.arange(11), np.array([2] + [1] * 10)
    left_out = shrinkage._LeaveOneOut(deviations @ vectors, means @ vectors, codes, *distinct)
    found, noise = left_out.distances(np.sqrt(values.clip(0)), 0.3)
    expected = []
    for row in rows[:11]:
        is_kept = (rows != row).any(axis=1)
        deviations, means = centred(rows[is_kept], codes[is_kept])
        inverse = np.linalg.inv(0.7 * deviations.T @ deviations / 12 + 0.3 * np.eye(20))
        copies = 1 + (rows[is_kept, 0] == rows[0, 0])
        variances = np.bincount(codes[is_kept], copies) / np.bincount(codes[is_kept]) ** 2
        expected.append(((row - means) @ inverse * (row - means)).sum(axis=1) - noise * variances)
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0))
