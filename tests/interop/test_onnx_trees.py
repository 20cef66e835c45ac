"""Trees, forests and boosters in onnxruntime: routing, categories, missing values and links."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone, is_classifier

import fastml
from fastml import ensemble, linear_model, naive_bayes, tree
from tests.interop.onnx_graphs import (
    Exported,
    assert_exports,
    each,
    mixed_frame,
    numbers,
    with_new_categories,
)

SEED = {"random_state": 0}
BOOSTING = {"max_iter": 12, "min_samples_leaf": 3, **SEED}
TAKE_CATEGORIES = [
    tree.DecisionTreeClassifier(),
    tree.DecisionTreeRegressor(),
    tree.ID3Classifier(),
    tree.C45Classifier(),
    tree.ObliqueTreeClassifier(max_depth=5),
    ensemble.RandomForestClassifier(9, **SEED),
    ensemble.RandomForestClassifier(10, min_samples_leaf=4, voting="hard", **SEED),
    ensemble.ExtraTreesRegressor(9, **SEED),
    ensemble.BaggingClassifier(max_features=4, bootstrap_features=True, **SEED),
    ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=2), n_estimators=9, **SEED),
    ensemble.GradientBoostingClassifier(n_estimators=9, **SEED),
    ensemble.HistGradientBoostingClassifier(**BOOSTING),
    ensemble.HistGradientBoostingRegressor(**BOOSTING),
    naive_bayes.MixedNB(),
]


def in_polars(frame):
    converted = pl.from_pandas(frame.drop(columns="id"))
    return converted.with_columns(pl.col("visits").cast(pl.UInt8))


@each(TAKE_CATEGORIES)
@pytest.mark.parametrize("convert", [pd.DataFrame, in_polars])
def test_unseen_and_missing_categories(model, convert):
    frame, labels, values = mixed_frame()
    model = clone(model).fit(convert(frame), labels if is_classifier(model) else values)
    exported = assert_exports(model, convert(frame))
    exported.assert_agrees(convert(with_new_categories(frame)))


@pytest.mark.parametrize("missing", ["", None, np.nan, pd.NA])
def test_each_spelling_of_missing_text(missing):
    frame = pd.DataFrame({"word": ["a", "b", None] * 2})
    model = tree.DecisionTreeClassifier().fit(frame, [0, 1, 2] * 2)
    feeds = {"word": np.array(["a", missing, "b"], object)}
    assert Exported(model, frame).session.run(["predict"], feeds)[0].tolist() == [0, 2, 1]


@pytest.mark.parametrize("trained", ["f4", "f8"])
@pytest.mark.parametrize("served", ["f4", "f8"])
def test_fractions_as_categories_match_across_dtypes(trained, served):
    X = np.array([[0.1], [0.2], [0.3], [0.0], [np.nan]])
    model = tree.DecisionTreeClassifier(categorical_features=[0]).fit(X.astype(trained), range(5))
    new = np.vstack([X, X.astype("f4"), [[0.25], [-0.0], [0.1 + 1e-12]]]).astype(served)
    assert assert_exports(model, new).run(new)["predict"][:5].tolist() == [0, 1, 2, 3, 4]


def test_an_arrow_table_with_null_categories():
    frame, labels, _ = mixed_frame()
    table = pa.Table.from_pandas(frame)
    Exported(tree.DecisionTreeClassifier().fit(table, labels), table).assert_agrees(frame)


def test_a_sample_without_the_text_of_a_category_is_refused():
    model = tree.DecisionTreeClassifier().fit(pd.DataFrame({"word": ["a", "b"]}), [0, 1])
    with pytest.raises(ValueError, match=r"column 'word'.*categories are text"):
        fastml.to_onnx(model, pd.DataFrame({"word": [np.nan]}))


def test_a_deep_tree_on_thousands_of_categories(random):
    frame = pd.DataFrame({name: random.integers(2000, size=6000).astype(str) for name in "abc"})
    model = tree.DecisionTreeRegressor().fit(frame, random.normal(size=6000))
    assert model.get_depth() > 12
    assert_exports(model, frame, tolerance=0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_values_at_and_beside_each_threshold(random, dtype):
    X = (1.7e9 + random.integers(5000, size=(300, 1))).astype(dtype)
    model = tree.DecisionTreeRegressor().fit(X, random.normal(size=300))
    at = model.tree_.threshold[model.tree_.feature == 0].astype(dtype)[:, None]
    step = 1 if dtype is np.int64 else np.spacing(at)
    assert_exports(model, np.vstack([at, at - step, at + step]), tolerance=0)


def test_histogram_boosting_takes_infinity_beside_nan(random):
    X = random.choice([-np.inf, -1, 0, 1, np.inf, np.nan], (400, 2))
    y = np.nan_to_num(X, nan=7, posinf=-3, neginf=4).sum(axis=1)
    assert_exports(ensemble.HistGradientBoostingRegressor(**BOOSTING).fit(X, y), X)


def test_tied_classes_go_to_the_first_as_in_the_model(random):
    X = random.integers(4, size=(3000, 5)).astype(float)
    model = ensemble.RandomForestClassifier(6, **SEED).fit(X, random.integers(3, size=3000))
    best_two = np.sort(model.predict_proba(X))[:, -2:]
    assert (np.ptp(best_two, axis=1) < 1e-12).sum() > 10
    assert_exports(model, X, tolerance=0)


def test_rows_in_several_blocks(monkeypatch):
    monkeypatch.setattr("fastml._onnx.graph.VALUES_PER_BLOCK", 7 * 5 * 3)
    X, y, _ = numbers()
    exported = assert_exports(ensemble.RandomForestClassifier(5, **SEED).fit(X, y), X, tolerance=0)
    for n_rows in (6, 7, 8, 14, 15, 50):
        exported.assert_agrees(X[:n_rows], tolerance=0)


def test_the_children_of_a_root_have_different_numbers():
    X = np.arange(4.0)[:, None]
    model = ensemble.GradientBoostingRegressor(n_estimators=5, max_depth=2).fit(X, [0, 10, 11, 11])
    nodes = assert_exports(model, X).proto.graph.node
    (node,) = (node for node in nodes if node.op_type == "TreeEnsemble")
    lists = {attribute.name: np.array(attribute.ints) for attribute in node.attribute}
    assert (lists["nodes_truenodeids"] != lists["nodes_falsenodeids"])[lists["tree_roots"]].all()


@each([model for model in TAKE_CATEGORIES if "Ada" not in type(model).__name__])
def test_trees_that_are_one_leaf(model):
    X = np.zeros((8, 6))
    assert_exports(clone(model).fit(X, [0, 0, 0, 0, 0, 1, 1, 1]), X)


@each([tree.DecisionTreeClassifier(), ensemble.HistGradientBoostingClassifier(**BOOSTING)])
def test_one_class(model):
    X = numbers()[0]
    assert_exports(clone(model).fit(X, ["only"] * len(X)), X)


@each(
    [
        tree.DecisionTreeClassifier(max_depth=4),
        tree.DecisionTreeRegressor(max_depth=4),
        ensemble.ExtraTreesClassifier(5, **SEED),
        ensemble.RandomForestRegressor(5, **SEED),
        ensemble.BaggingRegressor(linear_model.Ridge(), max_features=2, **SEED),
    ]
)
def test_several_targets(model):
    X, _, values = numbers()
    Y = np.column_stack([np.digitize(values, [0.8, 1.2]), 5 + (X[:, 3] > 0)])
    exported = assert_exports(clone(model).fit(X, Y), X)
    probabilities = ["predict_proba_0", "predict_proba_1"] if is_classifier(model) else []
    assert exported.outputs == ["predict", *probabilities]


def _squared_error(y, raw):
    return raw - y, np.ones_like(raw)


@pytest.mark.parametrize(
    "loss",
    [
        *("squared_error", "absolute_error", "huber", "quantile"),
        *("poisson", "gamma", "tweedie", "log_loss", _squared_error),
    ],
)
def test_the_link_of_each_regression_loss(loss):
    X, _, y = numbers()
    model = ensemble.HistGradientBoostingRegressor(loss=loss, quantile=0.7, **BOOSTING)
    assert_exports(model.fit(X, y / y.max()), X)


@pytest.mark.parametrize(
    ("loss", "n_classes"), [("log_loss", 2), ("exponential", 2), ("log_loss", 4)]
)
@pytest.mark.parametrize("init", [None, "zero", linear_model.LogisticRegression()])
def test_the_link_of_each_classification_loss(loss, n_classes, init):
    X, y, _ = numbers(n_classes)
    model = ensemble.GradientBoostingClassifier(loss=loss, n_estimators=5, init=init, **SEED)
    assert_exports(model.fit(X, y), X)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_a_regressor_that_starts_from_another(loss):
    X, _, y = numbers()
    init = linear_model.LogLinearRegression()
    model = ensemble.GradientBoostingRegressor(loss=loss, n_estimators=5, init=init, **SEED)
    assert_exports(model.fit(X, y), X)


def test_rounds_with_their_own_learning_rates():
    X, _, y = numbers()
    model = ensemble.HistGradientBoostingRegressor(warm_start=True, **BOOSTING).fit(X, y)
    assert_exports(model.set_params(max_iter=20, learning_rate=0.5).fit(X, y), X)


def test_the_ranker():
    frame, _, values = mixed_frame()
    model = ensemble.HistGradientBoostingRanker(**BOOSTING)
    model.fit(frame, np.digitize(values, [6, 8, 10]), qid=np.arange(len(frame)) // 20)
    assert_exports(model, frame).assert_agrees(with_new_categories(frame))
