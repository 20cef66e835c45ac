"""Histogram boosting on sparse rows gives the model of the same rows made dense."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from fastml.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRanker,
    HistGradientBoostingRegressor,
)
from fastml_kernels.data import bin_edges, sparse_binning
from tests.ensemble.boosters import regressor

N_FEATURES = 60


def mostly_zeros(n_samples=1500):
    """Return dense rows and targets. Columns are full to nearly empty, and of any sign."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_samples, N_FEATURES))
    X[:, 1::4] = abs(X[:, 1::4])
    X[:, 2::4] = -abs(X[:, 2::4])
    X[:, 3::4] = (2 * X[:, 3::4]).round()
    X[random.random(X.shape) > np.geomspace(1, 0.003, N_FEATURES)] = 0
    y = np.sin(2 * X) @ np.linspace(1, 3, N_FEATURES) + 0.3 * random.normal(size=n_samples)
    for j, value, fraction in [(5, np.nan, 0.1), (30, np.nan, 0.005), (59, np.nan, 0.05)]:
        is_replaced = random.random(n_samples) < fraction
        X[is_replaced, j] = value
        y += 3 * is_replaced
    X[::40, 8], X[1::40, 8] = np.inf, -np.inf
    return X, y + 4 * np.isinf(X[:, 8])


def assert_same_model(model, X, y, X_sparse=None, **arguments):
    """Compare the models of the rows binned to lists, and to bytes, with that of dense rows."""
    X_sparse = sparse.csr_array(X) if X_sparse is None else X_sparse
    twin = clone(model).fit(X, y, **arguments)
    for max_bytes_per_value in (0, 10**6):
        with mock.patch.object(sparse_binning, "MAX_BYTES_PER_VALUE", max_bytes_per_value):
            model.fit(X_sparse, y, **arguments)
        for ours, expected in zip(model._trees, twin._trees, strict=True):
            for found, wanted in zip(ours._get_tree(), expected._get_tree(), strict=True):
                assert_array_equal(found, wanted)
        assert_array_equal(model.validation_score_, twin.validation_score_)
    assert_array_equal(model.predict(X_sparse), twin.predict(X))
    assert_array_equal(model.apply(X_sparse), twin.apply(X))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"min_samples_leaf": 1, "max_leaf_nodes": None},
        {"min_samples_leaf": 3, "max_leaf_nodes": 100, "max_depth": 9, "l2_regularization": 2},
        {"max_bins": 4},
        {"max_bins": 1000},
        {"max_features": 0.3},
        {"subsample": 0.6, "max_features_per_tree": 0.5, "max_features": 0.8},
        {"l1_regularization": 3, "min_split_gain": 5, "min_child_weight": 30},
        {"monotonic_cst": np.arange(N_FEATURES) % 3 - 1},
        {"interaction_cst": "pairwise"},
        {"interaction_cst": [range(0, N_FEATURES, 2), range(10)]},
        {"loss": "absolute_error"},
        {"early_stopping": True},
        {"early_stopping": True, "scoring": "explained_variance"},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_the_trees_are_those_of_the_dense_rows(settings):
    assert_same_model(regressor(3, **settings), *mostly_zeros())


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_classes_on_any_threads(n_classes, n_jobs):
    X, y = mostly_zeros(10_500)
    model = HistGradientBoostingClassifier(max_iter=3, n_jobs=n_jobs, random_state=0)
    assert_same_model(model, X, y.argsort().argsort() * n_classes // len(y))


@pytest.mark.parametrize("sample_rows", [100, 600, 200_000])
@pytest.mark.parametrize("weights", [[0.1], [0, 0.1, 0.7, 30]])
def test_weights_and_a_sample_give_the_dense_edges(sample_rows, weights, monkeypatch, random):
    monkeypatch.setattr(bin_edges, "SAMPLE_ROWS", sample_rows)
    X, y = mostly_zeros()
    X[:, 0] = random.integers(1, 4, len(X))
    X[[3, 700], 0], y[[3, 700]] = 0, 50  # zeros that a sample misses
    model = regressor(3, max_bins=30, min_samples_leaf=1)
    assert_same_model(model, X, y, sample_weight=random.choice(weights, len(X)))


def with_duplicates_and_zeros(X):
    """Return unsorted entries in which each value is two halves, and some zeros are stored."""
    rows, columns = np.nonzero((X != 0) | (np.arange(len(X))[:, None] % 7 == 0))
    halves = np.tile(X[rows, columns] / 2, 2)
    return sparse.coo_array((halves, (np.tile(rows, 2), np.tile(columns, 2))), X.shape)


def with_long_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


@pytest.mark.parametrize(
    "convert",
    [
        with_duplicates_and_zeros,
        with_long_indices,
        sparse.csc_matrix,
        sparse.dok_array,
        sparse.bsr_array,
        lambda X: sparse.csr_array(X, dtype=np.float32),
    ],
)
def test_any_format(convert):
    X, y = mostly_zeros(300)
    X = X.astype(np.float32).astype(float)
    assert_same_model(regressor(2, min_samples_leaf=5), X, y, convert(X))


@pytest.mark.parametrize("X", [np.zeros((50, 3)), np.eye(50), np.ones((50, 1)), np.ones((1, 2))])
def test_rows_that_cannot_be_split(X):
    assert_same_model(regressor(2), X, np.arange(len(X)))


def test_a_warm_start_and_validation_rows_of_either_kind(monkeypatch):
    monkeypatch.setattr(sparse_binning, "MAX_BYTES_PER_VALUE", 0)
    X, y = mostly_zeros()
    models = []
    for first, second in [(np.asarray, np.asarray), (sparse.csr_array, sparse.csc_array)]:
        model = regressor(2, warm_start=True, early_stopping=True)
        model.fit(first(X[:700]), y[:700], X_val=X[1200:], y_val=y[1200:])
        model.set_params(max_iter=4)
        model.fit(second(X[:1200]), y[:1200], X_val=second(X[1200:]), y_val=y[1200:])
        models.append(model)
    assert_array_equal(models[0].validation_score_, models[1].validation_score_)
    assert_array_equal(models[0].predict(X), models[1].predict(X))


def test_exclusive_columns_cost_one_value_and_rare_ones_nothing(random):
    codes = random.integers(50, size=3000)
    X = sparse.hstack([sparse.eye_array(3000), sparse.csr_array(np.eye(50)[codes])], "csr")
    _, binned = sparse_binning.bin_sparse_rows(X, np.arange(3000), np.ones(3000), 255, 20)
    assert binned.features["index"].tolist() == list(range(3000, 3050))
    assert binned.value_starts[-1] == 3000


def test_a_few_one_hot_columns_share_bytes(random):
    X = sparse.csr_array(np.eye(8)[random.integers(8, size=(3000, 4))].reshape(3000, 32))
    _, binned = sparse_binning.bin_sparse_rows(X, np.arange(3000), np.ones(3000), 255, 20)
    assert binned.shape == (3000, 4)


def test_a_ranker():
    X, y = mostly_zeros(600)
    model = HistGradientBoostingRanker(max_iter=3, random_state=0)
    assert_same_model(model, X, y.argsort().argsort() // 150, qid=np.arange(600) // 20)


def test_memory_follows_the_stored_values(random):
    n_samples, n_features = 4000, 100_000
    words = np.minimum(random.zipf(1.2, (n_samples, 20)), n_features) - 1
    rows = np.arange(n_samples).repeat(20)
    X = sparse.csr_array(
        (random.random(words.size), (rows, words.ravel())), (n_samples, n_features)
    )
    y = 1.0 * (words == 7).any(axis=1)
    model = regressor(2, learning_rate=1, early_stopping=True)
    clone(model).fit(X[:200], y[:200]).predict(X[:200])  # compiling takes memory too
    tracemalloc.start()
    try:
        assert_allclose(model.fit(X, y).predict(X), y, atol=1e-6)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100 * (X.nnz + n_features)


def test_categories_and_dask_chunks_are_refused():
    X, y = sparse.csr_array(np.eye(40)), np.arange(40.0)
    with pytest.raises((TypeError, ValueError), match=r"(?i)sparse"):
        HistGradientBoostingRegressor(categorical_features=[0]).fit(X, y)
    chunks = pytest.importorskip("dask.array").from_array(np.eye(40), (20, -1))
    with pytest.raises(TypeError, match="chunks of a Dask array must be dense"):
        HistGradientBoostingRegressor().fit(chunks.map_blocks(sparse.csr_matrix), y)
