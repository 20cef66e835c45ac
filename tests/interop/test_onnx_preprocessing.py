"""Our scalers, imputer and `ColumnTransformer` in onnxruntime."""

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline

from fastml.compose import make_column_transformer
from fastml.impute import SimpleImputer
from fastml.linear_model import LogisticRegression, Ridge
from fastml.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from tests.interop.onnx_graphs import assert_exports, each, mixed_frame, numbers


@each([StandardScaler(), MinMaxScaler((-1, 2), clip=True), SimpleImputer(add_indicator=True)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_same_bits_far_from_zero(model, dtype):
    X = (numbers()[0] + 1e5).astype(dtype)
    X[::7, 1] = np.nan
    assert_exports(model.fit(X[:50]), X, tolerance=0)


@each([StandardScaler(), MinMaxScaler()])
def test_a_scaled_target(model):
    X, _, y = numbers()
    assert_exports(TransformedTargetRegressor(Ridge(), transformer=model).fit(X, y), X)


def test_a_raw_frame():
    X, y, _ = mixed_frame()
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
            list(X.select_dtypes("number")),
        ),
        (
            make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()),
            ["home town", "size"],
        ),
    )
    assert_exports(make_pipeline(columns, LogisticRegression()).fit(X, y), X)
