from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse
from sklearn import linear_model as peer

from fastml.linear_model import ElasticNet, Lasso, LinearRegression, LogLinearRegression, Ridge
from fastml_kernels.reference import linear as reference
from tests.awkward import matrices


def exact_fit(X, y):
    """Return (b, w) by Gauss-Jordan elimination of the normal equations, in fractions."""
    A = np.vectorize(Fraction)(np.column_stack([np.ones(len(X)), X, y]))
    M = A[:, :-1].T @ A
    for j in range(len(M)):
        M[j] /= M[j, j]
        M -= np.outer(M[:, j] * (np.arange(len(M)) != j), M[j])
    return M[:, -1].astype(float)


@pytest.mark.parametrize(
    ("degree", "centre", "digits"), [(1, 1e9, 12), (2, 30, 11), (3, 10, 10), (9, 2, 6)]
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("copies", [1, 1000])
def test_polynomials_keep_their_digits(degree, centre, digits, container, copies, random):
    x = centre + random.uniform(-1, 1, 40)
    X, y = x[:, None] ** np.arange(1, degree + 1), np.sin(4 * x) + x
    model = LinearRegression().fit(container(np.tile(X, (copies, 1))), np.tile(y, copies))
    np.testing.assert_allclose([model.intercept_, *model.coef_], exact_fit(X, y), 10.0**-digits)
    assert model.rank_ == degree


@given(
    st.integers(0, 999),
    st.integers(2, 60),
    st.integers(1, 40),
    st.sampled_from([0, 0.3]),
    st.booleans(),
)
def test_the_shortest_answer_at_any_shape_and_rank(seed, n, d, alpha, is_sparse):
    random = np.random.default_rng(seed)
    X = random.integers(-2, 3, (n, d)) @ random.integers(-1, 2, (d, d + seed % 3)).astype(float)
    Y, weights = random.normal(size=(n, 2)), np.append(1, random.integers(4, size=n - 1))
    model = Ridge(alpha) if alpha else LinearRegression()
    model.fit(sparse.csr_array(X) if is_sparse else X, Y, weights)
    np.testing.assert_allclose(
        model.coef_.T, reference.least_squares(X, Y, weights, alpha), 1e-7, 1e-8
    )
    np.testing.assert_allclose(weights @ (model.predict(X) - Y), 0, atol=1e-8)


@given(matrices(st.integers(1, 70), st.integers(1, 20)))
def test_no_fit_is_worse_than_the_mean(X):
    y = np.sin(np.arange(len(X)))
    for model in (LinearRegression(), Ridge(), Lasso(0.01)):
        assert np.square(model.fit(X, y).predict(X) - y).mean() <= y.var() + 1e-9


@pytest.mark.parametrize("n_rows", [30, 30_000])
def test_twins_share_equally_beside_columns_of_other_units(n_rows, random):
    a, b, c = random.normal(size=(3, n_rows))
    X = np.c_[a, 1e-9 * b, a, 1.7e9 + 100 * c, np.full(n_rows, 0.1)]
    model = LinearRegression().fit(X, 2 * a + 3 * b + (X[:, 3] - 1.7e9))
    np.testing.assert_allclose(model.coef_, [1, 3e9, 1, 1, 0], 1e-9)
    assert model.rank_ == 3


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 0), (np.float64, 1.7e9)])
def test_a_sum_that_was_rounded_is_still_dependent(dtype, offset, random):
    X = (random.normal(size=(500, 2)) + offset).astype(dtype)
    model = LinearRegression().fit(np.c_[X, X.sum(axis=1)], random.normal(size=500))
    assert model.rank_ == 2
    assert abs(model.coef_).max() < 1


def test_columns_whose_squares_vanish(random):
    X = random.normal(size=(50, 2))
    np.testing.assert_allclose(
        LinearRegression().fit(X * [1e-200, 1], X @ [2, 3]).coef_, [2e200, 3]
    )


def test_a_number_for_tol_means_what_the_peer_means(random):
    X, y = random.normal(size=(50, 3)) * [1, 1e-4, 2], random.normal(size=50)
    ours, theirs = (kind(tol=1e-2).fit(X, y) for kind in (LinearRegression, peer.LinearRegression))
    for name in ("coef_", "singular_", "rank_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("model", [LinearRegression(), Ridge([0.5, 2], tol=1e-10)])
@pytest.mark.parametrize("n_rows", [60, 3000])
def test_sparse_rows_of_many_columns(model, n_rows, random):
    X = sparse.random_array((n_rows, 1030), density=0.02, rng=0).toarray()
    Y = random.normal(size=(n_rows, 2))
    np.testing.assert_allclose(
        model.fit(sparse.csr_array(X), Y).coef_, model.fit(X, Y).coef_, atol=1e-6
    )


@pytest.mark.parametrize("shape", [(50, 8), (8, 50)])
def test_positive_coefficients(shape, random):
    X, y = random.normal(size=shape), random.normal(size=shape[0])
    expected = optimize.nnls(np.vstack([X, np.eye(shape[1])]), np.pad(y, (0, shape[1])))[0]
    model = Ridge(fit_intercept=False, positive=True, tol=1e-9).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-7)


def test_a_small_ridge_on_wide_rows_needs_no_qr(monkeypatch, random):
    X, Y = 1e4 * random.normal(size=(20, 50)), random.normal(size=(20, 2))
    weights = random.uniform(1, 3, 20)
    monkeypatch.delattr("fastml_kernels.linear.least_squares._minimum_norm_solution")
    expected = reference.least_squares(X, Y, weights, 0)  # the ridge moves it by 1e-12
    np.testing.assert_allclose(Ridge(1e-3).fit(X, Y, weights).coef_.T, expected, 1e-9)


def test_log_linear(random):
    X = random.normal(size=(20, 2))
    np.testing.assert_allclose(LogLinearRegression().fit(X, 5 * np.exp(X @ [1, -2])).coef_, [1, -2])
    with pytest.raises(ValueError, match=r"positive.*row 1"):
        LogLinearRegression().fit(X, [1, 0] * 10)


@pytest.mark.parametrize("shape", [(80, 12), (30, 200), (30, 700)])
@pytest.mark.parametrize("ratio", [1, 0.4, 0])
@pytest.mark.parametrize(
    ("positive", "has_intercept", "is_raw"),
    [(False, True, True), (True, True, False), (False, False, False)],
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_elastic_net_meets_its_optimality_conditions(
    shape, ratio, positive, has_intercept, is_raw, container, random
):
    Z = random.normal(size=shape) + random.normal(size=(shape[0], 1))
    y = Z[:, :4] @ [1, -2, 3, 1] + random.normal(size=len(Z))
    weights = random.integers(4, size=len(Z))
    units = np.resize([1, 1e3, 1e-3] if is_raw else 1, shape[1])
    X = Z * units + 1.7e9 * is_raw * (np.arange(shape[1]) == 1)
    model = ElasticNet(
        0.1, l1_ratio=ratio, positive=positive, fit_intercept=has_intercept, tol=1e-9
    )
    w = model.fit(container(X), y, weights).coef_
    errors = (y - model.predict(X)) * weights / weights.sum()
    pulls = errors @ (X - X[0] * has_intercept) - 0.1 * (1 - ratio) * w
    np.testing.assert_allclose(((pulls - 0.1 * ratio * np.sign(w)) / units)[w != 0], 0, atol=1e-5)
    assert ((pulls if positive else abs(pulls)) - 1e-5 * units)[w == 0].max(
        initial=0
    ) <= 0.1 * ratio
    assert w.min() >= 0 or not positive


def test_lasso_its_gap_and_its_path(random):
    X, y = random.normal(size=(60, 9)), random.normal(size=60)

    def objective(model):
        return np.square(y - model.predict(X)).mean() / 2 + 0.05 * abs(model.coef_).sum()

    best, rough = peer.Lasso(0.05, tol=1e-14).fit(X, y), Lasso(0.05, tol=0.9).fit(X, y)
    np.testing.assert_allclose(Lasso(0.05).fit(X, y).coef_, best.coef_, atol=1e-8)
    assert 0 < objective(rough) - objective(best) <= rough.dual_gap_ < 1e-3
    for ours, theirs in zip(
        Lasso.path(X, y, alphas=5)[:2], peer.enet_path(X, y, alphas=5, tol=1e-12), strict=False
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-7)


@pytest.mark.parametrize("n_columns", [8, 13, 37])
def test_columns_predict_as_rows_do_to_the_bit(n_columns):
    random = np.random.default_rng(0)
    rows = random.normal(size=(2051, n_columns))
    model = LinearRegression().fit(rows, random.normal(size=(2051, 3)))
    np.testing.assert_array_equal(model.predict(np.asfortranarray(rows)), model.predict(rows))
    model.coef_[:, -1] = 0
    for order in "CF":
        for wild, message in ((np.nan, "NaN, first in .*row 2050"), (1e200, "too large")):
            rows[-1, -1] = wild
            with pytest.raises(ValueError, match=message):
                model.predict(np.asarray(rows, order=order))


def test_the_lasso_of_many_targets_is_that_of_each(random):
    X = random.normal(size=(600, 200)) + 1.7e9
    Y = (X - 1.7e9) @ random.normal(size=(200, 3)) + random.normal(size=(600, 3))
    together = Lasso(0.3, tol=1e-8).fit(X, Y).coef_
    apart = [Lasso(0.3, tol=1e-8).fit(X, y).coef_ for y in Y.T]
    np.testing.assert_allclose(together, apart, atol=1e-7)
