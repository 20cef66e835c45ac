"""The one-hot and the ordinal encoder, against scikit-learn's and where those go wrong."""

import pickle
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import preprocessing as theirs

import fastml
from fastml.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder, _encoder
from fastml_kernels.runtime import threads

IDS = [2**62, 2**62 + 1, 2**62 + 2]
LENIENT = {"handle_unknown": "use_encoded_value", "unknown_value": -1}
SETTINGS = [
    ("OneHotEncoder", {"handle_unknown": "ignore", "dtype": np.float32}),
    ("OneHotEncoder", {"handle_unknown": "ignore", "min_frequency": 0.1, "sparse_output": False}),
    ("OneHotEncoder", {"handle_unknown": "warn", "drop": "if_binary", "max_categories": 4}),
    ("OneHotEncoder", {"handle_unknown": "infrequent_if_exist", "max_categories": 3}),
    ("OneHotEncoder", {"handle_unknown": "ignore", "drop": ["b", "no", 0, 0.5, "b"]}),
    ("OrdinalEncoder", LENIENT),
    ("OrdinalEncoder", {**LENIENT, "encoded_missing_value": -2, "max_categories": 3, "dtype": int}),
]


def frame(n_rows, seed=0, words="abcdef"):
    """Return skewed columns of text, objects, numbers and a category, some with missing values."""
    random = np.random.default_rng(seed)

    def drawn(values):
        return [values[k % len(values)] for k in random.geometric(0.35, n_rows) - 1]

    return pd.DataFrame(
        {
            "text": pd.Series(drawn([words[1], np.nan, *words])),
            "flag": pd.Series(drawn(["no", "yes"]), dtype=object),
            "count": drawn(range(len(words))),
            "size": drawn([0.5, np.nan, -1.5, 2.0]),
            "kind": pd.Categorical(drawn(["b", None, "a"]), ["unused", "b", "a"]),
        }
    )


def encoded(model, X):
    """Return the dense output, and the messages of its warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        rows = model.transform(X)
    return rows.toarray() if sparse.issparse(rows) else rows, [str(w.message) for w in caught]


def assert_same_encoder(found, expected, X):
    assert repr(found.categories_) == repr(expected.categories_)
    assert found.get_feature_names_out().tolist() == expected.get_feature_names_out().tolist()
    (rows, messages), (expected_rows, expected_messages) = encoded(found, X), encoded(expected, X)
    assert_array_equal(rows, expected_rows, strict=True)
    assert messages == expected_messages


@pytest.mark.parametrize("n_rows", [80, 700])
@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_scikit_learns_results(name, settings, n_rows):
    X, new = frame(n_rows), frame(n_rows, 1, "bdzaxyef")
    ours, peer = (getattr(home, name)(**settings) for home in (fastml.preprocessing, theirs))
    found, expected = ours.fit_transform(X), peer.fit_transform(X)
    assert type(found) is type(expected)
    assert_array_equal(*(r.toarray() if sparse.issparse(r) else r for r in (found, expected)))
    copies = pickle.loads(pickle.dumps(ours)), fastml.to_sklearn(ours), fastml.from_sklearn(peer)
    for model in (ours, *copies):
        assert_same_encoder(model, peer, new)
    for row in range(5):
        assert_array_equal(encoded(ours, new[row : row + 1])[0], encoded(peer, new)[0][[row]])


@pytest.mark.parametrize("n_rows", [30, 700])
@pytest.mark.parametrize("kind", [OneHotEncoder, OrdinalEncoder])
def test_round_trip(kind, n_rows):
    X = frame(n_rows)
    model = kind()
    assert repr(model.inverse_transform(model.fit_transform(X)).tolist()) == repr(
        X.to_numpy(object).tolist()
    )


def test_inverse_of_infrequent_categories_beside_missing_values():
    X = np.array([["a"]] * 3 + [["b"], ["c"], [np.nan]], object)
    model = OrdinalEncoder(min_frequency=2).fit(X)
    decoded = model.inverse_transform([[0], [1], [np.nan]])
    assert repr(decoded.ravel().tolist()) == "['a', 'infrequent_sklearn', nan]"


def test_inverse_of_a_dropped_category_after_an_infrequent_one():
    X = [["a"], ["b"], ["b"], ["c"], ["c"]]
    model = OneHotEncoder(drop="first", min_frequency=2, handle_unknown="ignore").fit(X)
    assert model.inverse_transform(model.transform([["b"]])).tolist() == [["b"]]


@pytest.mark.parametrize("code", [-1, 2, np.nan])
def test_a_code_of_no_category_is_refused(code):
    with pytest.raises(ValueError, match="row 1, which is no code of column 0"):
        OrdinalEncoder().fit([["a"], ["b"]]).inverse_transform([[0], [code]])


def test_a_dtype_too_narrow_for_the_codes_is_refused():
    assert OrdinalEncoder(dtype=np.int8).fit_transform(np.arange(128)[:, None]).max() == 127
    with pytest.raises(ValueError, match="cannot hold the 129 codes of column 0"):
        OrdinalEncoder(dtype=np.int8).fit(np.arange(129)[:, None])


@pytest.mark.parametrize("repeats", [1, 200])
@pytest.mark.parametrize(
    "container",
    [lambda columns: pd.DataFrame({k: pd.array(v) for k, v in columns.items()}), pl.DataFrame],
    ids=["pandas", "polars"],
)
def test_ids_stay_exact(container, repeats):
    X = container(
        {"id": [*IDS, None] * repeats, "other": [*IDS, 7] * repeats, "x": [0.5] * 4 * repeats}
    )
    model = OrdinalEncoder().fit(X)
    assert_array_equal(model.transform(X)[:4], [[0, 1, 0], [1, 2, 0], [2, 3, 0], [np.nan, 0, 0]])
    assert model.transform(X[1:2]).tolist() == [[1, 2, 0]]
    assert model.inverse_transform([[1, 2, 0]]).tolist() == [[IDS[1], IDS[1], 0.5]]


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame])
def test_a_served_none_is_a_missing_number(container):
    model = OneHotEncoder(sparse_output=False).fit(container({"size": [1.5, None]}))
    assert model.transform(container({"size": [None]})).tolist() == [[0, 1]]


def test_pandas_na_is_nan():
    X = pd.DataFrame({"a": pd.array(["x", None], "string"), "b": [None, pd.NA]})
    assert_array_equal(OrdinalEncoder().fit_transform(X), [[0, 0], [np.nan, np.nan]])
    model = OneHotEncoder().fit(X)
    assert model.get_feature_names_out().tolist() == ["a_x", "a_nan", "b_None", "b_nan"]


@pytest.mark.parametrize("repeats", [1, 200])
def test_dates_match_in_any_unit(repeats):
    days = np.array([["2024-03-01"], ["NaT"], ["1969-12-31"]] * repeats, "M8[D]")
    model = OrdinalEncoder().fit(days.astype("M8[ns]"))
    for X in (days, days.astype("M8[ns]")):
        assert_array_equal(model.transform(X)[:3, 0], [1, np.nan, 0])


def test_given_categories_are_not_cut_to_the_columns_type():
    model = OrdinalEncoder(categories=[[1, 1.5, 2]]).fit([[1], [2]])
    assert model.transform([[1.5], [2]]).tolist() == [[1], [2]]
    empty = np.full((2, 1), np.nan)
    assert OrdinalEncoder(categories=[["a", np.nan]]).fit(empty).transform([["a"]]) == 0


def test_errors_name_the_column():
    model = OneHotEncoder().fit(pd.DataFrame({"shop": ["a", "b"]}))
    with pytest.raises(ValueError, match=r"\['c'\] in column 0 during transform.* 'shop'"):
        model.transform(pd.DataFrame({"shop": ["c", "a", "c"]}))
    for cells in (["a", 1], [["a"], ["b"]]):
        with pytest.raises(TypeError, match=r"column 'shop' .* uniformly strings or numbers"):
            model.fit(pd.DataFrame({"shop": cells}))


def test_a_category_that_no_row_has_is_not_unknown():
    X = pd.DataFrame({"kind": pd.Categorical(["a", "b", "a"], ["a", "b", "c"])})
    assert OrdinalEncoder().fit(X).transform(X).tolist() == [[0], [1], [0]]


def test_changes_after_the_fit_take_effect():
    model = OrdinalEncoder().fit([["a"], ["b"]])
    model.categories_[0] = np.append(model.categories_[0], "c")
    assert model.set_params(**LENIENT).transform([["c"], ["d"]]).tolist() == [[2], [-1]]


def test_a_subclass_gets_the_users_rows():
    class Lowering(OrdinalEncoder):
        def fit(self, X, y=None):
            return super().fit(X.map(str.lower))

        def transform(self, X):
            return super().transform(X.map(str.lower))

    assert Lowering().fit_transform(pd.DataFrame(["A", "a", "b"])).tolist() == [[0], [0], [1]]


def test_threads(monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1000)
    X = frame(700)
    assert_same_encoder(OneHotEncoder(n_jobs=3).fit(X), OneHotEncoder(n_jobs=1).fit(X), X)


def test_a_memory_map_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(_encoder, "MAPPED_PART_CELLS", 100)
    np.save(tmp_path / "X.npy", X := frame(700)[["count", "size"]].to_numpy())
    found, expected = (
        OneHotEncoder(min_frequency=60).fit(rows) for rows in (np.load(tmp_path / "X.npy", "r"), X)
    )
    assert_same_encoder(found, expected, X)


@pytest.mark.parametrize("sparse_output", [False, True])
def test_dask(sparse_output):
    X = frame(90).drop(columns="kind")
    settings = {"min_frequency": 9, "handle_unknown": "warn", "sparse_output": sparse_output}
    model, expected = OneHotEncoder(**settings), OneHotEncoder(**settings).fit(X)
    with dask.config.set(scheduler="sync"):
        rows = model.fit_transform(dd.from_pandas(X, 4)).compute()
    assert sparse.issparse(rows) == sparse_output
    assert_array_equal(rows.toarray() if sparse_output else rows, encoded(expected, X)[0])
    assert_same_encoder(model, expected, X)


@pytest.mark.parametrize(("fitted", "served"), [(np.nan, None), (None, np.nan), (None, pd.NA)])
@pytest.mark.parametrize("kind", [OneHotEncoder, OrdinalEncoder, TargetEncoder])
def test_a_missing_value_written_another_way_is_not_unseen(kind, fitted, served):
    X = np.array([["a"], [fitted]] * 5, object)
    model = kind().fit(X, [0.5, 2.5] * 5)
    found, expected = model.transform(np.array([["a"], [served]], object)), model.transform(X[:2])
    if kind is OneHotEncoder:
        found, expected = found.toarray(), expected.toarray()
    np.testing.assert_array_equal(found, expected)
