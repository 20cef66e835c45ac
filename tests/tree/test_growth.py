"""Trees stay shallow where gains tie, and what cannot fit is refused before it is allocated."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from fastml import ensemble, imbalance, neighbors, tree
from fastml_kernels.runtime import capacity
from fastml_kernels.tree import grower
from fastml_kernels.tree.node import BALANCING_DEPTH

TREES = [
    tree.DecisionTreeClassifier(),
    tree.ID3Classifier(),
    tree.C45Classifier(),
    tree.ObliqueTreeClassifier(),
]
COMMITTEES = [
    ensemble.RandomForestClassifier(2, random_state=0),
    ensemble.ExtraTreesClassifier(2, random_state=0),
    ensemble.BaggingClassifier(n_estimators=2, random_state=0),
]


def mostly_zero(n_rows):
    random = np.random.default_rng(3)
    X = random.normal(size=(n_rows, 4))
    return X, random.lognormal(X[:, 1]) * (random.random(n_rows) < 0.1)


def pairs(n_rows):
    """Each row comes with both labels, so that no split gains anything."""
    return np.repeat(mostly_zero(n_rows // 2)[0], 2, axis=0), np.arange(n_rows) % 2


@pytest.mark.parametrize("n_rows", [3000, pytest.param(100_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("form", ["plain", "weighted", "sparse", "two outputs", "categories"])
def test_mostly_equal_targets_give_no_chain(n_rows, form):
    X, y = mostly_zero(n_rows)
    weights = np.random.default_rng(0).lognormal(size=n_rows) if form == "weighted" else None
    X = sparse.csr_array(X) if form == "sparse" else X
    y = np.column_stack([y, y[::-1]]) if form == "two outputs" else y
    settings = {}
    if form == "categories":
        X, settings = (X[:, :1] * 300).round(), {"categorical_features": [0]}
    for model, targets in [
        (tree.DecisionTreeRegressor(criterion="absolute_error", **settings), y),
        (tree.DecisionTreeClassifier(criterion="error", **settings), y > 0),
    ]:
        assert model.fit(X, targets, weights).get_depth() < 4 * np.log2(n_rows)


@pytest.mark.parametrize(
    "model", [*TREES, tree.DecisionTreeClassifier(criterion="entropy")], ids=repr
)
def test_gains_that_vanish_halve_the_node(model):
    assert model.fit(*pairs(512)).get_depth() == BALANCING_DEPTH + 8


def test_forests_give_no_chain():
    model = ensemble.RandomForestRegressor(2, criterion="absolute_error", random_state=0)
    assert max(member.get_depth() for member in model.fit(*mostly_zero(3000))) < 50


def test_parallel_searches_break_ties_alike(monkeypatch):
    X, y = pairs(1000)
    X = np.column_stack([*[X > 2] * 4, X])  # the first block of features has only uneven splits
    expected = tree.DecisionTreeClassifier().fit(X, y).tree_
    monkeypatch.setattr(grower, "MIN_PARALLEL_NODE_WORK", 2000)
    found = tree.DecisionTreeClassifier().fit(X, y).tree_
    np.testing.assert_array_equal(found.feature, expected.feature)
    np.testing.assert_array_equal(found.threshold, expected.threshold)


def peak_of_refusal(model, X, y, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            model.fit(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "model",
    [
        *TREES,
        *COMMITTEES,
        tree.DecisionTreeRegressor(categorical_features="all"),
        ensemble.RandomForestRegressor(2, warm_start=True),
        ensemble.BaggingRegressor(neighbors.KNeighborsRegressor()),
        ensemble.AdaBoostClassifier(),
        ensemble.PerturbedEnsembleClassifier(),
        ensemble.StackingClassifier([("tree", TREES[0])]),
        ensemble.MajorityVoteClassifier([("tree", TREES[0])]),
        imbalance.EasyEnsembleClassifier(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_too_many_rows_are_refused_first(model):
    if getattr(model, "warm_start", False):
        model.fit([[0], [1]], [0, 1])
    X = np.broadcast_to(0.0, (2**30 + 1, 1))
    assert peak_of_refusal(model, X, X[:, 0], "at most 1,073,741,824 rows") < 2**20


@pytest.mark.parametrize("model", [*TREES, *COMMITTEES], ids=lambda model: type(model).__name__)
def test_what_memory_cannot_hold_is_refused_first(model, monkeypatch):
    monkeypatch.setattr(capacity, "memory_limit", lambda: 2**30)
    X = np.broadcast_to(0.0, (2**28, 1))
    assert peak_of_refusal(model, X, X[:, 0], "Growing a tree") < 2**20
    X = mostly_zero(20_000)[0]
    assert peak_of_refusal(model, X, np.arange(len(X)), "20,000 classes") < 2**25


def test_many_classes_fit_in_a_small_tree(monkeypatch):
    monkeypatch.setattr(capacity, "memory_limit", lambda: 2**25)
    X, y = mostly_zero(1500)[0], np.arange(1500)
    assert tree.DecisionTreeClassifier(max_depth=2).fit(X, y).get_depth() == 2
    assert tree.DecisionTreeClassifier().fit(X > 0, y).get_n_leaves() == 16
