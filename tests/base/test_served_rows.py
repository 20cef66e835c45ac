"""A frame of a few rows is read cell by cell, with the result of reading it by columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fastml._base.schema import conform, learn
from fastml._base.tables import FEW_ROWS

TRAINING = {"town": ["b", "a", "c"], "id": [2**60, 2**60 + 1, 5], "size": [1.5, 2.0, 3.0]}
SERVED = {"town": ["c", None, "new"], "id": [2**60 + 1, 7, 5], "size": [0.1, None, 3.0]}
FRAMES = {
    "pandas": pd.DataFrame,
    "categories": lambda data: pd.DataFrame(data).astype({"town": "category", "size": "float32"}),
    "nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "polars": pl.DataFrame,
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_few_rows_and_many_give_the_same_matrix(frame):
    schema = learn(frame(TRAINING), ["town", "id"])[1]
    few = conform(frame(SERVED), schema, "")
    many = conform(frame({name: cells * FEW_ROWS for name, cells in SERVED.items()}), schema, "")
    np.testing.assert_array_equal(few, many[:3], strict=True)
    np.testing.assert_array_equal(few[:, :2], [[2, 2], [np.nan, -1], [-1, 0]])
    for i in range(3):
        np.testing.assert_array_equal(conform(frame(SERVED)[i : i + 1], schema, ""), many[[i]])


def test_one_row_of_numbers_keeps_the_digits_of_an_id():
    frame = pd.DataFrame(TRAINING).drop(columns="town")
    schema = learn(frame, ["id"])[1]
    assert conform(frame[1:2], schema, "").tolist() == [[2, 2.0]]


@pytest.mark.parametrize(("column", "cell"), [("town", 3), ("size", "4"), ("size", 10**400)])
def test_a_cell_of_the_wrong_kind_is_refused_by_its_column(column, cell):
    schema = learn(pd.DataFrame(TRAINING), ["town"])[1]
    served = pd.DataFrame(TRAINING).assign(**{column: pd.Series([cell] * 3, dtype=object)})
    with pytest.raises((ValueError, TypeError), match=f"column '{column}'"):
        conform(served, schema, "")
