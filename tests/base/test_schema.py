import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml._base.categories import MISSING, UNSEEN
from fastml._base.schema import Schema, conform, learn

TRAINING = {"size": [1.5, None, 3.0, 4.0], "colour": ["red", "blue", None, "red"]}
NEW = {"size": [1.0, 2.0, 3.0, 4.0], "colour": ["green", "red", "blue", None]}
ORDER = ["red", "unused", "green", "blue"]
FRAMES = {
    "text": pd.DataFrame,
    "objects": lambda data: pd.DataFrame(data).astype({"colour": object}),
    "nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "category": lambda data: pd.DataFrame(data).astype({"colour": pd.CategoricalDtype(ORDER)}),
    "polars text": pl.DataFrame,
    "polars category": lambda data: pl.DataFrame(data).cast({"colour": pl.Categorical}),
    "polars enum": lambda data: pl.DataFrame(data).cast({"colour": pl.Enum(ORDER)}),
}


@pytest.mark.parametrize("frame", FRAMES)
def test_categories_match_by_value(frame):
    matrix, schema = learn(FRAMES[frame](TRAINING), categorical=True)
    assert schema == Schema(2, ("size", "colour"), {1: ["blue", "red"]})
    assert_array_equal(matrix.T, [[1.5, np.nan, 3, 4], [1, 0, MISSING, 1]])
    for other in FRAMES.values():
        assert_array_equal(conform(other(NEW), schema, "")[:, 1], [UNSEEN, 1, 0, MISSING])


def test_numbers_and_text_stay_apart_through_json():
    _, schema = learn([[1, 0.5], ["1", 0.5], [2.5, 0.5]], categorical=[0])
    schema = Schema.from_json(json.loads(json.dumps(schema.to_json())))
    assert_array_equal(conform([["1", 0], [1.0, 0], ["2.5", 0]], schema, "")[:, 0], [2, 0, UNSEEN])


def test_a_plain_array_is_not_copied():
    X = np.ones((3, 2), np.int8, order="F")
    assert learn(X)[0] is X


def test_sparse_input_becomes_canonical_without_being_changed():
    X = sparse.csr_matrix(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3]), (1, 3))
    matrix, _ = learn(X)
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([0, 2], [2, 5])
    assert X.indices.tolist() == [2, 0, 2]
    with pytest.raises(TypeError, match="category"):
        conform(X, Schema(3, None, {0: ["a"]}), "")
