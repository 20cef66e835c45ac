import numpy as np
import pytest
from scipy import optimize, sparse, special, stats
from sklearn.exceptions import ConvergenceWarning

from fastml.linear_model import GeneralizedLinearModel
from fastml_kernels.losses.families import FAMILIES
from fastml_kernels.losses.links import LINKS

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
DISTRIBUTIONS = {
    "gaussian": lambda mu: stats.norm(mu, 0.05),
    "binomial": stats.bernoulli,
    "poisson": stats.poisson,
    "gamma": lambda mu: stats.gamma(9, scale=mu / 9),
}


@pytest.mark.parametrize(
    ("family", "link"), [(f, link) for f in FAMILIES for link in FAMILIES[f].links]
)
def test_the_likelihood_is_flat_at_the_answer(family, link, random):
    X = random.random((400, 2))
    weights = random.integers(4, size=400)
    offset = random.random(400) / 20
    mean = LINKS[link].inverse

    def likelihood(point):
        fitted = DISTRIBUTIONS[family](mean(X @ point[:2] + point[2] + offset))
        return weights @ (fitted.logpmf(y) if y.dtype.kind == "i" else fitted.logpdf(y))

    y = DISTRIBUTIONS[family](mean(X @ [0.1, -0.1] + LINKS[link].link(0.4) + offset)).rvs(
        random_state=0
    )
    model = GeneralizedLinearModel(family, link).fit(X, y, weights, offset)
    point = np.append(model.coef_, model.intercept_)
    differences = [likelihood(point + step) - likelihood(point - step) for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(np.divide(differences, 2e-6), 0, atol=1e-3)
    A, mu = np.c_[X, np.ones(400)], model.predict(X, offset)
    eta, variance = A @ point + offset, FAMILIES[family].variance(mu)
    information = (
        A.T * (weights * ((mean(eta + 1e-6) - mean(eta - 1e-6)) / 2e-6) ** 2 / variance) @ A
    )
    pearson = weights @ ((y - mu) ** 2 / variance) / (weights.sum() - 3)
    assert model.dispersion_ == pytest.approx(pearson if family in ("gaussian", "gamma") else 1)
    errors = np.sqrt(model.dispersion_ * np.linalg.inv(information).diagonal())
    np.testing.assert_allclose(
        [*model.standard_errors_, model.intercept_standard_error_], errors, 1e-5
    )


def test_proportions_with_trials_are_single_tosses():
    proportions = GeneralizedLinearModel("binomial").fit([[0], [1]], [0.25, 0.8], [4, 5])
    tosses = GeneralizedLinearModel("binomial").fit(
        sparse.csr_array([[0]] * 4 + [[1]] * 5), [1, 0, 0, 0, 1, 1, 1, 1, 0]
    )
    for model in (proportions, tosses):
        np.testing.assert_allclose(
            [model.coef_, model.standard_errors_],
            [[np.log(12)], [(1 + 1 / 3 + 1 / 4 + 1) ** 0.5]],
            1e-5,
        )
    assert proportions.deviance_ == pytest.approx(0, abs=1e-12)


def test_dependent_columns_have_no_standard_error(random):
    a, b = random.normal(size=(2, 50))
    model = GeneralizedLinearModel("poisson").fit(np.c_[a, b, 2 * a], random.poisson(3, 50))
    assert np.isinf([*model.standard_errors_, model.intercept_standard_error_]).tolist() == [
        True,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("unit", [1e-30, 1, 1e12])
def test_a_perfect_fit_converges(family, unit, random):
    X = random.normal(size=(5, 9))
    y = random.uniform(0.2, 0.8, 5) * (1 if family == "binomial" else unit)
    np.testing.assert_allclose(GeneralizedLinearModel(family).fit(X, y).predict(X), y, 1e-6)


@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("binomial", [0, 0, 1, 1]),
        ("binomial", [0, 1, 1, 1]),
        ("poisson", [0, 0, 3, 4]),
        ("poisson", [0] * 4),
    ],
)
def test_no_optimum(family, y):
    with pytest.warns(ConvergenceWarning, match="No optimum"):
        model = GeneralizedLinearModel(family).fit([[0], [0], [1], [1]], y)
    np.testing.assert_allclose(
        model.predict([[0], [1]]), np.reshape(y, (2, 2)).mean(axis=1), atol=1e-6
    )


@pytest.mark.parametrize(
    ("settings", "y", "offset", "message"),
    [
        (["binomial"], [0, 2], None, "from 0 to 1, but row 1"),
        (["poisson"], [-1, 2], None, "zero or more, but row 0"),
        (["gamma"], [1, 0], None, "positive, but row 1"),
        (["poisson", "logit"], [0, 1], None, "takes the links"),
        (["poisson"], [0, 1], [1], "offset.*shape"),
        (["poisson"], [0, 1], [1, -np.inf], "offset.*infinity"),
    ],
)
def test_bad_input(settings, y, offset, message):
    with pytest.raises(ValueError, match=message):
        GeneralizedLinearModel(*settings).fit([[0], [1]], y, offset=offset)


@pytest.mark.parametrize(
    ("family", "link", "low", "high"),
    [
        ("binomial", "log", -np.inf, 0),
        ("binomial", "identity", 0, 1),
        ("poisson", "identity", 0, np.inf),
        ("poisson", "sqrt", 0, np.inf),
    ],
)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_an_optimum_on_the_boundary(family, link, low, high, fit_intercept, random):
    """The gradient is a mixture of the rows on the boundary, with multipliers of the right sign."""
    X, weights = random.random((300, 3)), random.integers(4, size=300) * random.lognormal(0, 2, 300)
    X[:, 2], offset = 1 + X[:, 2] / 10, 3 * X[:, 0] + random.normal(size=300) / 20
    scores = X[:, :2] @ [8, 4] - 6
    y = random.poisson(np.exp(scores / 1.5))
    y = y if family == "poisson" else random.random(300) < special.expit(scores)
    model = GeneralizedLinearModel(family, link, fit_intercept=fit_intercept)
    model.fit(X, y, weights, offset)
    X, y, offset, weights = (own[weights > 0] for own in (X, y, offset, weights))
    A, eta = np.c_[X, np.ones(len(y)) * fit_intercept], X @ model.coef_ + model.intercept_ + offset
    assert low < eta.min() <= eta.max() < high
    mu = model.predict(X, offset)
    derivative = {"log": mu, "identity": 1, "sqrt": 2 * eta}[link]
    gradient = (weights * (mu - y) / FAMILIES[family].variance(mu) * derivative) @ A
    normals = np.vstack([A[eta < low + 1e-8], -A[eta > high - 1e-8]])
    assert len(normals)
    assert optimize.nnls(normals.T, gradient)[1] < 1e-6 * weights.sum()


@pytest.mark.parametrize("link", ["identity", "sqrt"])
def test_a_row_that_can_only_lie_on_the_boundary(link):
    model = GeneralizedLinearModel("poisson", link, fit_intercept=False)
    np.testing.assert_allclose(model.fit([[0], [1], [1]], [0, 3, 5]).predict([[1]]), 4)


def test_the_log_link_separates_only_failures():
    model = GeneralizedLinearModel("binomial", "log").fit([[0], [0], [1], [1]], [0, 1, 1, 1])
    np.testing.assert_allclose(model.predict([[0], [1]]), [0.5, 1])
    with pytest.warns(ConvergenceWarning, match="No optimum"):
        model.fit([[0], [0], [1], [1]], [0, 1, 0, 0])


@pytest.mark.parametrize(
    ("family", "link"), [(f, link) for f in FAMILIES for link in FAMILIES[f].links]
)
def test_the_derivatives_are_those_of_the_deviance(family, link):
    y, mu = np.array([0.1, 0.5, 1.0]), np.array([0.7, 0.5, 0.2])
    eta, h = LINKS[link].link(mu), 1e-5
    before, at, after = (FAMILIES[family].terms(y, eta + t, LINKS[link]) for t in (-h, 0, h))
    assert at.loss[1] == pytest.approx(0, abs=1e-15)
    np.testing.assert_allclose(at.gradient, (after.loss - before.loss) / (2 * h), atol=1e-6)
    is_exact = (y == mu) | (not FAMILIES[family].has_dispersion)
    hessian = (after.gradient - before.gradient) / (2 * h)
    np.testing.assert_allclose(at.hessian[is_exact], hessian[is_exact], atol=1e-6)


def test_means_that_cannot_all_be_in_range():
    with pytest.raises(ValueError, match="No coefficients keep"):
        GeneralizedLinearModel("binomial", "identity").fit([[0], [0]], [0, 1], offset=[0, 2])
    with pytest.raises(ValueError, match="No coefficients keep"):
        GeneralizedLinearModel("poisson", "identity", fit_intercept=False).fit([[-1], [1]], [1, 1])
