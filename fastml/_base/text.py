"""Reading a column of text or categories as a small table of values, and a code for each row."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Ints


class Coded(NamedTuple):
    """A column whose row i holds `values[codes[i]]`. The codes are int32, and never negative.

    The values are what an array of the column would hold, missing ones too. Some may repeat, and
    some may belong to no row.
    """

    values: np.ndarray
    codes: Ints


def read_text(column: Any) -> Coded:
    """Return a pandas or polars series, or a vector, as codes."""
    array = np.asarray(column)
    items = array.tolist()
    places = {item: place for place, item in enumerate(dict.fromkeys(items))}
    values = np.fromiter(places, object, len(places)).astype(array.dtype)
    return Coded(values, np.fromiter(map(places.get, items), np.int32, len(items)))
