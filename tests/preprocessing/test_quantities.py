"""What the scalers and the imputer read as numbers: text, times and frames of sparse columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import fastml
from fastml.compose import make_column_transformer
from fastml.impute import SimpleImputer
from fastml.preprocessing import MinMaxScaler, StandardScaler

SECONDS = pd.DataFrame({"when": 1.7e9 + np.tile([0, 60, np.nan, 7, 3600], 8)})
DATES = SECONDS.apply(pd.to_datetime, unit="s").astype("M8[s]")
TABLES = {
    "dates": DATES,
    "array of dates": DATES.to_numpy(),
    "time zone": DATES["when"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").to_frame(),
    "durations": SECONDS.apply(pd.to_timedelta, unit="s").astype("m8[s]"),
    "text": SECONDS.astype("str"),
    "objects": SECONDS.astype("str").to_numpy(object),
    "polars text": pl.DataFrame({"when": SECONDS["when"].to_numpy()}).fill_nan(None).cast(str),
}
READERS = [StandardScaler(), MinMaxScaler(), SimpleImputer(strategy="median")]
each_reader = pytest.mark.parametrize(
    "model", READERS + [make_column_transformer((own, [0])) for own in READERS]
)


@each_reader
@pytest.mark.parametrize("name", TABLES)
def test_same_as_the_numbers(model, name):
    X, model, expected = TABLES[name], clone(model), clone(model).fit_transform(SECONDS)
    assert_array_equal(model.fit_transform(X), expected)
    assert_array_equal(model.transform(X[2:3]), expected[2:3])


@each_reader
def test_the_training_unit_is_kept(model, tmp_path):
    fastml.save(clone(model).fit(DATES), tmp_path / "model.fastml")
    model = fastml.load(tmp_path / "model.fastml")
    assert_allclose(model.transform(DATES.astype("M8[us]")), model.transform(SECONDS), atol=1e-9)
    with pytest.raises(ValueError, match="'when' is timedelta64"):
        model.transform(TABLES["durations"])


def test_further_rows_in_another_unit():
    scaler = StandardScaler().fit(DATES[:7]).partial_fit(DATES[7:].astype("M8[ns]"))
    assert_allclose(scaler.mean_, SECONDS.mean(), 1e-15)


@each_reader
def test_the_text_that_is_no_number_is_named(model):
    with pytest.raises(ValueError, match=r"column 'price' holds text, such as '\?'"):
        clone(model).fit(pd.DataFrame({"price": ["1.5", "?"]}))


@pytest.mark.parametrize("model", [StandardScaler(with_mean=False), SimpleImputer()])
def test_a_frame_of_sparse_columns(model):
    X = np.array([[0, 2], [np.nan, 0], [3, 4]])
    found = clone(model).fit_transform(pd.DataFrame(X).astype(pd.SparseDtype(float, 0)))
    assert sparse.issparse(found)
    assert_allclose(found.toarray(), clone(model).fit_transform(X))


@each_reader
def test_nullable_float32_gives_float64(model):
    assert clone(model).fit_transform(SECONDS.astype("Float32")).dtype == np.float64


def test_objects_in_several_blocks(random):
    X = random.normal(size=(3000, 3))
    objects = np.asfortranarray(X.astype(object))
    assert_array_equal(MinMaxScaler().fit_transform(objects), MinMaxScaler().fit_transform(X))
    objects[-1, 2] = "12"
    with pytest.raises(ValueError, match="column 2 holds text"):
        MinMaxScaler().fit(objects)
