"""Labels, categories and parameters of every kind stay what they were.

`golden/values-<format>.fastml` holds `_holder()` as that format had it. Never write one again.
"""

import datetime
import decimal
import enum
import functools
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from sklearn import metrics
from sklearn.utils import Bunch

import fastml
from fastml._saving.values import KINDS, kind_of
from tests.saving.models import GOLDEN

PARIS = zoneinfo.ZoneInfo("Europe/Paris")
TWICE = datetime.datetime(2021, 10, 31, 2, 30, fold=1, tzinfo=PARIS)  # the clocks went back
CATEGORIES = [
    [True, False],
    [2**70, -1],
    [0.1, -np.inf],
    ["", "\0\udc80é"],
    [b"\xff", b""],
    [(1, "a"), (2, "b")],
    [decimal.Decimal("1.10"), decimal.Decimal(2)],
    [uuid.UUID(int=1), uuid.UUID(int=2)],
    [datetime.date(1, 1, 1), datetime.date(2020, 2, 29)],
    [datetime.time(1, 2, 3, 4), datetime.time(0)],
    [TWICE, TWICE.replace(day=1, fold=0)],
    [datetime.timedelta(-1, 2, 3), datetime.timedelta(0)],
    [pd.Timestamp("2020-01-01 00:00:00.000000001", tz=PARIS), pd.Timestamp(TWICE)],
    [pd.Timedelta(1, "ns"), pd.Timedelta(1, "D")],
    [pd.Period("2020-01", "M"), pd.Period("2020-02", "M")],
    [pd.Interval(pd.Timestamp(2020, 1, n), pd.Timestamp(2020, 1, n + 1), "left") for n in (1, 2)],
]
OTHERS = [
    *({1}, frozenset("a"), {(1, 2): None}, Bunch(a=1), range(1, 9, 2), np.float32(0.1)),
    np.array([["a", None]], object),
    np.ma.array([1, 2], mask=[0, 1]),
    sparse.csr_array(np.eye(2)),
    np.random.RandomState(5),
    pd.Series([0.7, 0.3], ["b", "a"]),
    pd.DataFrame([[0, 1], [2, 0]], ["b", "a"], [5, 4]),
]
VALUES = [value for pair in CATEGORIES for value in pair] + OTHERS
N_IN_FORMAT_1 = len(VALUES)
VALUES += [
    np.array([["", "é\0"]], np.dtypes.StringDType()),
    *(slice("a", None), pd.NA, pd.NaT, np.dtype("M8[s]"), np.number, object, np.bool, bool),
    *(np.log1p, special.logit, np.median, metrics.f1_score, fastml.metrics.f1_score),
    functools.partial(np.clip, 1, a_max=2),
    metrics.make_scorer(metrics.log_loss, greater_is_better=False, normalize=False),
    stats.uniform(1, scale=2),
    {"ü": np.int64(1), "": np.int64(0)},
]


def _holder():
    return fastml.model_selection.GridSearchCV(None, VALUES)


def described(value):
    if isinstance(value, np.random.RandomState):
        return value.get_state()[1].tolist()
    if hasattr(value, "rvs"):
        return value.rvs(random_state=0)
    return type(value), repr(value.toarray() if sparse.issparse(value) else value)


def test_every_kind_keeps_its_type_and_value(tmp_path):
    assert {kind_of(value) for value in VALUES} - {None} == set(KINDS)
    fastml.save(_holder(), tmp_path / "model")
    counts = {
        tmp_path / "model": len(VALUES),
        GOLDEN / "values-2.fastml": len(VALUES),
        GOLDEN / "values-1.fastml": N_IN_FORMAT_1,
    }
    for file, count in counts.items():
        found = fastml.load(file).param_grid
        assert list(map(described, found)) == list(map(described, VALUES[:count]))


@pytest.mark.parametrize("pair", CATEGORIES, ids=lambda pair: type(pair[0]).__name__)
def test_categories_are_still_recognised(pair, tmp_path):
    frame = pd.DataFrame({np.str_("ü $"): pd.Series(pair * 2, dtype=object)})
    model = fastml.tree.DecisionTreeClassifier(categorical_features="all")
    fastml.save(model.fit(frame, [True, False] * 2), tmp_path / "model")
    loaded = fastml.load(tmp_path / "model")
    assert repr(loaded._schema) == repr(model._schema)
    assert repr(loaded.predict(frame)) == repr(np.array([True, False] * 2))


@pytest.mark.parametrize(
    "value",
    [
        pd.offsets.Day(),
        enum.IntEnum("Level", "LOW").LOW,
        np.random.RandomState(np.random.PCG64(0)),
        np.zeros(2, complex),
        np.dtype([("a", int)]),
        np.load,
        dict,
        functools.partial(print),
        stats.rv_histogram(([1], [0, 1]))(),
    ],
)
def test_other_values_are_refused_by_place(value, tmp_path):
    with pytest.raises(TypeError, match=r"model\.param_grid\['a'\]\[0\] is .*cannot be saved"):
        fastml.save(fastml.model_selection.GridSearchCV(None, {"a": [value]}), tmp_path / "model")
    assert not list(tmp_path.iterdir())
