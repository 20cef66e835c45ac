"""Features that are stored as bits give the trees that their plain ranks give."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from fastml.ensemble import BaggingRegressor, RandomForestClassifier, RandomForestRegressor
from fastml.tree import C45Classifier, DecisionTreeRegressor, ObliqueTreeClassifier
from fastml_kernels.tree import ranks_binary
from fastml_kernels.tree.grower import encode
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.ranks_dense import DenseRanks


def one_hot_table(random, n_features=70):
    """Return columns that are mostly of two values, and a numeric target."""
    X = (random.random((400, n_features)) < random.uniform(0, 0.5, n_features)).astype(float)
    scores = X[:, [0, 2, 31, 32, -1]] @ [1, 2, -2, 1, 2] + random.normal(size=len(X))
    X[:, 2] = np.where(X[:, 2], -0.3, 1.7e9)
    X[:, 3] = 7
    X[:, 4] = scores + random.normal(size=len(X))
    X[::9, 5] = np.nan
    X[-1, 6] = 0.5  # a third value, after the pilot rows
    return X, scores


def splits(model):
    trees = getattr(model, "estimators_", [model])
    return [np.concatenate([array.ravel() for array in tree._get_tree()]) for tree in trees]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_features", [70, 300])
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (RandomForestClassifier(3), 2),
        (RandomForestClassifier(3, max_features=1, min_samples_leaf=3), 2),
        (RandomForestClassifier(3, criterion="entropy"), 2),
        (RandomForestClassifier(3), 4),
        (RandomForestRegressor(2, max_features=0.3), 0),
        (BaggingRegressor(n_estimators=2, max_features=0.5), 0),
        (DecisionTreeRegressor(max_leaf_nodes=30), 0),
    ],
    ids=repr,
)
def test_bits_change_no_tree(model, n_classes, n_features, convert, random, monkeypatch):
    X, y = one_hot_table(random, n_features)
    if n_classes:
        y = y.argsort().argsort() * n_classes // len(y)
    model = clone(model).set_params(random_state=0)
    assert isinstance(encode(convert(X), {}, Limits()).source, DenseRanks)
    found = splits(model.fit(convert(X), y))
    monkeypatch.setattr(ranks_binary, "MIN_BINARY_FEATURES", np.inf)
    np.testing.assert_equal(found, splits(model.fit(X, y)))


def test_bits_keep_monotonic_constraints(random, monkeypatch):
    X, y = one_hot_table(random)
    model = DecisionTreeRegressor(monotonic_cst=np.resize([-1, 1, 0], 70), max_depth=6)
    found = splits(model.fit(X, y))
    monkeypatch.setattr(ranks_binary, "MIN_BINARY_FEATURES", np.inf)
    np.testing.assert_equal(found, splits(model.fit(X, y)))


@pytest.mark.parametrize("model", [C45Classifier(max_depth=4), ObliqueTreeClassifier(max_depth=3)])
def test_other_trees_read_the_bits(model, random, monkeypatch):
    X, y = one_hot_table(random, 40)
    found = clone(model).fit(X, y > 0).predict_proba(X)
    monkeypatch.setattr(ranks_binary, "MIN_BINARY_FEATURES", np.inf)
    np.testing.assert_array_equal(found, clone(model).fit(X, y > 0).predict_proba(X))


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_only_numeric_features_of_two_values_are_binary(n_jobs, random, monkeypatch):
    monkeypatch.setattr(ranks_binary, "BLOCK_VALUES", 1000)
    monkeypatch.setattr(ranks_binary, "VALUE_COST", 10**6)
    X, _ = one_hot_table(random)
    X[:, 7] = np.arange(len(X)) // 140  # no block has all three
    X[:, 8] = np.arange(len(X)) // 280
    found = ranks_binary.find_binary_features(X, [1], n_jobs)
    assert np.flatnonzero(~found.is_binary).tolist() == [1, 4, 5, 6, 7]


def test_very_sparse_rows_stay_sparse(random):
    X = sparse.csr_array((random.random((100, 400)) < 0.02).astype(float))
    assert not isinstance(encode(X, {}, Limits()).source, DenseRanks)
