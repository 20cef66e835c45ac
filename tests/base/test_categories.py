"""Categories keep their value, and match by it, in whatever type they come."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastml._base.categories import MISSING, UNSEEN
from fastml._base.encoding import indices_of
from fastml._base.schema import conform, factorized, learn, widened

IDS = [2**62 + 1, 2**62 + 2, 2**62 + 3]
DAYS = pd.to_datetime(["1969-12-31", "2024-02-29", "2024-03-01"])


def codes(trained_on, given):
    _, schema = learn(trained_on, [0])
    return conform(given, schema, "")[:, 0]


def pandas_column(values, dtype=None):
    return pd.DataFrame({"key": pd.Series(values, dtype=dtype), "price": 0.5})


def polars_column(values, dtype=None):
    return pl.DataFrame({"key": pl.Series(values, dtype=dtype)}).with_columns(price=0.5)


ID_CONTAINERS = {
    **{
        dtype: lambda ids, dtype=dtype: pandas_column(ids, dtype)
        for dtype in ("int64", "uint64", "Int64", "int64[pyarrow]", "category", "object")
    },
    "polars": polars_column,
    "arrow": lambda ids: pa.table({"key": ids, "price": [0.5] * len(ids)}),
    "list": lambda ids: [[key, 0.5] for key in ids],
    "array": lambda ids: np.column_stack([ids, [1] * len(ids)]),
    "masked": lambda ids: np.ma.masked_equal(np.column_stack([ids, range(len(ids))]), 0),
}


@pytest.mark.parametrize("container", ID_CONTAINERS)
def test_64_bit_ids_stay_distinct(container):
    training = ID_CONTAINERS[container](IDS)
    assert learn(training, [0])[1].categories == {0: IDS}
    for other in ID_CONTAINERS.values():
        assert_array_equal(codes(training, other([IDS[2], 2**62, IDS[0]])), [2, UNSEEN, 0])


@pytest.mark.parametrize("frame", [lambda ids: pandas_column(ids, "Int64"), polars_column])
def test_ids_beside_a_missing_value(frame):
    assert_array_equal(codes(frame(IDS), frame([IDS[1], None])), [1, MISSING])
    assert factorized(frame([*IDS, None]))["key"][0] == IDS


@pytest.mark.parametrize(("ids", "dtype"), [(IDS, "float64"), ([2**24, 2**24 + 1], "float32")])
def test_floats_too_coarse_for_the_ids_are_refused(ids, dtype):
    with pytest.raises(ValueError, match=f"column 'key' .* {dtype}"):
        codes(pandas_column(ids), pandas_column(ids, dtype))


def test_rounded_ids_match_where_only_one_can_be_meant():
    exact, rounded = (pandas_column([2**60 + 1, 2**61 + 1], dtype) for dtype in (int, float))
    assert_array_equal(codes(exact, rounded), [0, 1])
    assert_array_equal(codes(rounded, exact), [0, 1])


DOSES = [0.1, 1 / 3, 2.0]
DOSE_CONTAINERS = [
    *(pandas_column(DOSES, d) for d in ("float64", "float32", "Float32", "float32[pyarrow]")),
    pandas_column(DOSES, "float32").astype({"key": "category"}),
    pandas_column(DOSES, "float32").to_numpy(),
    polars_column(DOSES, pl.Float32),
    pandas_column(list(map(Decimal, map(str, DOSES)))),
]


@pytest.mark.parametrize("training", DOSE_CONTAINERS)
def test_fractions_match_in_any_precision(training):
    for given in DOSE_CONTAINERS:
        assert_array_equal(codes(training, given), [0, 1, 2])
        assert widened(given, learn(training, [0])[1], "")[1].n_categories == {0: 3}


def test_close_numbers_are_not_merged():
    close = pandas_column([0.1, 0.1 + 1e-12, 20240102.0])
    assert_array_equal(codes(close, close), [0, 1, 2])
    assert_array_equal(codes(close, pandas_column([0.1 + 2e-12, 20240103.0])), [UNSEEN] * 2)
    with pytest.raises(ValueError, match=r"column 'key' .* float32"):
        codes(close, close.astype("float32"))


def as_objects(times):
    return np.array([[time, 0.5] for time in times], object)


def time_containers(times, kind):
    return [
        *(pandas_column(times.as_unit(unit)) for unit in ("s", "ns")),
        pandas_column(times, "category"),
        polars_column(times.as_unit("ns").to_numpy()),
        *(as_objects(times.to_numpy().astype(f"{kind}8[{unit}]")) for unit in ("D", "ns")),
    ]


@pytest.mark.parametrize(
    "containers",
    [
        [*time_containers(DAYS, "M"), pandas_column(DAYS.date), polars_column(list(DAYS.date))],
        time_containers(DAYS - DAYS[1], "m"),
        [pandas_column(DAYS.tz_localize("UTC").tz_convert(z)) for z in ("UTC", "Asia/Tokyo")],
        [
            make(np.array([1, 2, 3], "M8[ns]"))
            for make in (pandas_column, polars_column, as_objects)
        ],
    ],
    ids=["dates", "durations", "time zones", "nanoseconds"],
)
def test_times_match_in_any_type_and_unit(containers):
    for training in containers:
        for given in containers:
            assert_array_equal(codes(training, given), [0, 1, 2])


@pytest.mark.parametrize(
    ("training", "given"),
    [
        (DAYS, DAYS.astype(str)),
        (DAYS, DAYS.asi8),
        (DAYS, DAYS.tz_localize("UTC")),
        (DAYS, DAYS.to_period("D")),
        ([1, 2], ["1", "2"]),
        (["1", "b"], [1, "b"]),
        (["a"], [b"a"]),
    ],
)
def test_values_of_another_kind_are_refused(training, given):
    with pytest.raises(ValueError, match="column 'key' holds"):
        codes(pandas_column(training), pandas_column(given))


@pytest.mark.parametrize(
    "empty",
    [
        *(pandas_column([None] * 2, dtype) for dtype in ("string", "str", "object", "category")),
        *(polars_column([None] * 2, dtype) for dtype in (pl.String, pl.Null)),
        np.array([[None, 0.5]] * 2),
    ],
)
def test_an_empty_text_column_stays_text(empty):
    _, schema = learn(empty, categorical=True)
    assert_array_equal(conform(pandas_column(["a", None]), schema, "")[:, 0], [UNSEEN, MISSING])
    assert widened(pandas_column(["a", None]), schema, "")[1].categories == {0: ["a"]}
    with pytest.raises(ValueError, match="numeric dtype"):
        widened(pandas_column([0.5, 1.5]), schema, "")


def test_an_array_of_nanoseconds_holds_dates():
    times = DAYS.as_unit("ns").to_numpy()[:, None]
    assert_array_equal(codes(times, times.astype("M8[D]")[::-1]), [2, 1, 0])


def test_labels_match_in_any_unit():
    classes = DAYS.as_unit("ns").to_numpy()
    assert indices_of([datetime.date(2024, 3, 1), DAYS[0], 7], classes).tolist() == [2, 0, -1]
    assert indices_of(classes.astype("M8[D]"), classes).tolist() == [0, 1, 2]


def test_text_that_differs_only_after_a_nul_stays_distinct():
    keys = pandas_column(["a\0b", "a\0c", None, "a"], object)
    assert_array_equal(codes(keys, keys), [1, 2, MISSING, 0])
