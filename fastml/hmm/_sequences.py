"""Telling users who pass a list of sequences how to lay them end to end."""

from collections.abc import Iterator
from typing import Any

import numpy as np

END_TO_END = (
    "Put the sequences end to end, with a row for each step, and pass their lengths: "
    "X = np.concatenate(sequences).reshape(-1, n_features), lengths = [len(s) for s in sequences]."
)


def refuse_nested(X: Any, lengths: Any) -> None:
    """Raise ValueError if X's items are sequences: tables, ragged, or as long as `lengths` says."""
    is_nested = getattr(X, "ndim", None) == 3
    is_of_objects = getattr(X, "ndim", None) == 1 and getattr(X, "dtype", None) == np.dtype(object)
    if isinstance(X, list | tuple) or is_of_objects:
        first: Any = next(iter(X), None)
        if hasattr(first, "__len__") and not isinstance(first, str):
            sizes = [len(item) for item in X if hasattr(item, "__len__")]
            is_nested = len(set(sizes)) > 1 or np.asarray(first, object).ndim > 1
            is_nested |= len(first) > 1 and np.array_equal(sizes, lengths)
    if is_nested or isinstance(X, Iterator):
        raise ValueError(f"X looks like a list of sequences, not one table. {END_TO_END}")
