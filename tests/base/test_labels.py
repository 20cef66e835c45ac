import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from fastml._base.classes import encode_labels

LABELS = ["b", "", "é", "B", "b", "10", "9", "b "]
CONTAINERS = {
    "list": list,
    "objects": lambda labels: np.array(labels, object),
    "NumPy's strings as objects": lambda labels: np.array(list(np.array(labels)), object),
    "pandas text": pd.Series,
    "pandas category": lambda labels: pd.Series(pd.Categorical(labels, [*set(labels), "unused"])),
    "polars": pl.Series,
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_text_is_sorted_as_numpy_sorts_it(container):
    classes, codes = encode_labels(container(LABELS), len(LABELS), "model")
    assert classes.tolist() == np.unique(LABELS).tolist()
    assert_array_equal(classes[codes], LABELS)


@pytest.mark.parametrize("stranger", [None, np.nan, 1, b"b"])
def test_text_among_other_values_is_refused(stranger):
    with pytest.raises(ValueError, match="missing labels, or mixes text"):
        encode_labels(np.array([*LABELS, stranger], object), len(LABELS) + 1, "model")
