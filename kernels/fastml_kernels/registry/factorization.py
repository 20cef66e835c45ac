"""Entries for the randomised SVD of sparse rows, and for NMF by each of its kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.factorization.nmf import Stopping, coordinate_descent, multiplicative_updates
from fastml_kernels.factorization.problem import FactorPenalty, Objective
from fastml_kernels.factorization.products import Products
from fastml_kernels.factorization.subspace import subspace_iteration
from fastml_kernels.reference import factorization as reference
from fastml_kernels.registry.entry import Entry, blobs, mostly_zeros
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.blas import single_threaded_blas

# The padded widths of these reach every strip of the sparse and the dense products.
N_FEATURES, N_VECTORS, N_COMPONENTS, N_ITER = 61, 53, 19, 2
PENALTY = FactorPenalty(l1=0.01, l2=0.1)


def _products(X: Floats, is_sparse: bool) -> Products:
    return Products(sparse.csr_array(X) if is_sparse else X, float(abs(X).max()), n_jobs=None)


def _rows_and_vectors(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
    X = mostly_zeros(rng, N_FEATURES + size, N_FEATURES, dtype)
    return X, rng.normal(size=(N_FEATURES, N_VECTORS))


def _randomised_svd(X: Floats, start: Floats) -> tuple[Floats, Floats]:
    with single_threaded_blas:
        found = subspace_iteration(_products(X, is_sparse=True), start, N_COMPONENTS, N_ITER)
        left, right = found.left.formed(None), found.right.formed(None)
    return found.singular_values, left * found.singular_values @ right.T


def _nmf_entry(name: str, is_sparse: bool, beta: float | None, is_variant: bool = False) -> Entry:
    """A β of None stands for coordinate descent."""

    def sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats, Floats]:
        X = abs((mostly_zeros if is_sparse else blobs)(rng, size, N_FEATURES, dtype))
        W, H = rng.random((size, N_COMPONENTS)), rng.random((N_COMPONENTS, N_FEATURES))
        return X, W / 4, H / 4

    def driver(X: Floats, W: Floats, H: Floats) -> tuple[Floats, ...]:
        data = _products(X, is_sparse)
        solve: Callable[..., Any] = coordinate_descent if beta is None else multiplicative_updates
        with single_threaded_blas:
            found = solve(data, (W, H), Objective(beta or 2, PENALTY, PENALTY), Stopping(N_ITER, 0))
        precision = data.source.dtype
        return tuple(np.asarray(part, precision) for part in (found.W, found.H, found.error))

    def expected(X: Floats, W: Floats, H: Floats) -> tuple[Any, ...]:
        X, update = X.astype(float), partial(reference.coordinate_sweep)
        if beta is not None:
            update = partial(reference.multiplicative_step, beta=beta)
        for _ in range(N_ITER):
            W = update(X, W, H, **PENALTY._asdict())
            H = update(X.T, H.T, W.T, **PENALTY._asdict()).T
        return W, H, (2 * reference.beta_divergence(X, W @ H, beta or 2)) ** 0.5

    return Entry(f"nmf.{name}", sample, driver, expected, 1e-9, is_variant, n_roundings=200)


ENTRIES = [
    Entry(
        "randomised_svd",
        _rows_and_vectors,
        _randomised_svd,
        lambda X, start: reference.randomised_svd(X.astype(float), start, N_COMPONENTS, N_ITER),
    ),
    _nmf_entry("dense", is_sparse=False, beta=None),
    _nmf_entry("sparse", is_sparse=True, beta=None),
    _nmf_entry("multiplicative", is_sparse=False, beta=2, is_variant=True),
    _nmf_entry("kullback_leibler", is_sparse=True, beta=1),
]
