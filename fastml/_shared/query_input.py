"""Validation of the ids that group rows into queries."""

from typing import Any

import numpy as np

from fastml._base.categories import is_missing
from fastml._base.encoding import encode
from fastml._vectors import as_array, refuse_masked
from fastml_kernels.runtime.arrays import Ints


def _ids(qid: Any, name: str) -> np.ndarray:
    """Return the ids as an array in which unequal ones stay unequal."""
    refuse_masked(qid, name)
    if np.isscalar(qid):
        raise ValueError(f"{name} must have an id for each row, but it is the one value {qid!r}.")
    if isinstance(qid, list | tuple):
        # NumPy would turn numbers beside text into text, and some large integers into floats.
        ids = np.array(qid)
        return ids if ids.dtype.kind in "biu" else np.array(qid, object)
    return as_array(qid, name, ensure_min_samples=0, allow_nd=True)


def check_qid(qid: Any, n_rows: int, name: str = "qid") -> Ints:
    """Return each row's query, numbered from zero in the order of the ids."""
    ids = _ids(qid, name)
    if ids.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must have an id for each of the {n_rows} rows, but its shape is {ids.shape}. "
            "If you have the queries' sizes, pass np.repeat(np.arange(len(sizes)), sizes)."
        )
    ids = ids.reshape(n_rows)
    if ids.dtype.kind in "OT":
        ids = ids.astype(object)
        lacks_id = np.fromiter(map(is_missing, ids), bool, n_rows)
    else:
        lacks_id = ids != ids
    if lacks_id.any():
        raise ValueError(f"{name} has missing values, first in row {lacks_id.argmax()}.")
    if ids.dtype.kind == "f" and np.spacing(abs(ids).max()) > 1:
        raise ValueError(
            f"{name} holds ids as {ids.dtype}, which cannot tell such large ones apart. "
            "Pass them as integers or text."
        )
    try:
        return encode(ids)[1]
    except TypeError as error:
        raise ValueError(f"{name} mixes ids of several types: {error}") from None
