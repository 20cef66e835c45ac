import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import fastml
from fastml.cluster import DBSCAN, AgglomerativeClustering, linkage
from fastml.metrics import ValueDifferenceMetric, pairwise_distances, silhouette_score
from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors


def table(n_rows=60):
    random = np.random.default_rng(0)
    y = random.integers(3, size=n_rows)
    colours = np.array(["red", "green", "blue", "grey"])[y + random.integers(2, size=n_rows)]
    shapes = pd.Categorical(random.choice([7, 3, 5], n_rows), [7, 5, 3])
    return pd.DataFrame({"colour": colours, "size": random.normal(y), "shape": shapes}), y


def by_definition(X, y, p, weights=(1, 1, 1)):
    sums = weights[1] * abs(X["size"].to_numpy()[:, None] - X["size"].to_numpy()) ** p
    for (name, w), k in itertools.product([("colour", weights[0]), ("shape", weights[2])], set(y)):
        shares = np.array([np.mean(y[X[name] == value] == k) for value in X[name]])
        sums += w * abs(shares[:, None] - shares) ** p
    return sums ** (1 / p)


@pytest.mark.parametrize(("p", "weights"), [(1, None), (2, None), (2, [2, 0.5, 0]), (3.5, None)])
def test_the_definition(p, weights):
    X, y = table()
    metric = ValueDifferenceMetric(p, weights=weights).fit(X, y)
    expected = by_definition(X, y, p, weights or (1, 1, 1))
    assert_allclose(metric.pairwise(X), expected, 1e-12)
    assert_allclose(pairwise_distances(X[:5], X, metric), expected[:5], 1e-12)


def test_categories_match_by_value_in_any_container():
    X, y = table()
    metric = ValueDifferenceMetric().fit(X, y)
    expected = metric.transform(X)
    reordered = X.assign(shape=X["shape"].cat.reorder_categories([3, 7, 5]))
    for rows in (reordered, X.astype({"shape": int}), pl.from_pandas(X.astype({"shape": int}))):
        assert_array_equal(metric.transform(rows), expected)
    named = ValueDifferenceMetric(categorical_features=[0, 2]).fit(X.to_numpy(), y)
    assert_array_equal(named.transform(X.to_numpy()), expected)
    assert metric.get_feature_names_out()[2:5].tolist() == ["colour_2", "size", "shape_0"]


def test_gaps_and_unseen_categories():
    metric = ValueDifferenceMetric().fit(
        [["a", "x"], ["a", "x"], [None, "x"], ["b", "y"]], [0, 1, 1, 1]
    )
    assert metric.class_shares_[0].tolist() == [[0.5, 0.5], [0, 1]]
    assert metric.transform([[None, None], ["new", "y"]]).tolist() == [
        [0, 1, 0.25, 0.75],
        [0.25, 0.75, 0, 1],
    ]
    X, y = table()
    with pytest.raises(ValueError, match="NaN, first in column 'size', row 0"):
        ValueDifferenceMetric().fit(X.assign(size=np.nan), y)


def test_codes_taken_for_numbers_get_a_warning():
    with pytest.warns(UserWarning, match="categorical_features"):
        ValueDifferenceMetric().fit([[1], [2]], [0, 1])


@pytest.mark.parametrize("is_fitted", [False, True])
def test_neighbours(is_fitted):
    X, y = table()
    metric, distances = ValueDifferenceMetric(), by_definition(X, y, 2)
    model = KNeighborsClassifier(metric=metric.fit(X, y) if is_fitted else metric).fit(X, y)
    assert hasattr(metric, "classes_") == is_fitted
    metric.fit(X, y[::-1])  # the model has its own copy
    for fitted in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(fitted.kneighbors(X[:9])[0], np.sort(distances[:9])[:, :5], 1e-12)
        assert_allclose(fitted.kneighbors()[0], np.sort(distances)[:, 1:6], 1e-12)
    assert model.score(X, y) > 0.6


def test_a_search_learns_the_metric_in_each_fold():
    model = KNeighborsClassifier(metric=ValueDifferenceMetric())
    search = GridSearchCV(model, {"metric__p": [1, 2]}, error_score="raise").fit(*table())
    assert search.best_estimator_.effective_metric_.p == search.best_params_["metric__p"]


def test_clusterings_and_indices():
    X, y = table()
    metric, distances = ValueDifferenceMetric().fit(X, y), by_definition(X, y, 2)
    expected = DBSCAN(0.4, min_samples=3, metric="precomputed").fit_predict(distances)
    assert expected.max() > 0
    assert_array_equal(clone(DBSCAN(0.4, min_samples=3, metric=metric)).fit_predict(X), expected)
    learner = DBSCAN(0.4, min_samples=3, metric=ValueDifferenceMetric())
    assert_array_equal(learner.fit_predict(X, y), expected)
    found = NearestNeighbors(metric=metric).fit(X).radius_neighbors_graph(X, 0.4)
    assert_array_equal(found.toarray(), distances <= 0.4)
    assert silhouette_score(X, y, metric=metric) == pytest.approx(
        silhouette_score(distances, y, metric="precomputed")
    )


@pytest.mark.parametrize("method", ["average", "ward"])
@pytest.mark.parametrize("weights", [None, [2, 0.5, 3]])
def test_linkage(method, weights):
    X, y = table()
    metric = ValueDifferenceMetric(weights=weights).fit(X, y)
    expected = hierarchy.linkage(squareform(by_definition(X, y, 2, weights or (1, 1, 1))), method)
    assert_allclose(linkage(X, method, metric)[:, 2], expected[:, 2], 1e-11)
    model = AgglomerativeClustering(linkage=method, metric=metric).fit(X)
    assert_allclose(model.linkage_matrix_[:, 2], expected[:, 2], 1e-11)


@pytest.mark.parametrize("kind", [DBSCAN, NearestNeighbors, KNeighborsRegressor])
def test_without_labels_it_must_be_fitted(kind):
    X, y = table()
    with pytest.raises(NotFittedError, match=r"fit\(X, y\)"):
        kind(metric=ValueDifferenceMetric()).fit(X, y if kind is KNeighborsRegressor else None)


def noise(n_rows=300):
    random = np.random.default_rng(5)
    X = pd.DataFrame(random.integers(100, size=(n_rows, 4)).astype(str)).add_prefix("c")
    return X, random.normal(size=n_rows)


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_a_fitted_metric_leaks_no_labels_into_folds(n_outputs):
    X, values = noise()
    metric = ValueDifferenceMetric().fit(X, values > 0)
    y = values if n_outputs == 1 else np.column_stack([values, values - 1])
    scores = cross_val_score(KNeighborsClassifier(metric=metric), X, y > 0, error_score="raise")
    assert scores.mean() < 0.6
    assert cross_val_score(KNeighborsRegressor(metric=metric), X, y, error_score="raise").mean() < 0


def test_a_search_over_fitted_metrics_leaks_no_labels():
    X, values = noise()
    grid = {"metric": [ValueDifferenceMetric().fit(X, values > 0)]}
    assert GridSearchCV(KNeighborsClassifier(), grid).fit(X, values > 0).best_score_ < 0.6


def test_a_cloned_regressor_still_learns_the_categories():
    X, values = noise(1000)
    X, y = X[["c0"]], X["c0"].astype(int) % 3 + values / 10
    model = KNeighborsRegressor(metric=ValueDifferenceMetric().fit(X, y.round().astype(int)))
    assert cross_val_score(model, X, y).mean() > 0.9


def test_a_clone_is_unfitted_but_serves_unsupervised_models(tmp_path):
    X, y = table()
    twin = clone(clone(ValueDifferenceMetric().fit(X, y))).set_params(p=1)
    with pytest.raises(NotFittedError):
        twin.transform(X)
    fastml.save(NearestNeighbors(metric=twin), tmp_path / "model")
    for model in (NearestNeighbors(metric=twin), fastml.load(tmp_path / "model")):
        found = pickle.loads(pickle.dumps(model)).fit(X, y[::-1]).kneighbors(X)[0]
        assert_allclose(found, np.sort(by_definition(X, y, 1))[:, :5], atol=1e-12)
