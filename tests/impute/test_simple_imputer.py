"""`SimpleImputer`, against scikit-learn's and NumPy."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.impute
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastml
from fastml.impute import SimpleImputer
from fastml_kernels.preprocessing import imputation

STRATEGIES = ["mean", "median", "most_frequent", "constant", np.max]
ignoring_empty = pytest.mark.filterwarnings("ignore:Skipping features")


def numbers(random, marker=np.nan):
    """Return columns that are mostly zero, half zero, without zeros, complete and empty."""
    X = random.integers(-3, 4, (41, 5)) * (random.random((41, 5)) < [0.2, 0.6, 1, 1, 1]) * 1.0
    X[:, 2] += 10
    X[random.random(X.shape) < [0.2, 0.2, 0.2, 0, 2]] = marker
    return X


def words(random, n_rows=80):
    frame = pd.DataFrame({"town": random.choice(["Oslo", "Lima", "Pune"], n_rows), "size": 1.5})
    frame.loc[::7, "town"] = frame.loc[::9, "size"] = np.nan
    return frame.assign(rooms=random.integers(1, 4, n_rows))


@ignoring_empty
@pytest.mark.parametrize("strategy", STRATEGIES[:4])
@pytest.mark.parametrize("marker", [np.nan, -99])
@pytest.mark.parametrize("keeps", [False, True])
def test_numbers_as_in_scikit_learn(strategy, marker, keeps, random):
    X, new = numbers(random, marker), numbers(random, marker)
    settings = {"strategy": strategy, "missing_values": marker, "keep_empty_features": keeps}
    ours = SimpleImputer(add_indicator=True, **settings).fit(X)
    theirs = sklearn.impute.SimpleImputer(add_indicator=True, **settings).fit(X)
    assert ours.statistics_.dtype == theirs.statistics_.dtype
    assert_array_equal(ours.indicator_.features_, theirs.indicator_.features_)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    for model in (ours, fastml.to_sklearn(ours), fastml.from_sklearn(theirs)):
        assert_allclose(model.transform(new), theirs.transform(new), 1e-14)
    assert_array_equal(ours.inverse_transform(ours.transform(new)), new)


@ignoring_empty
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, da.from_array])
def test_sparse_and_distributed_rows(strategy, container, random, monkeypatch):
    monkeypatch.setattr(imputation, "CACHED_VALUES", 100)  # several groups of columns, and blocks
    monkeypatch.setattr(imputation, "MAX_BLOCK_VALUES", 100)
    X = numbers(random)[:, :4] if callable(strategy) else numbers(random)
    model = SimpleImputer(strategy=strategy, add_indicator=True)
    expected = model.fit_transform(X)
    if container is da.from_array:
        found = model.fit_transform(da.from_array(X, 15)).compute(scheduler="sync")
    else:
        found = model.fit_transform(given := container(X)).toarray()
        assert_array_equal(given.toarray(), X)
    assert_allclose(found, expected, 1e-14)


@pytest.mark.parametrize("strategy", ["most_frequent", "constant"])
@pytest.mark.parametrize("dtype", ["str", object, "category"])
@pytest.mark.parametrize("n_rows", [1, 9, 80])
def test_text_as_in_scikit_learn(strategy, dtype, n_rows, random):
    X = words(random).astype({"town": dtype})
    ours = SimpleImputer(strategy=strategy, add_indicator=True).fit(X)
    theirs = sklearn.impute.SimpleImputer(strategy=strategy, add_indicator=True).fit(X)
    assert ours.statistics_.tolist() == theirs.statistics_.tolist()
    for model in (ours, fastml.to_sklearn(ours), fastml.from_sklearn(theirs)):
        assert model.transform(X[:n_rows]).tolist() == theirs.transform(X[:n_rows]).tolist()


def test_text_in_partitions(random):
    X = words(random)
    model = SimpleImputer(strategy="most_frequent")
    expected = model.fit(X).statistics_.tolist()
    assert model.fit(dd.from_pandas(X, 3)).statistics_.tolist() == expected


@pytest.mark.parametrize("marker", [np.nan, pd.NA])
def test_a_missing_marker_matches_every_missing_value(marker):
    X = np.array([["a"], [None], [np.nan], [pd.NA]], object)
    model = SimpleImputer(missing_values=marker, strategy="constant", fill_value="-")
    assert model.fit_transform(X).ravel().tolist() == ["a", "-", "-", "-"]


def test_none_in_a_served_row_of_numbers():
    model = SimpleImputer(strategy="most_frequent").fit(pd.DataFrame({"rooms": [3, 3, 5]}))
    assert model.transform(pd.DataFrame({"rooms": [None]})).tolist() == [[3]]


@pytest.mark.parametrize("dtype", [float, object])
def test_measurements_beside_text(dtype, random):
    X = words(random).assign(size=np.append(random.random(77), [0.5, np.nan, 0.5]).astype(dtype))
    assert SimpleImputer(strategy="most_frequent").fit_transform(X)[-3:, 1].tolist() == [0.5] * 3


@pytest.mark.parametrize("marker", [np.nan, np.float32("nan")])
def test_none_is_filled_after_conversion_as_it_was_before_or_is_refused(marker):
    X = np.array([["a"], [None], [np.nan]], object)
    settings = {"strategy": "constant", "fill_value": "-"}
    theirs = sklearn.impute.SimpleImputer(missing_values=marker, **settings).fit(X)
    for rows in (X, pd.DataFrame(X, dtype=object)):
        assert fastml.from_sklearn(theirs).transform(rows).ravel().tolist() == ["a", None, "-"]
    with pytest.raises(ValueError, match=r"had None.* missing_values=pd.NA"):
        fastml.to_sklearn(SimpleImputer(missing_values=marker, **settings).fit(X))
    advised = fastml.to_sklearn(SimpleImputer(missing_values=pd.NA, **settings).fit(X))
    assert advised.transform(X).ravel().tolist() == ["a", "-", "-"]


@pytest.mark.parametrize("marker", [np.nan, None])
def test_polars_nulls(marker):
    X = pl.DataFrame({"town": ["b", None, "a", "b"] * 10})
    model = SimpleImputer(missing_values=marker, strategy="most_frequent")
    assert model.fit_transform(X)[:2, 0].tolist() == ["b", "b"]


def test_nan_beside_another_marker_is_refused():
    X = pd.DataFrame({"town": ["a", "?", None]})
    with pytest.raises(ValueError, match="NaN, first in column 'town', row 2"):
        SimpleImputer(missing_values="?", strategy="most_frequent").fit(X)
    with pytest.raises(ValueError, match="NaN, first in column 0, row 1"):
        SimpleImputer(missing_values=-1).fit([[1], [np.nan]])


def test_ids_stay_exact():
    X = np.array([[2**62 + 1], [2**62 + 1], [2**62], [-1]])
    found = SimpleImputer(missing_values=-1, strategy="most_frequent").fit_transform(X)
    assert found.ravel().tolist() == [2**62 + 1, 2**62 + 1, 2**62, 2**62 + 1]


def test_a_fraction_is_not_cut_to_fit_integers():
    model = SimpleImputer(missing_values=-1, strategy="most_frequent").fit([[2.5]])
    assert model.transform([[-1], [4]]).ravel().tolist() == [2.5, 4]


@pytest.mark.parametrize("dtype", ["Int64", "boolean"])
def test_a_nullable_column_with_and_without_a_null(dtype):
    X = pd.DataFrame({"flag": pd.array([1, None, 1], dtype)})
    model = SimpleImputer(strategy="constant").fit(X)
    assert [model.transform(X[i : i + 1]).item() for i in range(3)] == [1, 0, 1]


def test_float32_far_from_zero():
    X = np.full((4000, 2), 2**24 - 2, np.float32)
    X[::2] += 1
    for strategy in ("mean", "median"):
        assert SimpleImputer(strategy=strategy).fit(X).statistics_.tolist() == [2**24 - 1.5] * 2


def test_an_empty_column_is_named():
    X = pd.DataFrame({"age": [1.0, np.nan], "notes": np.nan})
    with pytest.warns(UserWarning, match=r"without any observed values: \['notes'\]"):
        assert SimpleImputer().fit_transform(X).tolist() == [[1], [1]]


def test_without_a_copy(random):
    X = numbers(random)[:, :4].copy()
    expected = SimpleImputer().fit_transform(X)
    assert np.isnan(X).any()
    assert SimpleImputer(copy=False).fit_transform(X) is X
    assert_array_equal(X, expected)


@pytest.mark.parametrize("missing", [np.nan, pd.NA])
def test_a_matrix_of_objects(missing):
    X = np.array([["a", 1], [missing, None], ["a", missing]], object)
    found = SimpleImputer(strategy="constant", fill_value="?").fit_transform(X)
    assert found.tolist() == [["a", 1], ["?", "?"], ["a", "?"]]
    assert X[1, 0] is missing
