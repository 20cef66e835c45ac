"""Categories and labels keep their value, in whatever type they come."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier

import fastml
from tests.estimators import answers, assert_same, for_each, sample

pytestmark = pytest.mark.sweep

takes_categories = for_each(lambda case: "categorical_features" in case.estimator.get_params())
classifiers = for_each(lambda case: is_classifier(case.estimator))
DAYS = np.array(["1969-12-31", "2024-02-29", "2024-03-01"], "M8[D]")
IDS = 2**62 + np.arange(3)


def table(case, keys):
    """Return rows whose first column holds one of three keys, which tells much about y."""
    X, y = sample(case)
    places = (np.arange(len(X)) + (np.arange(len(X)) % 10 == 0)) % 3
    return pd.DataFrame({"key": np.asarray(keys)[places], "size": X[:, 1], "mass": X[:, 2]}), y


@takes_categories
@pytest.mark.parametrize(
    ("in_training", "later"),
    [
        (IDS, IDS.astype(np.uint64)),
        ([1.0, 2.0, 3.0], np.int8([1, 2, 3])),
        ([0.1, 0.2, 0.3], np.float32([0.1, 0.2, 0.3])),
        (DAYS.astype("M8[ns]"), DAYS.astype(object)),
    ],
    ids=["64-bit ids", "integers", "float32", "dates"],
)
def test_categories_match_by_value(case, in_training, later):
    def fitted(keys):
        return case.new(categorical_features=["key"]).fit(*table(case, keys))

    expected = answers(fitted(list("abc")), table(case, list("abc"))[0])
    model = pickle.loads(pickle.dumps(fitted(in_training)))
    assert_same(answers(model, table(case, later)[0]), expected)


@takes_categories
@pytest.mark.parametrize("dtype", ["string", object])
def test_a_text_column_that_is_empty_in_training_stays_text(case, dtype):
    X, y = table(case, list("abc"))
    empty = X.assign(note=pd.Series([None] * len(X), dtype=dtype))
    model = case.new(categorical_features="from_dtype").fit(empty, y)
    assert_same(answers(model, X.assign(note="late")), answers(model, empty), 1e-12)


@for_each(lambda case: {"categorical_features", "warm_start"} <= case.estimator.get_params().keys())
def test_a_warm_start_learns_new_categories(case):
    shops = pd.DataFrame({"shop": list("bdac") * 60})
    y = np.array([0, 1, 1, 0] * 60)
    is_early = shops["shop"].isin(["b", "d"]).to_numpy()
    model = case.new(warm_start=True).fit(shops[is_early], y[is_early])
    size = "max_iter" if hasattr(model, "max_iter") else "n_estimators"
    model.set_params(**{size: 40}).fit(shops, y)
    np.testing.assert_allclose(model.predict(shops), y, atol=0.2)


@classifiers
@pytest.mark.parametrize(
    "labels",
    [
        DAYS,
        DAYS.astype("M8[ns]"),
        DAYS - DAYS[1],
        np.array(["", "a", "été"], np.dtypes.StringDType()),
        pd.array(IDS, "Int64"),
    ],
    ids=["days", "nanoseconds", "durations", "StringDType", "nullable ids"],
)
def test_labels_that_fit_are_stored(case, labels, tmp_path):
    X, y = sample(case)
    model, expected = case.new().fit(X, labels[y]), labels[case.new().fit(X, y).predict(X)]
    fastml.save(model, tmp_path / "model")
    for stored in (model, pickle.loads(pickle.dumps(model)), fastml.load(tmp_path / "model")):
        np.testing.assert_array_equal(stored.predict(X), np.asarray(expected), strict=True)
    assert model.score(X, labels[y]) == np.mean(expected == labels[y])
