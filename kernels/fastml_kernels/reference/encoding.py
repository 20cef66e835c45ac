"""Dictionary encoding and target encoding, a row or a category at a time."""

import numpy as np


def dictionary_encode(items):
    """Return the first row of each distinct item, and each row's index among those."""
    first_rows, code_of = [], {}
    for row, item in enumerate(items):
        if item not in code_of:
            code_of[item] = len(first_rows)
            first_rows.append(row)
    return np.array(first_rows), np.array([code_of[item] for item in items])


def target_encodings(codes, n_categories, y, smooth):
    """Return each category's mean of y, shrunk towards the overall mean."""
    encodings = np.full(n_categories, y.mean())
    for code in np.unique(codes):
        own = y[codes == code]
        smoothing = own.var() / (y.var() or 1) if smooth is None else smooth
        encodings[code] = (own.sum() + smoothing * y.mean()) / (len(own) + smoothing)
    return encodings
