"""Pipelines, searches and ensembles that mix our models with scikit-learn's, in onnxruntime."""

import imblearn.pipeline
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.decomposition
import sklearn.ensemble
import sklearn.linear_model
import sklearn.svm
from sklearn import preprocessing as pre
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import FeatureUnion, make_pipeline

import fastml
from fastml import decomposition, ensemble, imbalance, linear_model, multiclass, naive_bayes, tree
from tests.interop.onnx_graphs import (
    Exported,
    assert_exports,
    each,
    mixed_frame,
    numbers,
    with_new_categories,
)

pytestmark = pytest.mark.filterwarnings("ignore:Found unknown categories")

SEED = {"random_state": 0}
BOOSTER = ensemble.HistGradientBoostingClassifier(max_iter=5, **SEED)
REGRESSOR = ensemble.HistGradientBoostingRegressor(max_iter=5, **SEED)
FOREST = ensemble.RandomForestClassifier(5, **SEED)
LOGISTIC = linear_model.LogisticRegression()
MEMBERS = [("booster", BOOSTER), ("none", "drop"), ("forest", FOREST)]
TEXT = ["home town", "size"]


@each(
    [
        make_pipeline("passthrough", BOOSTER),
        RandomizedSearchCV(FOREST, {"max_depth": [2, 5]}, n_iter=2, cv=2, **SEED),
        ensemble.VotingClassifier(MEMBERS, voting="soft", weights=[1, 5, 2]),
        ensemble.VotingClassifier(MEMBERS),
        ensemble.MajorityVoteClassifier(MEMBERS),
        ensemble.StackingClassifier(MEMBERS, cv=2),
        ensemble.StackingRegressor([("booster", REGRESSOR)], cv=2),
        ensemble.BaggingClassifier(BOOSTER, n_estimators=2, max_features=4, **SEED),
        multiclass.OneVsRestClassifier(FOREST),
        imbalance.EasyEnsembleClassifier(n_estimators=2, **SEED),
        CalibratedClassifierCV(BOOSTER, cv=2),
        CalibratedClassifierCV(FOREST, method="isotonic", cv=2),
        TransformedTargetRegressor(REGRESSOR, func=np.log1p, inverse_func=np.expm1),
        TransformedTargetRegressor(REGRESSOR, transformer=pre.StandardScaler()),
        imblearn.pipeline.make_pipeline(imbalance.RandomUnderSampler(**SEED), BOOSTER),
    ]
)
@pytest.mark.parametrize("is_binary", [False, True])
def test_category_splits_inside_other_models(model, is_binary):
    frame, labels, values = mixed_frame()
    labels = np.where(labels == "mid", "low", labels) if is_binary else labels
    model = clone(model).fit(frame, labels if is_classifier(model) else values)
    assert_exports(model, frame).assert_agrees(with_new_categories(frame))


@each(
    [
        pre.OneHotEncoder(handle_unknown="ignore"),
        pre.OneHotEncoder(handle_unknown="ignore", drop="first", max_categories=4),
        pre.OneHotEncoder(handle_unknown="infrequent_if_exist", drop="if_binary", min_frequency=9),
        pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan),
        pre.OrdinalEncoder(
            handle_unknown="use_encoded_value",
            unknown_value=-1,
            encoded_missing_value=-2,
            min_frequency=9,
        ),
        pre.TargetEncoder(),
    ]
)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_encoders(model, convert):
    frame, labels, _ = mixed_frame()
    frame = frame[[*TEXT, "visits", "is_member"]]
    model = clone(model).fit(convert(frame), labels)
    assert_exports(model, convert(frame), 0).assert_agrees(convert(with_new_categories(frame)), 0)


def test_an_unknown_category_fails_the_run_where_the_encoder_would():
    frame = mixed_frame()[0][TEXT]
    exported = assert_exports(pre.OneHotEncoder().fit(frame), frame)
    with pytest.raises(Exception, match=r"unknown category in column '(home town|size)'"):
        exported.run(with_new_categories(frame))


@each(
    [
        SimpleImputer(strategy="most_frequent"),
        SimpleImputer(strategy="constant", fill_value="absent"),
        SimpleImputer(strategy="constant", missing_values="S", fill_value="M"),
    ]
)
def test_the_usual_pipeline_for_a_frame(model):
    frame, labels, _ = mixed_frame()
    frame["day"] = pd.Timestamp("2020-01-01")
    if model.missing_values == "S":
        frame = frame.fillna({"home town": "S", "size": "S"})
    columns = make_column_transformer(
        (make_pipeline(model, pre.OneHotEncoder(handle_unknown="ignore")), TEXT),
        (make_pipeline(SimpleImputer(add_indicator=True), pre.StandardScaler()), ["age (years)"]),
        ("drop", ["id", "day"]),
        remainder="passthrough",
    )
    pipeline = clone(make_pipeline(columns, LOGISTIC)).fit(frame, labels)
    exported = assert_exports(pipeline, frame[frame.columns[::-1]])
    assert "day" not in exported.inputs


def test_text_passes_through_to_a_booster():
    frame, labels, _ = mixed_frame()
    columns = make_column_transformer(
        (pre.RobustScaler(), ["age (years)"]), remainder="passthrough"
    )
    model = make_pipeline(columns, clone(BOOSTER)).set_output(transform="pandas")
    assert_exports(model.fit(frame, labels), frame).assert_agrees(with_new_categories(frame))


@each(
    [
        pre.StandardScaler(),
        pre.StandardScaler(with_mean=False),
        pre.RobustScaler(),
        pre.MinMaxScaler((-1, 2), clip=True),
        pre.MaxAbsScaler(),
        SimpleImputer(strategy="median"),
    ]
)
@pytest.mark.parametrize("trained", ["f4", "f8"])
@pytest.mark.parametrize("served", ["f4", "f8"])
def test_scalers_give_the_same_bits(model, trained, served):
    X = numbers()[0] * 1000 + [1.7e9, 0, 5, -1e4]
    X[::7, 1] = np.nan
    assert_exports(clone(model).fit(X[:50].astype(trained)), X.astype(served), tolerance=0)


@each(
    [
        *(pre.Normalizer(norm) for norm in ("l1", "l2", "max")),
        *(pre.FunctionTransformer(f) for f in (np.log, np.log1p, np.expm1, np.sqrt, np.square)),
        SelectFromModel(FOREST),
        FeatureUnion(
            [("pca", decomposition.PCA(2)), ("same", "passthrough"), ("none", "drop")],
            transformer_weights={"pca": 0.1},
        ),
        ensemble.StackingClassifier([("bayes", naive_bayes.GaussianNB())], passthrough=True),
        pre.PolynomialFeatures(3),
        pre.PowerTransformer(),
        pre.PowerTransformer("box-cox", standardize=False),
        *(pre.KBinsDiscretizer(encode=encode) for encode in ("onehot", "ordinal")),
        sklearn.decomposition.TruncatedSVD(**SEED),
        sklearn.decomposition.IncrementalPCA(2),  # by skl2onnx
    ]
)
def test_other_steps(model):
    X, y, _ = numbers()
    assert_exports(make_pipeline(clone(model), clone(LOGISTIC)).fit(abs(X), y), abs(X))


def test_wrappers_for_several_targets():
    X = numbers()[0]
    Y = (X[:, :3] > 0).astype(int)
    assert_exports(MultiOutputClassifier(BOOSTER).fit(X, Y), X)
    assert_exports(MultiOutputRegressor(REGRESSOR).fit(X, Y), X)
    assert_exports(multiclass.OneVsRestClassifier(BOOSTER).fit(X, Y), X)


@each(
    [
        TunedThresholdClassifierCV(BOOSTER, cv=2),
        FixedThresholdClassifier(FOREST, threshold=0.4, pos_label="a"),
        FixedThresholdClassifier(BOOSTER, pos_label="a", response_method="decision_function"),
        sklearn.linear_model.RidgeClassifier(),
    ]
)
def test_two_classes_and_their_threshold(model):
    X, y, _ = numbers(2)
    assert_exports(clone(model).fit(X, y), X)


def test_a_power_transform_of_negative_and_missing_values():
    X = numbers()[0]
    X[::9] = np.nan
    assert_exports(pre.PowerTransformer().fit(X), X)


@pytest.mark.parametrize(
    ("convert", "marker"),
    [(pd.DataFrame, np.nan), (pl.from_pandas, np.nan), (pl.from_pandas, None)],
)
def test_imputed_text_reaches_a_category_split(convert, marker):
    frame, _, values = mixed_frame()
    complete, frame = convert(frame[TEXT].dropna()), convert(frame[TEXT])
    imputer = SimpleImputer(missing_values=marker, strategy="constant", fill_value="absent")
    model = make_pipeline(imputer, tree.DecisionTreeRegressor(max_depth=4)).fit(frame, values)
    Exported(model, complete).assert_agrees(frame)


def test_a_frozen_model():
    X, y, _ = numbers()
    assert_exports(CalibratedClassifierCV(FrozenEstimator(clone(FOREST).fit(X, y))).fit(X, y), X)


@each(
    [
        sklearn.linear_model.BayesianRidge(),
        sklearn.ensemble.AdaBoostRegressor(REGRESSOR, n_estimators=4, **SEED),
        sklearn.linear_model.SGDClassifier("log_loss", **SEED),
        sklearn.linear_model.RidgeClassifier(),
        sklearn.ensemble.RandomForestClassifier(3, **SEED),
    ]
)
def test_scikit_learns_models_beside_ours(model):
    X, labels, values = numbers()
    y = labels if is_classifier(model) else values
    assert_exports(make_pipeline(decomposition.PCA(3), clone(model)).fit(X, y), X)


class Doubler(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return 2 * X


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Doubler(), "Doubler cannot be exported.*skl2onnx"),
        (pre.FunctionTransformer(np.sin), "its function sin is Python code"),
        (pre.SplineTransformer(), "SplineTransformer cannot be exported.*skl2onnx"),
    ],
)
def test_a_step_without_an_exact_graph_is_refused_by_name(step, message):
    X, y, _ = numbers()
    model = make_pipeline(clone(step), tree.DecisionTreeClassifier()).fit(X, y)
    with pytest.raises(ValueError, match=message):
        fastml.to_onnx(model, X)


def test_weights_that_skl2onnx_would_round_are_refused(monkeypatch):
    monkeypatch.setattr("fastml._onnx.foreign.our_class", lambda cls: None)  # as if we lacked it
    X, _, y = numbers()
    with pytest.raises(ValueError, match=r"NuSVR cannot be exported.*rounds its weights"):
        fastml.to_onnx(sklearn.svm.NuSVR().fit(X, y), X[:1])
