"""Numbering the distinct values of an array, and looking labels up among them."""

from typing import Any

import numpy as np

from fastml._base.categories import items_of, key_of
from fastml_kernels.runtime.arrays import Ints


def encode(values: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Return the sorted distinct values and each one's code.

    Small whole numbers and Python's strings need no sort of them all.
    """
    if values.dtype == object and len(values) and type(values[0]) is str:
        texts = values.tolist()
        distinct_texts = set(texts)
        if set(map(type, distinct_texts)) == {str}:
            indices = {text: index for index, text in enumerate(sorted(distinct_texts))}
            codes = np.fromiter(map(indices.__getitem__, texts), np.int64, len(texts))
            return np.array(list(indices), object), codes
    if values.dtype.kind in "biuf":
        low, high = float(values.min()), float(values.max())
        if high - low < len(values) and max(-low, high) < 2**53:
            codes = values.astype(np.int64)
            if values.dtype.kind != "f" or (codes == values).all():
                if low:
                    codes -= int(low)
                present = np.bincount(codes) > 0 if high - low > 1 else np.ones(int(high - low) + 1)
                distinct = (np.flatnonzero(present) + int(low)).astype(values.dtype)
                return distinct, codes if present.all() else (present.cumsum() - 1)[codes]
    return np.unique(values, return_inverse=True)


def indices_of(wanted: Any, classes: np.ndarray) -> Ints:
    """Return the index of each wanted label among the classes, or −1."""
    indices = {key_of(name): index for index, name in enumerate(items_of(classes))}
    return np.array([indices.get(key_of(name), -1) for name in items_of(np.ravel(wanted))], int)
