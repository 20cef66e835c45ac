"""Histogram boosting with more bins than a byte holds, and with infinity in X."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble as theirs

import fastml
from fastml.ensemble import HistGradientBoostingRegressor
from fastml.tree import export_graphviz, export_text
from fastml_kernels.data import bin_edges, binning
from tests.ensemble.boosters import regressor

# One tree that gives every bin a leaf, and so each row the mean of its bin.
MEANS_OF_BINS = {"learning_rate": 1, "min_samples_leaf": 1, "max_leaf_nodes": None}


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("max_bins", [255, 256, 257, 700])
def test_a_feature_gets_max_bins_of_equal_size(max_bins, has_missing, random):
    y = random.permutation(3 * max_bins).astype(float)
    X = np.column_stack([y % 1, y])
    expected = y // 3 * 3 + 1
    if has_missing:
        X = np.vstack([X, [0, np.nan]])
        y, expected = np.append(y, -50), np.append(expected, -50)
    model = regressor(1, max_bins=max_bins, **MEANS_OF_BINS).fit(X, y)
    assert_allclose(model.predict(X), expected, atol=1e-6)


def test_the_most_bins_find_a_step_between_two_neighbours(container, random, tmp_path):
    x = random.permutation(binning.MAX_BINS).astype(np.float32)
    X, y = np.column_stack([x % 7, x]), 1.0 * (x > 40_000)
    model = regressor(1, learning_rate=1, max_bins=binning.MAX_BINS, max_leaf_nodes=2)
    fastml.save(model.fit(container(X), y), tmp_path / "model")
    assert_allclose(fastml.load(tmp_path / "model").predict(X), y, atol=1e-9)


def test_more_bins_than_the_limit_are_refused():
    with pytest.raises(ValueError, match=r"max_bins.*65535"):
        HistGradientBoostingRegressor(max_bins=binning.MAX_BINS + 1).fit([[0], [1]], [0, 1])


def test_the_sample_grows_with_the_bins(monkeypatch, random):
    monkeypatch.setattr(bin_edges, "SAMPLE_ROWS", 8_000)
    X = random.normal(size=(40_000, 1))
    bins = binning.learn_bins(X, np.arange(len(X)), np.ones(len(X)), {}, 20_000)
    assert_array_equal(np.bincount(bins.edges.searchsorted(X[:, 0])), np.full(20_000, 2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infinities_are_apart_from_finite_and_missing_values(dtype, tmp_path):
    largest = np.finfo(dtype).max
    X = np.array([-np.inf, -largest, 0, largest, np.inf, np.nan], dtype).repeat(30)[:, None]
    y = np.array([3.0, 1, 4, 2, 5, 0]).repeat(30)
    model = regressor(5, learning_rate=1).fit(X, y)
    fastml.save(model, tmp_path / "model")
    for each in (model, fastml.load(tmp_path / "model")):
        assert_allclose(each.predict(X), y, atol=1e-9)
        assert_allclose(each.predict(X[::30]), y[::30], atol=1e-9)  # few rows go another way


def test_infinities_in_leaves_and_exports():
    X = np.array([-np.inf, 0, np.inf]).repeat(30)[:, None]
    model = regressor(1).fit(X, np.array([1.0, 0, 3]).repeat(30))
    assert len(set(model.apply(X[::30])[:, 0])) == 3
    tree = model.estimators_[0, 0]
    for text in (export_text(tree), export_graphviz(tree)):
        assert "-inf" in text
        assert max(map(len, text.split())) < 100  # the largest float is not written out


def test_new_finite_values_are_not_taken_for_infinite_as_in_scikit_learn():
    X = np.array([[-np.inf, 0], [0, 0], [1, 0], [np.inf, 0], [1, 1]])
    y = np.array([4.0, 0, 1, 9, 2])
    new = np.array([[-1e200, 0], [1e200, 0], [1, np.inf], [1, -np.inf]])
    peer = theirs.HistGradientBoostingRegressor(max_iter=1, **MEANS_OF_BINS).fit(X, y)
    ours = regressor(1, **MEANS_OF_BINS).fit(X, y)
    assert_allclose(ours.predict(new), [0, 1, 2, 1], atol=1e-9)
    assert_allclose(ours.predict(new), peer.predict(new), atol=1e-5)


def test_rare_infinities_among_many_values_have_bins(container, monkeypatch, random):
    monkeypatch.setattr(bin_edges, "SAMPLE_ROWS", 400)
    X = random.normal(size=(6000, 2))
    y = np.zeros(6000)
    X[[17, 5000], 1], y[[17, 5000]] = [-np.inf, np.inf], [-1, 1]
    model = regressor(1, learning_rate=1, min_samples_leaf=1, max_leaf_nodes=3)
    assert_allclose(model.fit(container(X), y).predict(X), y, atol=1e-9)
    assert binning.learn_bins(X, np.arange(6000), np.ones(6000), {}, 255).n_bins.max() == 255


def test_infinity_in_a_row_of_no_weight_takes_no_bin(random):
    X = np.append(random.normal(size=500), np.inf)[:, None]
    with_row, without = (
        binning.learn_bins(rows, np.arange(500), np.ones(500), {}, 50) for rows in (X, X[:500])
    )
    assert_array_equal(with_row.edges, without.edges)


def test_infinity_in_a_frame_and_in_validation_rows(random):
    X = pd.DataFrame({"ratio": random.normal(size=600), "kind": random.choice(["a", "b"], 600)})
    X.loc[::5, "ratio"] = np.inf
    y = 5.0 * np.isinf(X["ratio"]) + (X["kind"] == "a")
    model = regressor(10, learning_rate=0.7, early_stopping=True)
    model.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    assert_allclose(model.predict(X), y, atol=1e-3)
    assert model.validation_score_[-1] > -1e-6
