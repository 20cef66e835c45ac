"""Dictionary encoding and target encoding, a row or a category at a time."""

from collections.abc import Hashable, Sequence

import numpy as np


def dictionary_encode(items: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each distinct item, and each row's index among those."""
    first_rows: list[int] = []
    code_of: dict[Hashable, int] = {}
    for row, item in enumerate(items):
        if item not in code_of:
            code_of[item] = len(first_rows)
            first_rows.append(row)
    return np.array(first_rows), np.array([code_of[item] for item in items])


def target_encodings(
    codes: np.ndarray, n_categories: int, y: np.ndarray, smooth: float | None
) -> np.ndarray:
    """Return each category's mean of y, shrunk towards the overall mean."""
    encodings = np.full(n_categories, y.mean())
    for code in np.unique(codes):
        own = y[codes == code]
        smoothing = own.var() / (y.var() or 1) if smooth is None else smooth
        encodings[code] = (own.sum() + smoothing * y.mean()) / (len(own) + smoothing)
    return encodings
