"""A kernel function on some training rows, as a source of tiles K(X[rows], Y[columns]).

Kernel PCA centres K, which removes any terms f(x) + f(y) from it. Far from zero, those terms hold
nearly all the digits of a linear or polynomial kernel. So, about an origin o amid the rows, it uses

    K(x, y) − K(x, o) − K(o, y) + K(o, o)

in a form that does not cancel. For the linear kernel that is (x − o)·(y − o).
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fastml_kernels.data.extremes import max_abs
from fastml_kernels.data.origin import sample_median
from fastml_kernels.data.rows import row_range
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.projection.kernel_tiles import (
    TILE_SIDE,
    VALUE_COST,
    Tiles,
    transposed_product,
)
from fastml_kernels.runtime.arrays import Floats, Matrix, dense, frozen, shifted, sparse_origin
from fastml_kernels.runtime.threads import spans
from fastml_kernels.svm.expansion import gram_of
from fastml_kernels.svm.functions import KernelFunction
from fastml_kernels.svm.gram import check_kernel_magnitude

# Takes new rows Y and `n_jobs`, and returns K(Y, X)·coef.
Expansion: TypeAlias = Callable[[Matrix, int | None], Floats]

# Rows are far from zero if their spread is below this fraction of their length. Centring a
# polynomial kernel would then cancel six digits or more.
FAR_SPREAD = 1e-3
# Each degree is a step of `polynomial_about_origin`. Far from zero, higher ones overflow.
MAX_FAR_DEGREE = 32


def unit_rows(X: Matrix) -> Matrix:
    """Return the rows in float64 and of length 1. A row of zeros stays."""
    rows: Matrix = sparse.csr_array(X, dtype=float) if sparse.issparse(X) else frozen(X, float)
    lengths = np.sqrt((rows * rows).sum(axis=1))
    divisors = np.where(lengths > 0, lengths, 1)
    if sparse.issparse(rows):
        values = rows.data / np.repeat(divisors, np.diff(rows.indptr))
        return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)
    return rows / divisors[:, None]


def polynomial_about_origin(degree: int, base: float, a: Any, b: Any, t: Any) -> Any:
    """Return (base + a + b + t)ᵖ − (base + a)ᵖ − (base + b)ᵖ + baseᵖ, for the degree p ≥ 1.

    It is built up degree by degree, from sums in which nothing large cancels.
    """
    whole = t
    of_a = a  # (base + a)ᵖ − baseᵖ
    of_b = b
    for p in range(1, degree):
        whole = whole * (base + a + b + t) + of_a * (b + t) + of_b * (a + t) + base**p * t
        of_a = of_a * (base + a) + base**p * a
        of_b = of_b * (base + b) + base**p * b
    return whole


class KernelRows:
    """The kernel of the training rows X with themselves, or with new rows."""

    value_cost: float = VALUE_COST  # in multiply-adds

    def __init__(self, X: Matrix) -> None:
        self.X = X

    def tile(self, Y: Matrix | None, rows: slice, columns: slice, out: Floats) -> Floats:
        """Return K(X[rows], Y[columns]), perhaps in `out`. None for Y is X."""
        raise NotImplementedError

    def tiles(self, Y: Matrix | None = None) -> Tiles:
        """Return the source of K(X, Y)'s tiles."""
        return functools.partial(self.tile, Y)

    def expansion(self, coef: Floats) -> Expansion:
        """Return the function from new rows Y to K(Y, X)·coef."""
        return lambda Y, n_jobs: transposed_product(self.tiles(Y), Y.shape[0], coef, n_jobs)


class PrecomputedRows(KernelRows):
    """Each row, old or new, is its kernel values against the training rows."""

    value_cost = 0

    def tile(self, Y: Matrix | None, rows: slice, columns: slice, out: Floats) -> Floats:
        return np.asarray(self.X[rows, columns] if Y is None else Y[columns, rows].T, np.float64)


class GramRows(KernelRows):
    """The RBF, sigmoid or polynomial kernel, from the tiles of the support vector machines."""

    def __init__(self, function: KernelFunction, X: Matrix) -> None:
        super().__init__(X)
        is_fractional = function.name == "poly" and function.degree % 1
        self._power = function.degree if is_fractional else None
        self._gram = gram_of(function._replace(degree=1) if is_fractional else function, X)
        self._indices = np.arange(X.shape[0])
        self.value_cost = self._gram.costs.per_row

    def tile(self, Y: Matrix | None, rows: slice, columns: slice, out: Floats) -> Floats:
        if Y is None:
            selected = self._gram.select_columns(self._indices[columns])
        else:
            selected = self._gram.select_columns(np.arange(out.shape[1]), row_range(Y, columns))
        selected.write_rows(self._indices[rows], out, n_threads=1)
        if self._power is not None:
            if out.min() < 0:
                raise ValueError(
                    f"gamma * x @ y + coef0 is negative, and has no power {self._power}. "
                    "Raise coef0, or use a whole degree."
                )
            with np.errstate(over="ignore"):
                out **= self._power
            check_kernel_magnitude(out.max())
        return out


class ProductRows(KernelRows):
    """The linear, cosine or polynomial kernel about an origin, from deviations from it."""

    def __init__(self, function: KernelFunction, X: Matrix, origin: Floats) -> None:
        super().__init__(unit_rows(X) if function.name == "cosine" else X)
        self.function = function
        self.origin = origin
        self.value_cost = VALUE_COST + X.size / X.shape[0]

    def deviations(self, rows: Matrix) -> Matrix:
        """Return some rows less the origin. They stay sparse only if the training rows are."""
        if not (sparse.issparse(self.X) and sparse.issparse(rows)):
            return np.subtract(dense(rows), self.origin, dtype=np.float64, order="C")
        ones = sparse.csr_array(np.ones((rows.shape[0], 1)))
        return rows - ones @ sparse.csr_array(self.origin[None])

    def _prepared(self, Y: Matrix) -> Matrix:
        return unit_rows(Y) if self.function.name == "cosine" else Y

    def tiles(self, Y: Matrix | None = None) -> Tiles:
        return super().tiles(None if Y is None else self._prepared(Y))

    def tile(self, Y: Matrix | None, rows: slice, columns: slice, out: Floats) -> Floats:
        A = self.deviations(self.X[rows])
        B = self.deviations((self.X if Y is None else Y)[columns])
        products = dense(A @ B.T)
        if self.function.name != "poly":
            return products
        _, gamma, coef0, degree = self.function
        base = gamma * (self.origin @ self.origin) + coef0
        a, b = gamma * (A @ self.origin), gamma * (B @ self.origin)
        with np.errstate(over="ignore", invalid="ignore"):
            values = polynomial_about_origin(int(degree), base, a[:, None], b, gamma * products)
        check_kernel_magnitude(max_abs(values, 1))
        return values

    def primal_coef(self, coef: Floats) -> Floats:
        """Return (X − origin)ᵀ·coef, by which the linear kernel's expansion multiplies a row."""
        total = np.zeros((self.X.shape[1], coef.shape[1]))
        if sparse.issparse(self.X):
            return total + self.deviations(self.X).T @ coef
        for rows in spans(len(coef), TILE_SIDE):
            total += self.deviations(self.X[rows]).T @ coef[rows]
        return total

    def mean_deviation(self) -> Floats:
        """Return the training rows' mean less the origin."""
        n_samples = self.X.shape[0]
        return self.primal_coef(np.full((n_samples, 1), 1 / n_samples))[:, 0]

    def squared_deviations(self) -> Floats:
        """Return each column's sum of squares about the origin."""
        if sparse.issparse(self.X):
            return sparse.csr_array(self.deviations(self.X)).power(2).sum(axis=0)
        blocks = (self.deviations(self.X[rows]) for rows in spans(len(self.X), TILE_SIDE))
        return np.sum([np.einsum("ij,ij->j", block, block) for block in blocks], axis=0)

    def projection(self, axes: Floats) -> Expansion:
        """Return the function from new rows Y to (Y − origin)·axesᵀ."""
        return lambda Y, n_jobs: linear_outputs(
            self._prepared(Y), axes, np.transpose, n_jobs, self.origin
        )

    def expansion(self, coef: Floats) -> Expansion:
        n_samples, n_features = self.X.shape
        if self.function.name == "poly" or not 0 < n_features * coef.shape[1] <= n_samples**2:
            return super().expansion(coef)
        return self.projection(self.primal_coef(coef).T)


def choose_origin(function: KernelFunction, X: Matrix) -> Floats | None:
    """Return the origin about which to take a kernel that will be centred, if it needs one."""
    if function.name not in ("linear", "cosine", "poly"):
        return None
    rows = unit_rows(X) if function.name == "cosine" else X
    is_sparse = sparse.issparse(X)
    origin = sparse_origin(rows) if is_sparse else sample_median(rows).astype(np.float64)
    if function.name != "poly":
        return origin
    if function.degree not in range(1, MAX_FAR_DEGREE + 1):
        return None
    spread = max_abs(shifted(X[:: -(-X.shape[0] // TILE_SIDE)], origin), 1)
    return origin if spread < FAR_SPREAD * np.linalg.norm(origin) else None


def kernel_rows(function: KernelFunction, X: Matrix, origin: Floats | None = None) -> KernelRows:
    """Return a named kernel on these rows: about an origin from `choose_origin`, or as it is."""
    if function.name == "precomputed":
        return PrecomputedRows(X)
    if origin is not None:
        return ProductRows(function, X, origin)
    if function.name in ("linear", "cosine"):
        return ProductRows(function, X, np.zeros(X.shape[1]))
    return GramRows(function, X)
