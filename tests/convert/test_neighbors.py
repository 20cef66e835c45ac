import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, cityblock
from sklearn import neighbors as peer

import fastml
from fastml import neighbors
from tests.convert.checks import assert_same_answers, check_both_ways, exported, table

WEIGHTS = {"w": np.arange(1.0, 6)}


@pytest.mark.sweep
@pytest.mark.parametrize(
    "settings",
    [
        {"metric": "manhattan", "weights": "distance"},
        {"metric": "cosine", "algorithm": "ball_tree"},
        {"metric": "sqeuclidean", "algorithm": "kd_tree"},
        {"metric": "euclidean", "metric_params": WEIGHTS},
        {"metric_params": WEIGHTS, "algorithm": "kd_tree"},
        {"metric": cityblock},
        {"p": None},
    ],
)
def test_metrics(settings):
    X, y, _, queries = table()
    check_both_ways(neighbors.KNeighborsClassifier(**settings), X, y, queries)


@pytest.mark.parametrize("kind", [neighbors.KNeighborsClassifier, neighbors.KNeighborsRegressor])
def test_several_outputs(kind, tmp_path):
    X, y, _, queries = table()
    check_both_ways(kind(), X, np.column_stack([y + 5, y % 2]), queries, tmp_path)


def test_sparse_and_precomputed_rows(tmp_path):
    X, y, _, queries = table()
    model = neighbors.KNeighborsRegressor()
    check_both_ways(model, sparse.csr_array(X), y, sparse.csr_array(queries), tmp_path)
    model = neighbors.KNeighborsRegressor(metric="precomputed")
    check_both_ways(model, cdist(X, X), y, cdist(queries, X), tmp_path)


def test_time_stamps_get_a_tree():
    X, y, _, queries = table()
    ours = neighbors.KNeighborsClassifier(algorithm="brute")
    assert exported(ours.fit(X, y)).algorithm == "brute"
    assert_same_answers(exported(ours.fit(X + 1.7e9, y)), ours, queries + 1.7e9)


def test_options_that_one_library_ignores_are_refused():
    with pytest.raises(ValueError, match="does not take metric_params"):
        fastml.to_sklearn(neighbors.NearestNeighbors(metric="l2", metric_params={"squared": True}))
    with pytest.raises(ValueError, match="does not take metric_params"):
        fastml.from_sklearn(peer.NearestNeighbors(metric="euclidean", metric_params=WEIGHTS))


def test_a_metric_that_scikit_learn_cannot_index_is_refused():
    ours = neighbors.NearestNeighbors(metric="sqeuclidean").fit(sparse.csr_array(table()[0]))
    with pytest.raises(ValueError, match=r"cannot index its rows.*sqeuclidean"):
        fastml.to_sklearn(ours)
