"""Every container of text is read as the values that it holds."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastml._base import text
from fastml._base.categories import is_missing
from fastml._base.classes import encode_labels
from fastml._base.schema import learn
from fastml._base.text import read_text
from fastml_kernels.data import dictionary

WORDS = ["", "a", "a\0b", "a\0c", "été", "x" * 24, "x" * 25, "x" * 40 + "y", "x" * 40 + "z"]
WITH_MISSING = {
    "pandas Arrow": lambda items: pd.Series(items, dtype="string[pyarrow]"),
    "pandas Python": lambda items: pd.Series(items, dtype="string[python]"),
    "32-bit offsets": lambda items: pd.Series(items, dtype=pd.ArrowDtype(pa.string())),
    "sliced": lambda items: pd.Series(["b", None, "c", *items], dtype="string[pyarrow]")[3:],
    "chunked": lambda items: pd.concat(
        [pd.Series(part, dtype="string[pyarrow]") for part in (items[:7], [], items[7:])]
    ),
    "pandas objects": lambda items: pd.Series(items, dtype=object),
    "polars": pl.Series,
    "polars Categorical": lambda items: pl.Series(items, dtype=pl.Categorical),
    "polars Enum": lambda items: pl.Series(items, dtype=pl.Enum(["unused", *WORDS])),
    "shared objects": lambda items: np.array(items, object),
    "own objects": lambda items: np.array([s and s.encode().decode() for s in items], object),
}


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    for module in (text, dictionary):
        monkeypatch.setattr(module, "BLOCK_ROWS", 300)


def drawn(values, size):
    return [values[k] for k in np.random.default_rng(0).integers(len(values), size=size)]


def rows_of(coded):
    assert coded.codes.dtype == np.int32
    assert coded.codes.min() >= 0
    return [None if is_missing(item) else item for item in coded.values[coded.codes].tolist()]


@pytest.mark.parametrize("size", [60, 1001])
@pytest.mark.parametrize("container", WITH_MISSING)
def test_text_with_missing_values(container, size):
    items = [None, *drawn([*WORDS, None], size)]
    coded = read_text(WITH_MISSING[container](items))
    assert rows_of(coded) == items
    assert len(coded.values) == len(set(items))


@pytest.mark.parametrize("container", ["pandas Arrow", "polars"])
@pytest.mark.parametrize("item", [None, ""])
def test_a_column_without_a_byte(container, item):
    column = WITH_MISSING[container](["a"] + [item] * 700)[1:]
    assert rows_of(read_text(column)) == [item] * 700


@pytest.mark.parametrize("size", [60, 1001])
@pytest.mark.parametrize("dtype", ["U", "S", "T", ">i8", "f4", "M8[s]", "?"])
def test_vectors_keep_their_dtype(dtype, size):
    numbers = np.random.default_rng(0).integers(700, size=(size, 2))
    vector = (numbers.astype(str) if dtype in "UST" else numbers).astype(dtype)[:, 1]
    values, codes = read_text(vector)
    np.testing.assert_array_equal(values[codes], vector, strict=True)


@pytest.mark.parametrize(("low", "dtype"), [(-128, "i1"), (2**31 - 9, "u4"), (2**64 - 200, "u8")])
def test_integers_close_together(low, dtype):
    vector = np.array(drawn([low, low + 3, low + 199], 2000), dtype)
    values, codes = read_text(vector)
    np.testing.assert_array_equal(values[codes], vector, strict=True)


@pytest.mark.parametrize("size", [2, 1001])
def test_a_pandas_category(size):
    items = [None, *drawn(["b", "a", None], size)]
    assert rows_of(read_text(pd.Series(pd.Categorical(items, list("cbdae"))))) == items


@pytest.mark.parametrize(
    "container",
    [
        lambda items: pd.Series(items, dtype="Int64"),
        lambda items: pd.Series(items, dtype="int64[pyarrow]"),
        lambda items: pd.Series(items, dtype=object).astype("category"),
        pl.Series,
    ],
)
def test_ids_beside_a_missing_value_stay_exact(container):
    items = drawn([2**62, 2**62 + 1, None], 20)
    assert rows_of(read_text(container(items))) == items


def test_cells_without_a_hash():
    assert rows_of(read_text(pd.Series([["a"], "b", ["a"]]))) == [["a"], "b", ["a"]]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_long_text_columns_of_other_models(frame):
    items = drawn([*WORDS, None], 1001)
    matrix, schema = learn(frame({"word": items}), "from_dtype")
    assert schema.categories == {0: sorted(WORDS)}
    expected = [np.nan if item is None else sorted(WORDS).index(item) for item in items]
    np.testing.assert_array_equal(matrix[:, 0], expected)


def test_long_text_labels():
    items = drawn(WORDS, 1001)
    classes, codes = encode_labels(pd.Series(items, dtype="string[pyarrow]"), 1001, "model")
    assert (classes.tolist(), classes[codes].tolist()) == (sorted(WORDS), items)
    with pytest.raises(ValueError, match="missing labels"):
        encode_labels(pd.Series([*items, None], dtype="string[pyarrow]"), 1002, "model")
