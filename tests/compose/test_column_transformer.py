"""`ColumnTransformer` with our transformers gives what scikit-learn's gives with its own."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import sklearn.compose
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import RobustScaler

import fastml
from fastml._base import assembly
from fastml.compose import ColumnTransformer, make_column_transformer
from fastml.impute import SimpleImputer
from fastml.inspection import shap_values
from fastml.linear_model import Ridge
from fastml.preprocessing import (
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)

NUMBERS, TEXT = ["age", "rooms"], ["town", "job"]


def table(n_rows=70, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "town": random.choice([f"town {i}" for i in range(12 + seed)], n_rows),
            "age": random.normal(40, 9, n_rows),
            "job": random.choice(["cook", "pilot", "nurse"], n_rows),
            "rooms": random.integers(0, 4, n_rows),
            "floor": random.integers(0, 3, n_rows),
        },
        index=np.arange(n_rows)[::-1],
    )
    frame.iloc[::6, 0] = frame.iloc[::8, 1] = np.nan
    return frame


def usual(sparse_output=True, **settings):
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=sparse_output)
    text = make_pipeline(SimpleImputer(strategy="most_frequent"), encoder)
    return ColumnTransformer([("num", numbers, NUMBERS), ("cat", text, TEXT)], **settings)


def assert_same_output(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, atol=1e-13, rtol=0)
    elif isinstance(expected, pl.DataFrame):
        assert found.schema == expected.schema
        assert_allclose(found.to_numpy(), expected.to_numpy(), atol=1e-13)
    elif sparse.issparse(expected):
        found.check_format(full_check=True)
        assert found.nnz == expected.nnz
        assert_same_output(found.toarray(), expected.toarray())
    elif expected.dtype == object:
        assert_same_output(*(pd.DataFrame(own).infer_objects() for own in (found, expected)))
    else:
        assert_allclose(found, expected, atol=1e-13, strict=True)


def assert_as_in_scikit_learn(model, X, new):
    ours, theirs = clone(model), fastml.to_sklearn(model)
    assert type(theirs) is sklearn.compose.ColumnTransformer
    assert_same_output(ours.fit_transform(X), theirs.fit_transform(X))
    assert ours.output_indices_ == theirs.output_indices_
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    for rows in (new, new[:1], new[1:2], new[:5]):
        assert_same_output(ours.transform(rows), theirs.transform(rows))
    for converted in (fastml.to_sklearn(ours), fastml.from_sklearn(theirs)):
        assert_same_output(converted.transform(new), theirs.transform(new))


CONTAINERS = {
    "str": lambda X: X,
    "object": lambda X: X.astype(object),
    "category": lambda X: X.astype(dict.fromkeys(TEXT, "category")),
    "nullable": lambda X: X.astype({"age": "Float64", "rooms": "Int64"}),
    "polars": pl.from_pandas,
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("threshold", [0, 0.9])
def test_the_usual_pipeline(container, threshold, monkeypatch):
    monkeypatch.setattr(assembly, "BLOCK_VALUES", 1)
    monkeypatch.setattr(assembly, "MIN_BLOCK_ROWS", 32)
    X, new = container(table()), container(table(seed=3))
    model = usual(sparse_threshold=threshold)
    if isinstance(X, pl.DataFrame):  # scikit-learn leaves its nulls in text unfilled
        on_pandas = fastml.to_sklearn(model)
        assert_same_output(model.fit_transform(X), on_pandas.fit_transform(table()))
        assert_same_output(model.transform(new), on_pandas.transform(table(seed=3)))
        assert_same_output(model.transform(new[:1]), on_pandas.transform(table(seed=3)[:1]))
    else:
        assert_as_in_scikit_learn(model, X, new)


def test_the_usual_pipeline_calls_no_public_transform(monkeypatch):
    for kind in (SimpleImputer, StandardScaler, OneHotEncoder, Pipeline):
        monkeypatch.setattr(kind, "transform", None)
        monkeypatch.setattr(kind, "fit_transform", None)
    model = usual(sparse_threshold=0)
    assert_array_equal(model.fit_transform(table()), model.transform(table()))


IGNORING = OneHotEncoder(handle_unknown="ignore")
MIXTURES = {
    "passthrough": usual(remainder="passthrough"),
    "dense passthrough": usual(remainder="passthrough", sparse_threshold=0),
    "foreign remainder": usual(remainder=RobustScaler(), sparse_threshold=1),
    "weights": usual(transformer_weights={"cat": 2}),
    "shared columns": make_column_transformer(
        (MinMaxScaler(), NUMBERS), (IGNORING, ["rooms", "job"]), (StandardScaler(), [])
    ),
    "step after one-hot": make_column_transformer(
        (make_pipeline(IGNORING, StandardScaler(with_mean=False)), ["job"]),
        (make_pipeline(make_pipeline(OrdinalEncoder()), "passthrough", MinMaxScaler()), ["job"]),
    ),
    "text out": make_column_transformer(
        (SimpleImputer(strategy="constant"), ["town", "age"]), remainder="passthrough"
    ),
    "slice and mask": make_column_transformer(
        (MinMaxScaler(), slice("rooms", "floor")), (StandardScaler(), [False, True] + [False] * 3)
    ),
}


@pytest.mark.parametrize("model", MIXTURES.values(), ids=MIXTURES)
def test_mixtures_of_branches(model):
    assert_as_in_scikit_learn(model, table(), table(seed=3))


@pytest.mark.parametrize("dtype", [object, float])
def test_arrays(dtype):
    X = table().drop(columns=TEXT if dtype is float else []).to_numpy(dtype)
    model = make_column_transformer((StandardScaler(), [1]), (IGNORING, [2]), ("passthrough", [-1]))
    assert_as_in_scikit_learn(model, X, X[::-1])


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_frames_as_output(output):
    X, new = table(), table(seed=3)
    assert_as_in_scikit_learn(usual(False).set_output(transform=output), X, new)
    with sklearn.config_context(transform_output=output):
        assert_as_in_scikit_learn(usual(False, remainder="passthrough"), X, new)
        scaler = usual(False).fit(X)["num"][-1]
        assert scaler.feature_names_in_.tolist() == [*NUMBERS, "missingindicator_age"]
        with pytest.raises(ValueError, match="sparse"):
            usual().fit(X)


def test_columns_are_found_by_name():
    model, X = usual().fit(table()), table(seed=3)
    assert_same_output(model.transform(X[[*TEXT, *NUMBERS]].assign(other=0)), model.transform(X))
    with pytest.raises(ValueError, match=r"columns are missing: \{'age'\}"):
        model.transform(X.drop(columns="age"))
    with pytest.raises(ValueError, match="column 'age' holds text"):
        model.transform(X[:1].assign(age="old"))


def test_the_steps_are_fitted_as_by_themselves():
    X, given = table(), usual()
    model = clone(given).fit(X)
    assert not hasattr(model.transformers[0][1][0], "statistics_")
    expected = given.transformers[0][1].fit_transform(X[NUMBERS])
    assert_same_output(model["num"].transform(X[NUMBERS]), expected)
    model["num"][-1].scale_ = 2 * model["num"][-1].scale_
    assert_allclose(sparse.csr_array(model.transform(X)).toarray()[:, :3].std(axis=0), 0.5)


def test_a_target_encoder_is_cross_fitted():
    X, y = table(), np.arange(70.0) / 7
    encoder = TargetEncoder(cv=KFold(3))
    found = make_column_transformer((encoder, TEXT)).fit_transform(X, y)
    assert_array_equal(found, encoder.fit_transform(X[TEXT], y))


def test_a_subclass_keeps_its_own_transform():
    class Doubling(StandardScaler):
        def transform(self, X, copy=None):
            return 2 * super().transform(X)

    found = make_column_transformer((make_pipeline(Doubling()), ["rooms"])).fit_transform(table())
    assert found.std() == pytest.approx(2)


def test_weights_are_routed():
    X, weights = table(), np.arange(70.0)
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        model = make_column_transformer((scaler, ["rooms"]), (IGNORING, ["job"]))
        model.fit(X, sample_weight=weights)
    assert_allclose(model["standardscaler"].mean_, np.average(X["rooms"], weights=weights))


@pytest.mark.parametrize("threshold", [0, 1])
def test_dask_frames(threshold):
    X = table().reset_index(drop=True)
    parts = dd.from_pandas(X, 3)
    expected = usual(sparse_threshold=0).fit_transform(X)
    found = usual(sparse_threshold=threshold).fit(parts).transform(parts).compute(scheduler="sync")
    assert_array_equal(found.toarray() if threshold else found, expected)


def test_shap_values_through_our_transformers():
    X = table()[NUMBERS]
    model = make_pipeline(SimpleImputer(), StandardScaler(), Ridge()).fit(X, np.arange(70))
    found = shap_values(model, X, background=X)
    assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict(X))
