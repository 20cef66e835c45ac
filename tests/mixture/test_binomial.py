import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fastml.mixture import BinomialMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def binomial_counts(n_trials, probabilities, n_rows=2000, seed=0):
    random = np.random.default_rng(seed)
    return random.binomial(n_trials, np.array(probabilities)[1 * (random.random(n_rows) < 0.3)])


@given(
    st.integers(0, 99),
    st.integers(1, 6),
    st.sampled_from(["soft", "hard"]),
    st.sampled_from([None, 2, (1, 3.5)]),
    st.sampled_from([1, 4]),
    st.booleans(),
)
def test_the_objective_never_decreases(seed, k, assignment, prior, weights_prior, learn_weights):
    X = binomial_counts([1, 3, 9, 2], [[0.2, 0.5, 0.4, 0], [0.7, 0.1, 0.6, 0]], 40, seed)
    model = BinomialMixture(k, n_trials=[1, 3, 9, 2], max_iter=15, tol=0, random_state=seed)
    model.set_params(
        assignment=assignment,
        probabilities_prior=prior,
        weights_prior=weights_prior,
        learn_weights=learn_weights,
    )
    assert np.diff(model.fit(X).lower_bounds_).min() > -1e-12
    np.testing.assert_allclose([model.weights_.sum(), *model.predict_proba(X).sum(axis=1)], 1)
    assert learn_weights or (model.weights_ == 1 / k).all()


def test_bernoulli_vectors_are_recovered():
    probabilities = np.random.default_rng(1).uniform(0.05, 0.95, (2, 21))
    model = BinomialMixture(n_init=2, random_state=0).fit(
        binomial_counts(1, probabilities).astype(bool)
    )
    order = np.argsort(-model.weights_)
    np.testing.assert_allclose(model.weights_[order], [0.7, 0.3], atol=0.03)
    np.testing.assert_allclose(model.probabilities_[order], probabilities, atol=0.06)


def test_scores_are_scipys():
    X = binomial_counts([5, 40], [[0.2, 0.5], [0.7, 0.1]], 50)
    model = BinomialMixture(n_trials=[5, 40], tol=1e-12, random_state=0).fit(X)
    logs = np.log(
        stats.binom.pmf(X[:, None], [5, 40], model.probabilities_).prod(axis=2) @ model.weights_
    )
    np.testing.assert_allclose(model.score_samples(X), logs)
    assert model.lower_bound_ == pytest.approx(logs.mean())
    assert model.bic(X) == pytest.approx(-2 * logs.sum() + 5 * np.log(50))


def test_a_prior_gives_the_posteriors_mode():
    model = BinomialMixture(1, n_trials=4, probabilities_prior=(3, 2)).fit([[4], [4], [3]])
    assert model.probabilities_[0, 0] == pytest.approx((11 + 2) / (12 + 3))


def test_an_impossible_row():
    model = BinomialMixture(random_state=0).fit([[0, 1], [0, 0], [0, 1]])
    assert model.score_samples([[1, 1]]).tolist() == [-np.inf]
    np.testing.assert_allclose(model.predict_proba([[1, 1]])[0], model.weights_)


@pytest.mark.parametrize(
    ("settings", "value", "message"),
    [
        ({}, 2, "column 1 holds 2.*n_trials=1"),
        ({}, 0.5, "column 1 holds 0.5"),
        ({}, -1, "Negative"),
        ({"n_trials": [1, 2, 3]}, 1, "n_trials.*shape"),
        ({"n_trials": [1, 2.5]}, 1, "whole numbers"),
        ({"probabilities_prior": (2, 0.5)}, 1, "at least 1"),
        ({"probabilities_init": [[0.5, 2], [0.1, 0.1]]}, 1, "probabilities_init.*range"),
        ({"weights_init": [0.5, 0.6]}, 1, "normalized"),
    ],
)
def test_bad_input(settings, value, message):
    with pytest.raises(ValueError, match=message):
        BinomialMixture(**settings).fit([[0, 1], [1, value]])
