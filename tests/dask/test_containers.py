"""Masked and nullable values, and scikit-learn's configuration, are as they are in memory."""

import datetime

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, get_config
from sklearn.base import clone

from fastml import cluster, decomposition, ensemble, linear_model, naive_bayes, tree
from fastml._dask._arrays import parts_of
from fastml._dask._rows import DaskRows
from fastml._dask._schedulers import active_scheduler

CODES = np.arange(60) % 2
FRAME = pd.DataFrame(
    np.random.default_rng(0).normal(size=(60, 2)) + CODES[:, None], None, ["a", "b"]
)
MODELS = [
    naive_bayes.GaussianNB(),
    ensemble.RandomForestClassifier(2, random_state=0),
    tree.DecisionTreeClassifier(random_state=0),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


@each_model
@pytest.mark.parametrize("dtype", ["Int64", "boolean", "string", "category", "int64[pyarrow]"])
def test_nullable_labels(model, dtype):
    y, X = pd.Series(CODES).astype(dtype), dd.from_pandas(FRAME, 3)
    weights = pd.Series(1 + CODES, dtype="Int64")
    expected = clone(model).fit(FRAME, y, weights)
    for given in (y, dd.from_pandas(y, 2)):
        found = clone(model).fit(X, given, dd.from_pandas(weights, 4))
        assert_array_equal(found.classes_, expected.classes_, strict=True)
        assert_allclose(found.predict_proba(FRAME), expected.predict_proba(FRAME))
    y = y.mask(y.index == 41)
    for given in (y, dd.from_pandas(y, 2)):
        with pytest.raises(ValueError, match=r"NaN|missing"):
            clone(model).fit(X, given)


@each_model
def test_masked_labels_and_weights(model):
    X, masked = da.from_array(FRAME.to_numpy(), 25), np.ma.array(CODES, mask=np.arange(60) == 41)
    for given in (masked, da.from_array(masked, 20, asarray=False)):
        with pytest.raises(ValueError, match="y has masked"):
            clone(model).fit(X, given)
        with pytest.raises(ValueError, match="sample_weight has masked"):
            clone(model).fit(X, CODES, given)
    clone(model).fit(X, da.ma.masked_array(da.from_array(CODES, 20)))


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "int64[pyarrow]", "category"])
def test_labels_that_are_large_ids_stay_distinct(dtype):
    y = pd.Series(2**60 + CODES).astype(dtype)
    for X, given in [(FRAME, y), (dd.from_pandas(FRAME, 3), dd.from_pandas(y, 3))]:
        assert naive_bayes.GaussianNB().fit(X, given).classes_.tolist() == [2**60, 2**60 + 1]
    model = tree.DecisionTreeClassifier().fit(FRAME, pd.DataFrame({"u": y, "v": y}))
    assert model.classes_[1].tolist() == [2**60, 2**60 + 1]


def test_dates_as_labels():
    days = pd.Series(pd.to_datetime(CODES, unit="D"))
    for y in (days, days.dt.date, days.dt.tz_localize("UTC"), days.astype("category")):
        model = naive_bayes.GaussianNB().fit(dd.from_pandas(FRAME, 3), y)
        assert len(model.classes_) == 2
        assert isinstance(model.classes_[0], datetime.date | np.datetime64)
        with pytest.raises(ValueError, match="missing labels, first in row 41"):
            model.fit(FRAME, y.mask(y.index == 41))


def test_large_ids_beside_floats_and_names_of_two_kinds():
    frame = pd.DataFrame({"id": 2**60 + CODES, 7: np.arange(60) // 2 / 9})
    lazy = dd.from_pandas(frame, 3)
    model = naive_bayes.MixedNB(categorical_features=["id"]).fit(lazy, CODES)
    assert model.score(lazy, CODES) == model.score(frame, CODES) == 1


def test_the_configuration_reaches_tasks(scheduler):
    with config_context(working_memory=7):
        X = parts_of({"X": da.ones((4, 1), chunks=2)}, active_scheduler())["X"]
        rows = DaskRows(X)
        assert rows.map(lambda _: get_config()["working_memory"]) == [7, 7]
    assert get_config()["working_memory"] != 7


@pytest.mark.parametrize("model", [decomposition.PCA(), cluster.KMeans(2, random_state=0)])
@pytest.mark.parametrize("is_frame", [False, True])
def test_pandas_output_is_lazy(model, is_frame):
    rows, touched = FRAME.set_axis(FRAME.index + 5) if is_frame else FRAME.to_numpy(), []

    def touch(chunk):
        touched.append(None)
        return chunk

    if is_frame:
        lazy = dd.from_pandas(rows, 3).map_partitions(touch, meta=rows[:0])
    else:
        lazy = da.from_array(rows, ((25, 0, 35), 2)).map_blocks(touch, meta=rows[:0])
    model = clone(model)
    with config_context(transform_output="pandas"):
        assert isinstance(model.fit_transform(lazy), dd.DataFrame)
        touched.clear()
        answers, expected = [model.transform(lazy)], model.transform(rows)
    answers.append(model.set_output(transform="pandas").transform(lazy))
    model.set_output(transform="default")
    assert not touched
    for answer in answers:
        pd.testing.assert_frame_equal(answer.compute(), expected)


def test_an_ignored_target_is_not_read():
    y = dd.from_pandas(FRAME.a, 3).map_partitions(lambda _: 1 / 0, meta=("a", float))
    decomposition.PCA().fit(dd.from_pandas(FRAME, 3), y).score(FRAME, y)
    with pytest.raises(ZeroDivisionError):
        linear_model.Ridge().fit(FRAME, y)


def test_seeding_from_a_sample_finds_a_tiny_distant_group(monkeypatch, random):
    monkeypatch.setattr("fastml_kernels.cluster.kmeans.sampling.SAMPLED_VALUES", 600)
    X = random.normal(size=(30_000, 2)) + [[0, 0], [20, 0]] * 15_000
    X[[7, 20_001, 29_000], 1] -= 1e4
    model = cluster.KMeans(3, random_state=0).fit(da.from_array(X, (10_000, 2)))
    assert sorted(np.bincount(model.labels_))[0] == 3
