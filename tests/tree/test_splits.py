"""Every split of a tree is the best of its node, by brute force and beside scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import tree as theirs

from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.reference import tree as reference
from fastml_kernels.tree import grower, grower_tasks, predictor, predictor_sparse
from fastml_kernels.tree.thresholds import cart_thresholds
from tests.tables import mixed, noisy

CRITERIA = ["gini", "entropy", "error", "squared_error", "poisson", "absolute_error"]


def problem(criterion, X, scores, n_classes=3, **settings):
    """Return a model, its targets, and the same as the reference takes them."""
    if criterion in CRITERIA[:3]:
        y = scores.argsort().argsort() * n_classes // len(X)
        return DecisionTreeClassifier(criterion=criterion, **settings), y, np.eye(n_classes)[y]
    y = np.exp(scores / 2)
    return DecisionTreeRegressor(criterion=criterion, **settings), y, y[:, None]


@pytest.mark.parametrize("criterion", CRITERIA)
@given(
    n_rows=st.integers(2, 40),
    n_classes=st.integers(2, 4),
    min_samples_leaf=st.integers(1, 3),
    is_coded=st.booleans(),
    seed=st.integers(0, 999),
)
def test_every_node_has_the_best_split(
    criterion, n_rows, n_classes, min_samples_leaf, is_coded, seed
):
    random = np.random.default_rng(seed)
    X, _, scores = noisy(n_rows, 3, seed=seed)
    X = np.where(random.random(X.shape) < 0.15, np.nan, (X * [1, 2, 99]).round())
    # The order by mean is exact only for criteria of sums, with no limit on the leaves.
    coded = [0] if is_coded and min_samples_leaf == 1 and criterion != "absolute_error" else []
    X[:, 0], w = np.nan_to_num(X[:, 0], nan=9), random.uniform(0.2, 3, n_rows)
    settings = {"min_samples_leaf": min_samples_leaf, "categorical_features": coded}
    model, y, table = problem(criterion, X, scores, n_classes, **settings)
    view, paths = model.fit(X, y, w).tree_, model.decision_path(X).toarray().T > 0
    for node, rows in enumerate(paths):
        own = reference.weighted_impurity(criterion, table[rows], w[rows])
        assert view.impurity[node] * view.weighted_n_node_samples[node] == pytest.approx(own)
        best = reference.brute_force_split(
            X[rows], table[rows], w[rows], criterion, coded, min_samples_leaf
        )[0]
        if view.children_left[node] < 0:
            assert best == np.inf or own < 1e-12
        else:
            sides = paths[[view.children_left[node], view.children_right[node]]]
            assert sum(
                reference.weighted_impurity(criterion, table[s], w[s]) for s in sides
            ) == pytest.approx(best)


def test_poisson_counts_may_be_zero_but_no_leaf_mean_is():
    X, _, scores = noisy(60)
    y, w = np.floor(np.exp(scores / 2))[:, None], np.ones(60)
    found = DecisionTreeRegressor(criterion="poisson", max_depth=3).fit(X, y).predict(X)
    np.testing.assert_allclose(found, reference.cart(X, y, w, "poisson", 3)[:, 0])
    assert y.min() == 0 < found.min()


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
@pytest.mark.parametrize("n_rows", [30, 2000])
def test_the_root_has_the_split_of_the_textbooks_scan(criterion, n_rows):
    X, _, scores = noisy(n_rows, 9)
    w = np.random.default_rng(1).uniform(0.5, 2, n_rows)
    model, y, table = problem(criterion, X, scores, max_depth=1)
    view = model.fit(X, y, w).tree_
    feature, threshold, gain = reference.find_best_split(X, table, w)
    x = X[:, feature]
    below, above = x[x <= threshold].max(keepdims=True), x[x > threshold].min(keepdims=True)
    assert (view.feature[0], view.threshold[0]) == (feature, cart_thresholds(below, above)[0])
    assert view.threshold[0] == pytest.approx(threshold, rel=2.0**-22)
    assert view.impurity * view.weighted_n_node_samples @ [1, -1, -1] == pytest.approx(gain)


@pytest.mark.parametrize("criterion", [c for c in CRITERIA if c != "error"])
@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 4, "min_samples_leaf": 10},
        {"max_leaf_nodes": 12},
        {"min_weight_fraction_leaf": 0.03},
        {"min_samples_leaf": 0.04, "min_samples_split": 0.2},
        {"min_impurity_decrease": 0.004, "min_samples_leaf": 20},
        {"ccp_alpha": 0.004, "min_samples_leaf": 20},
    ],
    ids=str,
)
def test_large_nodes_match_the_peer(criterion, n_outputs, settings):
    X, _, scores = noisy(3000, 10)
    X, w = X.astype(np.float32), np.random.default_rng(1).uniform(0.5, 2, len(X))
    model, y, _ = problem(criterion, X, scores, **settings)
    if n_outputs == 2:
        y = np.column_stack([y, problem(criterion, X, scores + X[:, 4], 2)[1]])
    peer = getattr(theirs, type(model).__name__)(criterion=criterion, **settings).fit(X, y, w)
    np.testing.assert_allclose(model.fit(X, y, w).predict(X), peer.predict(X), rtol=1e-9)
    np.testing.assert_allclose(model.feature_importances_, peer.feature_importances_, atol=1e-9)
    for name in ("impurity", "n_node_samples", "weighted_n_node_samples", "value"):
        ours, peers = (np.sort(getattr(m.tree_, name), axis=0) for m in (model, peer))
        np.testing.assert_allclose(ours, peers, rtol=1e-8, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("settings", [{}, {"max_leaf_nodes": 50}, {"max_depth": 2}], ids=str)
def test_a_parallel_search_changes_no_split(monkeypatch, settings):
    X, _, y = mixed(1500)
    X = X.join(X.add_suffix("2")).assign(**{f"z{j}": np.sin(y * j) for j in range(1, 14)})
    expected = DecisionTreeRegressor(**settings).fit(X, y)
    monkeypatch.setattr(grower, "MIN_PARALLEL_NODE_WORK", 2000)
    found = DecisionTreeRegressor(**settings).fit(X, y)
    np.testing.assert_array_equal(found.tree_.feature, expected.tree_.feature)
    np.testing.assert_array_equal(found.tree_.threshold, expected.tree_.threshold)
    np.testing.assert_array_equal(found.apply(X[::-1]), expected.apply(X[::-1]))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_leaf_nodes": 300},
        {"max_features": 3},
        {"splitter": "random"},
        {"monotonic_cst": {"age": 1}},
    ],
    ids=str,
)
def test_threads_pauses_and_full_buffers_change_no_bit(monkeypatch, settings):
    X, _, y = mixed(3000)
    X = X.assign(**{f"z{j}": np.sin(y * j) for j in range(1, 14)})
    monkeypatch.setattr(grower, "MIN_PARALLEL_NODE_WORK", 500)
    expected = DecisionTreeRegressor(random_state=0, n_jobs=1, **settings).fit(X, y)._get_tree()
    monkeypatch.setattr(grower, "MAX_SUBTREE_SHARE", 0.01)  # as with hundreds of threads
    monkeypatch.setattr(grower_tasks, "WORK_PER_CALL", 5000)
    monkeypatch.setattr(grower_tasks, "MAX_INITIAL_BYTES", 1)
    found = DecisionTreeRegressor(random_state=0, n_jobs=3, **settings).fit(X, y)._get_tree()
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("n_copies", [1, 200])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_ties_go_to_the_first_column_and_lowest_threshold(criterion, n_copies):
    x = np.arange(3.0 * n_copies)
    X, y = np.column_stack([0 * x, *[x, -x] * 6]), 1 + (x // n_copies == 1)
    model = problem(criterion, X, x, max_depth=1)[0].fit(X, y, np.full(len(x), 0.1))
    is_flat = criterion in ("error", "absolute_error")  # no split gains anything
    assert (model.tree_.feature[0], model.tree_.threshold[0]) == (
        1,
        0.5 if is_flat else n_copies - 0.5,
    )


def test_class_ties_go_to_the_first():
    assert (
        DecisionTreeClassifier().fit([[0]] * 3, list("abb"), [0.3, 0.1, 0.2]).predict([[0]]) == "a"
    )


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-9, 0), (1, 1.7e9), (2.0**-52, 1), (4e306, 0), (5e-324, 0)]
)
def test_any_distinct_values_are_told_apart(scale, offset):
    X, y = np.arange(40.0)[::-1, None] * scale + offset, np.arange(40) >= 17
    assert DecisionTreeClassifier(max_depth=1).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 1e9), (1e-9, 0), (1e9, 0), (1e-200, 0), (1e120, 0)]
)
def test_targets_in_any_unit(criterion, scale, offset):
    X, _, scores = noisy(600)
    y = (scores * 64).round() / 64
    found, expected = (
        DecisionTreeRegressor(criterion=criterion).fit(X, t) for t in (y * scale + offset, y)
    )
    np.testing.assert_array_equal(found.tree_.threshold, expected.tree_.threshold)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("unit", [1e-200, 1e-3, 1e200])
def test_weights_in_any_unit(criterion, unit):
    X, _, scores = noisy(400)
    model, y, _ = problem(criterion, X, scores, max_depth=6)
    expected = model.fit(X, y).tree_.threshold
    np.testing.assert_array_equal(model.fit(X, y, np.full(400, unit)).tree_.threshold, expected)


@pytest.mark.parametrize("criterion", ["gini", "poisson", "absolute_error"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"max_features": 3}, {"splitter": "random"}, {"splitter": "random", "max_features": 9}],
)
def test_sparse_rows_give_the_dense_tree(criterion, settings):
    X, _, scores = noisy(400, 20)
    X[abs(X) < 1.2], X[::7, 3], X[:, 5] = 0, np.nan, X[:, 5] + 9
    model, y, _ = problem(criterion, X, scores, random_state=0, **settings)
    expected, leaves = model.fit(X, y).tree_, model.apply(X)
    found = model.fit(sparse.csc_array(X), y).tree_
    np.testing.assert_array_equal(found.feature, expected.feature)
    np.testing.assert_array_equal(found.threshold, expected.threshold)
    np.testing.assert_array_equal(found.missing_go_to_left, expected.missing_go_to_left)
    np.testing.assert_array_equal(model.apply(sparse.csr_array(X)), leaves)


@pytest.mark.parametrize("n_rows", [20, 400])
def test_random_thresholds_are_uniform(n_rows):
    X, y = np.linspace(0, 1, n_rows)[:, None] ** 4, np.arange(n_rows)
    stumps = [
        DecisionTreeRegressor(splitter="random", max_depth=1, random_state=s).fit(X, y)
        for s in range(200)
    ]
    thresholds = np.array([stump.tree_.threshold[0] for stump in stumps])
    assert abs(np.sort(thresholds) - np.linspace(0, 1, 200)).max() < 0.12
    assert [s.tree_.n_node_samples[1] for s in stumps] == (thresholds >= X).sum(axis=0).tolist()


@pytest.mark.parametrize("criterion", CRITERIA)
@given(seed=st.integers(0, 999), splitter=st.sampled_from(["best", "random"]))
def test_monotonic_constraints_hold(criterion, seed, splitter):
    X, _, scores = noisy(300, 3, seed=seed)
    X[::9, 0] = np.nan
    settings = {"monotonic_cst": [1, -1, 0], "splitter": splitter, "random_state": seed}
    model, y, _ = problem(criterion, X, scores, 2, **settings)
    predict = getattr(model.fit(X, y), "predict_proba", model.predict)
    rows = noisy(200, 3, seed=seed + 1)[0]
    before, after = (predict(rows + step).reshape(200, -1)[:, -1] for step in (0, [0.7, -0.4, 0]))
    assert (after >= before).all()


def test_sparse_rows_are_predicted_in_several_blocks(monkeypatch):
    X, _, y = noisy(301, 20)
    X[abs(X) < 1], X[::7, 3] = 0, np.nan
    model = DecisionTreeRegressor().fit(X, y)
    monkeypatch.setattr(predictor, "PATHS_PER_CALL", 100)
    monkeypatch.setattr(predictor_sparse, "BLOCK_VALUES", 150)
    np.testing.assert_array_equal(model.predict(sparse.csr_array(X)), model.predict(X))
