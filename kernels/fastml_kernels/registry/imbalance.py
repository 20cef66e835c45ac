"""The entry for SMOTE."""

from typing import Any

import numpy as np

from fastml_kernels.imbalance import smote
from fastml_kernels.reference import imbalance as reference
from fastml_kernels.registry.entry import Entry, blobs


def _rows_and_segments(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X = blobs(rng, size, 19, dtype)
    starts, ends = rng.integers(size, size=(2, size))
    return X, smote.Segments(starts, ends, rng.random(size))


ENTRIES = [
    Entry(
        "smote",
        _rows_and_segments,
        lambda X, segments: smote.interpolate(X, segments, np.empty_like(X), None),
        lambda X, segments: reference.interpolate(X, *segments),
    )
]
