"""Hypothesis strategies for the data on which shortcuts go wrong."""

import numpy as np
from hypothesis import strategies as st

KINDS = {
    "plain": lambda X, random: X,
    "whole numbers": lambda X, random: X.round(),
    "repeated rows": lambda X, random: X[random.integers(min(len(X), 5), size=len(X))],
    "far from zero": lambda X, random: X + 1 / np.sqrt(np.finfo(X.dtype).eps),
    "mixed units": lambda X, random: X * 10.0 ** random.integers(-5, 6, X.shape[1]),
    "far groups": lambda X, random: X + 1e5 * random.integers(2, size=(len(X), 1)),
    "an outlier": lambda X, random: np.vstack([X[:-1], X[-1:] * 1e12]),
    "sorted": lambda X, random: np.sort(X, axis=0),
    "a constant column": lambda X, random: X * (np.arange(X.shape[1]) > 0) + 7,
}


@st.composite
def matrices(draw, rows, columns, kinds=tuple(KINDS)):
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    dtype = draw(st.sampled_from([np.float64, np.float32]))
    X = random.normal(size=(draw(rows), draw(columns))).astype(dtype)
    return KINDS[draw(st.sampled_from(kinds))](X, random).astype(dtype)
