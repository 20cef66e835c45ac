"""Categories, missing values and odd shapes, in every tree and ensemble."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import is_classifier

from fastml import tree
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier
from tests.estimators import answers, assert_same, for_each
from tests.tables import mixed

each_tree = for_each(lambda case: case.ranks_rows)
CONTAINERS = {
    "other codes": lambda X: X.astype(
        {"shop": pd.CategoricalDtype([f"s{i}" for i in range(50, -1, -1)])}
    ),
    "objects": lambda X: X.astype(object),
    "nullable": lambda X: X.astype({"shop": "string", "size": "string", "age": "Float64"}),
    "polars": pl.from_pandas,
    "array": lambda X: X.to_numpy(object),
    "list": lambda X: X.astype(object).where(X.notna(), None).to_numpy().tolist(),
}


@each_tree
@pytest.mark.parametrize("container", CONTAINERS)
def test_categories_match_by_value(case, container):
    X, y, _ = mixed(200)
    given = CONTAINERS[container](X)
    assert_same(answers(case.new().fit(given, y), given), answers(case.new().fit(X, y), X))


@each_tree
def test_unseen_categories_are_as_missing_ones(case):
    X, y, _ = mixed(200)
    model = pickle.loads(pickle.dumps(case.new().fit(X, y)))
    assert_same(answers(model, X.assign(shop="new")), answers(model, X.assign(shop=None)))
    with pytest.raises(ValueError, match="column 'shop' holds numbers"):
        model.predict(X.assign(shop=3))


@each_tree
def test_missing_values_and_useless_columns(case):
    y = np.arange(80) % 2
    X = pd.DataFrame(
        {"none": np.nan, "same": 3, "blank": pd.Categorical([None] * 80), "one": "a", "x": y}
    )
    X.loc[:5, "x"] = np.nan
    assert case.new().fit(X, y).score(X[6:], y[6:]) > (
        0.99 if is_classifier(case.estimator) else 0.9
    )


def test_a_gap_is_a_signal():
    y = np.arange(80) % 2
    X = np.where(y, np.nan, np.arange(80.0))[:, None]
    model = DecisionTreeClassifier(max_depth=1).fit(X, y)
    assert model.predict([[np.nan], [-1e300], [1e300]]).tolist() == [1, 0, 0]


def test_missing_values_go_to_the_larger_side_if_training_had_none():
    for boundary, expected in ((3, True), (7, False)):
        model = DecisionTreeClassifier().fit(np.arange(10)[:, None], np.arange(10) >= boundary)
        assert model.predict([[np.nan]]) == expected


@pytest.mark.parametrize("chosen", [[1], ["code"], [False, True], np.array([False, True]), "all"])
def test_categorical_features(chosen):
    X = pd.DataFrame({"x": 0, "code": np.arange(120) % 6 * 1000})
    model = DecisionTreeClassifier(max_depth=1, categorical_features=chosen)
    assert model.fit(X, y := X["code"].isin([0, 3000, 5000])).score(X, y) == 1
    assert model.tree_.left_categories(0) == [1000, 2000, 4000]


@pytest.mark.parametrize("chosen", [[2], [-1], ["cod"], [True], [0.5]])
def test_bad_categorical_features(chosen):
    with pytest.raises(ValueError, match="categorical_features"):
        DecisionTreeClassifier(categorical_features=chosen).fit(
            pd.DataFrame({"x": [0], "code": 1}), [0]
        )


def test_numbers_that_an_array_made_text_are_refused():
    with pytest.raises(ValueError, match="column 1 holds text"):
        ID3Classifier().fit(np.array([["a", 1.5], ["b", 2.5]]), [0, 1])


def test_many_categories_of_many_classes_are_grouped():
    codes = np.arange(3000) % 60
    X = pd.DataFrame({"shop": pd.Categorical(codes)})
    assert DecisionTreeClassifier().fit(X, codes * 7 % 4).get_n_leaves() == 4


def test_a_column_of_distinct_strings():
    X, y = pd.DataFrame({"id": np.arange(100_000).astype(str)}), np.arange(100_000) % 7
    assert DecisionTreeRegressor().fit(X, y).predict(X).tolist() == y.tolist()
    with pytest.raises(ValueError, match="column 'id' has 100,000 categories"):
        ID3Classifier().fit(X, y)


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, ID3Classifier])
def test_a_chain(kind):
    X, y = np.arange(3000.0)[:, None], np.arange(3000) % 2
    model = pickle.loads(pickle.dumps(kind(ccp_alpha=1e-9).fit(X, y)))
    assert (model.get_depth(), model.score(X, y)) == (2999, 1)
    assert len(tree.export_rules(model)) < 50 * 3000
    assert tree.export_graphviz(model).count("->") == 2 * 2999
