import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats as peer
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fastml import stats
from fastml.naive_bayes import GaussianNB
from fastml.neighbors import KNeighborsClassifier
from fastml.tree import DecisionTreeClassifier

seeds = st.integers(0, 2**32 - 1)
MODELS = {
    "bayes": GaussianNB(),
    "stump": DecisionTreeClassifier(max_depth=1),
    "guess": DummyClassifier(),
}
DATA = [load(return_X_y=True) for load in (load_iris, load_wine, load_breast_cancer)]


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
@given(seeds)
def test_t_tests(alternative, seed):
    a, b = np.random.default_rng(seed).random((2, 2 + seed % 9))
    for ours, theirs in [
        (
            stats.t_test(a, 0.3, alternative=alternative),
            peer.ttest_1samp(a, 0.3, alternative=alternative),
        ),
        (
            stats.paired_t_test(pd.Series(a), list(b), correction=False, alternative=alternative),
            peer.ttest_rel(a, b, alternative=alternative),
        ),
    ]:
        assert_allclose(ours[:2], theirs[:2])
        turn = {"two-sided": abs, "greater": float, "less": np.negative}[alternative]
        assert ours.is_significant == (turn(ours.statistic) >= turn(ours.critical_value))


@pytest.mark.parametrize("n", [1, 6, 40])
def test_counts(n):
    for k in range(n + 1):
        result = stats.binomial_test(np.int8(k), np.int8(n), 0.3)
        assert result.pvalue == pytest.approx(peer.binomtest(k, n, 0.3, "greater").pvalue)
        assert result.is_significant == (result.statistic > result.critical_value)
        given = (
            ["y"] * (n + 2),
            list("y" * k + "n" * (n - k) + "yn"),
            list("n" * k + "y" * (n - k) + "yn"),
        )
        exact = stats.mcnemar(*given, exact=True)
        assert exact.pvalue == pytest.approx(peer.binomtest(k, n).pvalue)
        assert exact.is_significant == (exact.statistic <= exact.critical_value)
        assert_allclose(stats.mcnemar(*given, correction=False)[:2], peer.chisquare([k, n - k]))


def test_five_by_two():
    gaps = np.array([[3, 1], [0, 2], [1, 1], [4, 0], [1, 1]]) / 100
    error = np.sqrt((2 + 2 + 0 + 8 + 0) / 5)
    assert stats.paired_5x2cv_test(gaps, 0 * gaps).statistic == pytest.approx(3 / error)
    result = stats.paired_5x2cv_test(gaps.ravel(), [0] * 10, numerator="first_repeat")
    assert_allclose(result[:2], [2 / error, 2 * peer.t.sf(2 / error, 5)])


@given(seeds)
def test_friedman_and_nemenyi(seed):
    scores = np.vstack(
        [np.random.default_rng(seed).integers(3, size=(6, 4), dtype=np.uint8), [0, 1, 2, 3]]
    )
    result = stats.friedman(scores, form="chi2", tie_correction=True)
    assert_allclose(result[:2], peer.friedmanchisquare(*scores.T), atol=1e-12)
    after = stats.nemenyi(scores, greater_is_better=False, alpha=0.3)
    assert_allclose(after.mean_ranks, peer.rankdata(scores, axis=1).mean(axis=0))
    assert after.different_pairs == list(zip(*np.triu(after.pvalues < 0.3).nonzero(), strict=True))


def test_no_variance_is_a_convention():
    with pytest.warns(UserWarning, match="zero variance"):
        assert stats.paired_t_test([0.9, 0.8, 0.3], [0.8, 0.7, 0.2])[:2] == (np.inf, 0)
    with pytest.warns(UserWarning, match="zero variance"):
        assert stats.t_test([0.1 + 0.2, 0.3], 0.3)[:2] == (0, 1)
    with pytest.warns(UserWarning, match="same rows"):
        assert stats.mcnemar([0, 1], [0, 0], [0, 0]).pvalue == 1
    with pytest.warns(UserWarning, match="tie"):
        assert stats.friedman([[0.1 + 0.2, 0.3]] * 3, tie_correction=True)[:2] == (0, 1)
    with pytest.warns(UserWarning, match="same order"):
        assert stats.friedman([[1, 2]] * 3).pvalue == pytest.approx(1 / 4)


def test_one_call_chooses_the_test():
    many = stats.compare_estimators(MODELS, DATA, random_state=0)
    assert (many.method, many.ranks.tolist()) == ("friedman", [[1, 2, 3]] * 3)
    assert many.test.is_significant
    assert many.post_hoc.different_pairs == [("bayes", "guess")]
    with pytest.warns(UserWarning, match="zero variance"):
        twins = stats.compare_estimators([GaussianNB()] * 2, {"iris": DATA[0]})
    assert (twins.method, twins.test.pvalue, twins.datasets) == ("paired_5x2cv_test", 1, ["iris"])
    one = stats.compare_estimators(MODELS, DATA[1:2], random_state=0)
    assert (one.method, one.test.is_significant) == ("holm", True)
    assert one.post_hoc.different_pairs == [
        ("bayes", "stump"),
        ("bayes", "guess"),
        ("stump", "guess"),
    ]
    assert one.test.statistic > one.test.critical_value
    pair = stats.compare_estimators(list(MODELS.values())[:2], DATA[1:2], cv=4)
    assert (pair.method, pair.post_hoc) == ("paired_t_test", None)


def test_corrected_t_test():
    first, second = np.array([3, 1, 2, 6]), np.zeros(4)
    for test_size, ratio in [(None, 1 / 3), (0.1, 1 / 9)]:
        t = 3 / np.sqrt(14 / 3 * (1 / 4 + ratio))
        found = stats.paired_t_test(first, second, test_size=test_size)
        assert_allclose(found[:2], [t, 2 * peer.t.sf(t, 3)])


def test_permutations_give_friedmans_exact_distribution():
    found = stats.friedman([[1, 2, 3], [1, 2, 3], [1, 3, 2]], form="permutation")
    assert_allclose(found[:3], [14 / 3, 7 / 36, 14 / 3])
    wins = np.eye(2)[(np.arange(30) < 9).astype(int)]  # too many to list: a sign test
    expected = peer.binomtest(9, 30).pvalue
    assert stats.friedman(wins, form="permutation").pvalue == pytest.approx(expected, abs=0.003)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:The differences have zero")
@pytest.mark.parametrize(("n_models", "n_datasets"), [(2, 1), (4, 1), (3, 3)])
def test_equal_models_are_seldom_told_apart(n_models, n_datasets):
    """Each model sees its own columns, which are all equally informative."""
    random, y, n_trials = np.random.default_rng(0), np.arange(100) % 2, 200
    models = [
        make_pipeline(FunctionTransformer(lambda X, j=j: X[:, j]), KNeighborsClassifier(1))
        for j in np.arange(3 * n_models).reshape(-1, 3)
    ]
    n_found = 0
    for seed in range(n_trials):
        tables = random.normal(0.7 * y[:, None], size=(n_datasets, 100, 3 * n_models))
        found = stats.compare_estimators(models, [(X, y) for X in tables], random_state=seed)
        n_found += found.test.is_significant
    assert n_found <= peer.binom.isf(0.01, n_trials, 0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.t_test([1, np.nan], 0), "NaN"),
        (lambda: stats.t_test([1], 0), "at least 2"),
        (lambda: stats.t_test([1, 2], 0, alpha=5), "alpha"),
        (lambda: stats.paired_t_test([1, 2], [1, 2, 3]), "one shape"),
        (lambda: stats.paired_5x2cv_test(*np.ones((2, 2, 5))), r"\(5, 2\)"),
        (lambda: stats.mcnemar([0, 1], [0, 1], [0]), "inconsistent"),
        (lambda: stats.friedman([[1, 2, 3]]), "at least 2"),
        (lambda: stats.nemenyi([[1, np.nan], [1, 2]]), "NaN"),
        (lambda: stats.binomial_test(5, 4, 0.1), "more than"),
        (lambda: stats.compare_estimators(MODELS, DATA[0]), "pairs"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_comparison_takes_named_pairs_and_several_labels(random):
    rows = random.normal(size=(60, 2))
    models = [("stump", DecisionTreeClassifier(max_depth=1)), ("tree", DecisionTreeClassifier())]
    found = stats.compare_estimators(models, [(rows, rows > 0)], random_state=0)
    assert (found.names, found.ranks.tolist()) == (["stump", "tree"], [[2, 1]])
    with pytest.raises(ValueError, match="same name"):
        stats.compare_estimators(models * 2, [(rows, rows > 0)])
