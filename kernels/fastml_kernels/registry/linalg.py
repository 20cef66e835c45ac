"""Entries for Gram and scatter matrices, factorisations and their solves, and linear outputs."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.linalg.block_diagonal import block_diagonal_inverse
from fastml_kernels.linalg.cholesky_update import remove_variable
from fastml_kernels.linalg.gram import BLOCK_SIDE, MAX_PRIVATE_ENTRIES, GramTerms, gram_of
from fastml_kernels.linalg.linear_outputs import MAX_KERNEL_OUTPUTS, linear_outputs
from fastml_kernels.linalg.qr import tsqr
from fastml_kernels.linalg.scatter import scatter_of
from fastml_kernels.reference import linalg as reference
from fastml_kernels.registry.entry import Entry, blobs, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Ints, round_up
from fastml_kernels.runtime.blas import single_threaded_blas

N_FEATURES, N_OUTPUTS = 21, 3
# A matrix that is factorised has at most this many rows.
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


def _gram_entry(name: str, n_features: int, container: Any = np.asarray) -> Entry:
    """Weights have both signs. Dense rows are in two groups, whose origins differ."""
    is_dense = container is np.asarray

    def sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, ...]:
        X = (blobs if is_dense else mostly_zeros)(rng, size, n_features, dtype)
        origins = rng.normal(size=(2, n_features + N_OUTPUTS))
        origins[1, n_features:] = origins[0, n_features:]
        if not is_dense:
            origins[:, :n_features] = 0
        weights = rng.choice([-1.5, 0, 0.5, 2], size)
        return X, rng.normal(size=(size, N_OUTPUTS)), weights, origins, rng.integers(2, size=size)

    def driver(X: Floats, T: Floats, weights: Floats, origins: Floats, groups: Ints) -> Any:
        def terms_of(block: Block) -> GramTerms:
            return GramTerms(weights[block.span], T[block.span], groups[block.span])

        gram = gram_of(ArrayRows(container(X)), origins, terms_of)
        return gram.symmetric(), gram.cross, gram.sums, gram.total_weight, gram.n_rows

    def expected(X: Floats, T: Floats, weights: Floats, origins: Floats, groups: Ints) -> Any:
        rows, targets = np.hsplit(np.hstack([X, T]) - origins[groups], [n_features])
        return reference.gram(rows, targets, weights)

    return Entry(f"gram.{name}", sample, driver, expected)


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


def _blocks_sample(rng: np.random.Generator, size: int, _: Any) -> tuple[Floats, Floats]:
    """Three blocks, in units beyond float32's range."""
    order = min(size, MAX_ORDER)
    rows = 1e50 * rng.normal(size=(3, 4 * order, order))
    return rows.transpose(0, 2, 1) @ rows, 1e100 * rng.normal(size=(3, order))


def _solved_blocks(blocks: Floats, b: Floats) -> Floats:
    with single_threaded_blas:
        return block_diagonal_inverse(lambda k: blocks[k].copy(), len(b), b.shape[1], 2)(b)


def _outputs_entry(name: str, order: Any, n_outputs: int) -> Entry:
    """The first rows serve as coefficients, and as the origin."""

    def driver(X: Floats) -> Floats:
        return linear_outputs(np.asarray(X, order=order), X[:n_outputs], np.transpose, origin=X[0])

    def expected(X: Floats) -> Floats:
        return reference.linear_outputs(X, X[:n_outputs], X[0])

    return Entry(f"linear_outputs.{name}", _dense_rows, driver, expected)


ENTRIES = [
    _gram_entry("chunks", N_FEATURES + 1),
    _gram_entry("blocks", round_up(math.isqrt(MAX_PRIVATE_ENTRIES), BLOCK_SIDE) - 1),
    _gram_entry("sparse", N_FEATURES, sparse.csr_array),
    _scatter_entry("dense", _dense_rows, np.asarray),
    _scatter_entry("sparse", _sparse_rows, sparse.csr_array),
    Entry("tsqr", _dense_rows, _scatter_by_tsqr, _reference_scatter),
    Entry("cholesky_downdate", _downdate_sample, _downdated, reference.factor_without),
    Entry("block_diagonal", _blocks_sample, _solved_blocks, reference.solve_blocks, 1e-5),
    # A factor of order 1 is C-ordered too, which is another type to Numba.
    Entry(
        "block_diagonal.scalars",
        lambda rng, _, dtype: _blocks_sample(rng, 1, dtype),
        _solved_blocks,
        reference.solve_blocks,
        1e-5,
        is_variant=True,
    ),
    _outputs_entry("C", "C", N_OUTPUTS),
    _outputs_entry("F", "F", N_OUTPUTS),
    _outputs_entry("many", "C", MAX_KERNEL_OUTPUTS + 1),
]
