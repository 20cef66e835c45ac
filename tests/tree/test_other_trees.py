import numpy as np
import pandas as pd
import pytest

from fastml import tree
from fastml.tree import C45Classifier, DecisionTreeClassifier, ID3Classifier, ObliqueTreeClassifier
from fastml_kernels.tree import multiway_grower
from tests.tables import noisy, separable


def test_min_gain():
    X, y = [["a"], ["a"], ["b"], ["b"]], [0, 0, 0, 1]
    gain = tree.information_gain(X, y)
    assert [ID3Classifier(min_gain=g).fit(X, y).get_n_leaves() for g in (gain, gain + 1e-6)] == [
        2,
        1,
    ]


def test_the_average_gain_filter():
    y = np.arange(40) // 20
    X = pd.DataFrame({"rare": np.arange(40) < 8, "many": np.arange(40) // 2})
    assert tree.gain_ratio(X["rare"], y) > tree.gain_ratio(X["many"], y)
    for is_on, expected in ((True, [0, 1]), (False, [1, 0])):
        model = C45Classifier(average_gain_filter=is_on, max_depth=1, categorical_features="all")
        assert model.fit(X, y).feature_importances_.tolist() == expected


def test_an_empty_branch_takes_its_parents_classes():
    X = [["a", "x"]] * 3 + [["a", "y"]] + [["b", "x"]] * 9 + [["b", "z"]]
    model = ID3Classifier().fit(X, [1] * 3 + [0] * 11)
    assert model.predict_proba([["a", "z"]]).tolist() == [[0.25, 0.75]]
    assert model.get_n_leaves() == 4


@pytest.mark.parametrize("best", [0, 39])
def test_a_large_node_is_searched_over_several_calls(best, monkeypatch):
    checks = []
    monkeypatch.setattr(multiway_grower, "check_interrupt", lambda: checks.append(1))
    X = np.random.default_rng(0).integers(2, size=(multiway_grower.WORK_PER_CALL // 30, 40))
    model = ID3Classifier().fit(X.astype(float), X[:, best])
    assert model.feature_importances_[best] == 1
    n_checks = len(checks)
    model.fit(X[:, best, None].astype(float), X[:, best])
    assert n_checks > len(checks) - n_checks


def test_rows_that_are_mostly_missing_keep_the_tree_small():
    random = np.random.default_rng(0)
    X = np.where(random.random((400, 20)) < 0.8, np.nan, random.integers(8, size=(400, 20)))
    model = C45Classifier(categorical_features="all").fit(X, random.integers(2, size=400))
    assert model.get_n_leaves() < 8 * 400
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("n_columns", [2, 6])
def test_an_oblique_split_finds_a_plane_in_any_units(n_columns):
    X, y = separable(1500, n_columns, 0.1)
    raw = (
        X * np.geomspace(1e-6, 1e6, n_columns)
        + [0, 1.7e9] * (n_columns // 2) * np.eye(n_columns)[-1]
    )
    model = ObliqueTreeClassifier().fit(raw[:1000], y[:1000])
    assert (model.get_n_leaves(), model.score(raw, y)) == (2, 1)
    assert DecisionTreeClassifier().fit(X[:1000], y[:1000]).get_n_leaves() > 2


def test_oblique_splits_choose_their_columns():
    X = noisy(600, 12)[0]
    y = np.digitize(X[:, 3] + X[:, 8], [-0.6, 0.6])
    model = ObliqueTreeClassifier(max_terms=2, max_depth=2).fit(X, y)
    assert model.score(X, y) > 0.98
    assert model.feature_importances_[[3, 8]] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "x", [list("aabbcc"), [5, 5, 1, 1, 9, 9], pd.Categorical([0.5, 0.5, 1, 1, 2, 2])]
)
def test_a_measures_weight_is_a_count(x):
    y, weights = [0, 1, 1, 1, 0, 2], [1, 2, 0, 3, 1, 2]
    repeated = np.repeat(list("aabbcc"), weights), np.repeat(y, weights)
    for measure in (tree.information_gain, tree.gain_ratio, tree.gini_index):
        assert measure(x, y, sample_weight=weights) == pytest.approx(measure(*repeated))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tree.threshold_gains(["a", "b"], [0, 1]), "no thresholds"),
        (lambda: tree.intrinsic_value([0.5, 1.5]), "Pass the threshold"),
        (lambda: tree.information_gain([[0, 1], [1, 0]], [0, 1]), "one column"),
        (lambda: tree.information_gain([0, 1, 2], [0, 1]), "inconsistent"),
        (lambda: tree.entropy([]), "0 sample"),
    ],
)
def test_bad_measures(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("kind", ["outlier", "alternating", "rare class"])
def test_a_direction_is_fitted_to_a_fair_sample(kind):
    n_rows = 50_000
    X, y = np.random.default_rng(0).normal(size=(n_rows, 10)), np.arange(n_rows) % 2
    if kind == "rare class":
        y = np.isin(np.arange(n_rows), np.arange(1, 120, 4)).astype(int)
    X[:, :2] += 3 * y[:, None]
    X[:, :2] += 5 * X[:, 2:3] * [1, -1]  # so that only a plane parts the classes
    X[:, 2] = 0
    if kind == "outlier":
        X[:400, 0] = np.where(np.arange(400) % 40 == 1, 1e9, X[:400, 0])
    model = ObliqueTreeClassifier(max_depth=1, class_weight="balanced").fit(X, y)
    assert min(np.mean(model.predict(X[y == c]) == c) for c in (0, 1)) > 0.9
