"""The entries for isolation trees."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.outliers.isolation_tree import grow_isolation_tree, kernel_rows
from fastml_kernels.reference import outliers as reference
from fastml_kernels.registry.entry import Entry, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.tree.predictor import Predictor

SEED = 7


def _raw_table(rng: np.random.Generator, size: int, _: Any) -> tuple[Any, ...]:
    """Return duplicate rows, constant columns, missing values, infinities and time stamps."""
    X = mostly_zeros(rng, size, 30, np.float32).astype(np.float64)
    X[:, 10:] = np.arange(20) % 2
    X[:, 0] = 1.7e9 + 1 + rng.integers(100, size=size)
    X[rng.random(size) < 0.1, 1] = np.nan
    X[::7, 2], X[::11, 2] = np.inf, -np.inf
    return (X[rng.integers(size, size=size)],)


def _path_lengths(table: Matrix, X: Floats) -> Floats:
    n_samples, n_features = X.shape
    rows, features = np.arange(n_samples), np.arange(n_features)
    grown = grow_isolation_tree(kernel_rows(table), n_features, rows, features, SEED)
    return Predictor([grown.tree]).sums(X)[:, 0]


def _reference(X: Floats) -> Floats:
    return reference.isolation_path_lengths(X, SEED)


ENTRIES = [
    Entry("outliers.isolation", _raw_table, lambda X: _path_lengths(X, X), _reference),
    Entry(
        "outliers.isolation_sparse",
        _raw_table,
        lambda X: _path_lengths(sparse.csr_array(X), X),
        _reference,
    ),
]
