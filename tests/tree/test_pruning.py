import numpy as np
import pytest
from scipy import stats
from sklearn import tree as theirs
from sklearn.model_selection import KFold

from fastml import tree
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier
from fastml_kernels.reference.tree import min_pruned_cost, weakest_link_alphas
from tests.tables import mixed, noisy

KINDS = [DecisionTreeClassifier, ID3Classifier, tree.C45Classifier, tree.ObliqueTreeClassifier]


def test_the_path_is_the_peers():
    X, _, y = noisy(300)
    X = X.astype(np.float32)
    found, expected = (
        kind(min_samples_leaf=3).cost_complexity_pruning_path(X, y)
        for kind in (DecisionTreeRegressor, theirs.DecisionTreeRegressor)
    )
    for name in ("ccp_alphas", "impurities"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-12)
    sizes = [
        DecisionTreeRegressor(min_samples_leaf=3, ccp_alpha=a).fit(X, y).get_n_leaves()
        for a in found.ccp_alphas
    ]
    assert (np.diff(sizes) < 0).all()
    assert sizes[-1] == 1


@pytest.mark.parametrize("kind", [*KINDS, DecisionTreeRegressor])
def test_a_validation_set_chooses_the_best_of_the_path(kind):
    (X, y, _), (X_val, y_val, _) = mixed(90, missing=0), mixed(200, 1, missing=0)
    X, X_val = X.drop(columns="shop"), X_val.drop(columns="shop")
    alphas = np.unique(kind().cost_complexity_pruning_path(X, y).ccp_alphas)
    scores = np.array([kind(ccp_alpha=a).fit(X, y).score(X_val, y_val) for a in alphas])
    model = kind(pruning="cost_complexity").fit(X, y, X_val=X_val, y_val=y_val)
    assert model.ccp_alpha_ == alphas[scores >= scores.max() - 1e-12][-1] > 0
    assert model.score(X_val, y_val) == pytest.approx(scores.max())


def test_the_path_is_the_textbooks():
    X, _, y = noisy(60)
    nodes = DecisionTreeRegressor().fit(X, y)._fitted_nodes()
    expected = weakest_link_alphas(nodes.parents, nodes.weights / len(X) * nodes.impurities)
    path = DecisionTreeRegressor().cost_complexity_pruning_path(X, y)
    np.testing.assert_allclose(path.ccp_alphas[1:], expected, atol=1e-12)


def test_cross_validation_chooses_as_a_search_would():
    X, _, y = noisy(80)
    alphas = np.unique(DecisionTreeRegressor().cost_complexity_pruning_path(X, y).ccp_alphas)
    folds = KFold(3)
    errors = [
        sum(
            np.square(
                DecisionTreeRegressor(ccp_alpha=a).fit(X[train], y[train]).predict(X[test])
                - y[test]
            ).sum()
            for train, test in folds.split(X)
        )
        for a in [*np.sqrt(alphas[:-1] * alphas[1:]), 1e9]
    ]
    model = DecisionTreeRegressor(pruning="cost_complexity", cv=folds).fit(X, y)
    assert model.ccp_alpha_ == alphas[np.isclose(errors, min(errors), rtol=1e-12)][-1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "rule", ["pre", "reduced_error", "cost_complexity", "entropy", "mdl", "chi2"]
)
def test_pruning_removes_noise_and_keeps_the_signal(kind, rule):
    X = noisy(900, 3)[0]
    truth = X[:, 0] > 0
    y = truth ^ (np.random.default_rng(1).random(900) < 0.12)
    whole, model = (
        kind(pruning=p, significance=1e-4, leaf_cost=8, random_state=0).fit(X, y)
        for p in (None, rule)
    )
    assert model.get_n_leaves() < whole.get_n_leaves() * (0.8 if rule == "reduced_error" else 0.25)
    assert model.score(X, truth) > max(0.9, whole.score(X, truth))
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("rule", ["pre", "reduced_error"])
def test_a_tie_changes_nothing(rule):
    model = DecisionTreeClassifier(pruning=rule)
    model.fit(
        [[0], [1]], [0, 1], X_val=[[1]] * 3, y_val=[0, 0, 1], sample_weight_val=[0.1, 0.2, 0.3]
    )
    assert model.get_n_leaves() == (1 if rule == "pre" else 2)


def test_entropy_pruning_minimises_its_loss():
    X, y, _ = noisy(200, n_classes=3)
    whole, pruned = (
        ID3Classifier(pruning=p, leaf_cost=3).fit(X, y)._fitted_nodes() for p in (None, "entropy")
    )
    expected = min_pruned_cost(whole.parents, whole.weights * whole.impurities, 3)
    assert (pruned.weights * pruned.impurities + 3)[pruned.is_leaf].sum() == pytest.approx(expected)


@pytest.mark.parametrize("factor", [0.999, 1.001])
def test_the_chi_squared_test_is_pearsons(factor):
    counts = np.array([[9, 3, 4], [4, 8, 2], [5, 5, 9], [1, 2, 3]])
    x, y = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(counts.shape))
    significance = factor * stats.chi2_contingency(counts).pvalue
    model = ID3Classifier(pruning="chi2", significance=significance, categorical_features="all")
    assert model.fit(x[:, None], y).get_n_leaves() == (4 if factor > 1 else 1)


@pytest.mark.parametrize(("n", "n_leaves"), [(1, 1), (2, 2)])
def test_description_length(n, n_leaves):
    # One leaf takes 1 + 3 bits for two rows and 1 + 5.42 for four. A split takes 3 + 2 or 3 + 2.83.
    X, y = [["a"], ["b"]] * n, [0, 1] * n
    assert ID3Classifier(pruning="mdl").fit(X, y).get_n_leaves() == n_leaves


@pytest.mark.parametrize(
    ("pruning", "given", "message"),
    [
        (None, {"X_val": [[0]], "y_val": [0]}, "unused"),
        ("pre", {"X_val": [[0]]}, "both or neither"),
        ("pre", {"X_val": [[0]], "y_val": ["0"]}, "none of the classes"),
        ("pre", {"X_val": [[0]], "y_val": [[0, 1]]}, "2 outputs"),
        ("pre", {}, "holds out none"),
    ],
)
def test_bad_validation_sets(pruning, given, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier(pruning=pruning).fit([[0], [1]], [0, 1], **given)
