"""Entries for the scatter matrix, tall QR, the Givens downdate and a linear model's outputs."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linalg.cholesky_update import remove_variable
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.linalg.qr import tsqr
from fastml_kernels.linalg.scatter import scatter_of
from fastml_kernels.reference import linalg as reference
from fastml_kernels.registry.entry import Entry, blobs, mostly_zeros
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.blas import single_threaded_blas

N_FEATURES, N_OUTPUTS = 21, 3
# The downdate's matrix has at most this many rows.
MAX_ORDER = 67


def _dense_rows(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
    return (blobs(rng, max(size, N_OUTPUTS), N_FEATURES, dtype),)


def _sparse_rows(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
    return (mostly_zeros(rng, size, N_FEATURES, dtype),)


def _sample_weight(X: Floats) -> Floats:
    return 1.0 + np.arange(len(X)) % 3


def _reference_scatter(X: Floats) -> Floats:
    Z = reference.centred(X.astype(float), _sample_weight(X))
    return Z.T @ Z


def _scatter_entry(name: str, sample: Any, container: Any) -> Entry:
    def driver(X: Floats) -> Floats:
        with single_threaded_blas:
            return scatter_of(CentredRows(ArrayRows(container(X), _sample_weight(X)))).gram

    return Entry(f"scatter.{name}", sample, driver, _reference_scatter)


def _scatter_by_tsqr(X: Floats) -> Floats:
    with single_threaded_blas:
        R = tsqr(CentredRows(ArrayRows(X, _sample_weight(X))))
    return R.T @ R


def _downdate_sample(rng: np.random.Generator, size: int, _: Any) -> tuple[Floats, list[int]]:
    order = min(size, MAX_ORDER)
    rows = rng.normal(size=(2 * order + 1, order))
    return rows.T @ rows, rng.permutation(order)[: 1 + order // 3].tolist()


def _downdated(H: Floats, removed: list[int]) -> Floats:
    R = np.linalg.cholesky(H).T.copy()
    for j in removed:
        remove_variable(R, j)
    return R


def _outputs_entry(order: Any) -> Entry:
    """The first rows serve as coefficients, and as the origin."""

    def driver(X: Floats) -> Floats:
        return linear_outputs(np.asarray(X, order=order), X[:N_OUTPUTS], np.transpose, origin=X[0])

    def expected(X: Floats) -> Floats:
        return reference.linear_outputs(X, X[:N_OUTPUTS], X[0])

    return Entry(f"linear_outputs.{order}", _dense_rows, driver, expected)


ENTRIES = [
    _scatter_entry("dense", _dense_rows, np.asarray),
    _scatter_entry("sparse", _sparse_rows, sparse.csr_array),
    Entry("tsqr", _dense_rows, _scatter_by_tsqr, _reference_scatter),
    Entry("cholesky_downdate", _downdate_sample, _downdated, reference.factor_without),
    _outputs_entry("C"),
    _outputs_entry("F"),
]
