"""What the scalers share: summarising the training rows, and applying an affine map to others."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from fastml._base.assembly import float_dtype, is_writable_as
from fastml._base.checks import check_finite, check_not_infinite, check_sample_weight
from fastml._base.columns import Columns, ColumnWise
from fastml._base.quantities import Quantities, read_quantities
from fastml._base.schema import Schema
from fastml_kernels.data.rows import rows_of
from fastml_kernels.preprocessing.rescaling import Rescaling, rescale
from fastml_kernels.preprocessing.summary import ColumnSummary, summarise_columns
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.progress import progress

# A column is constant if its spread is within this fraction of its size: a few roundings.
ROUNDING = 10 * np.finfo(np.float64).eps


def divisors(spread: Floats, size: Floats) -> Floats:
    """Return each column's spread, or 1 if the column is constant."""
    return np.where(spread <= ROUNDING * size, 1.0, spread)


class Scaler(OneToOneFeatureMixin, TransformerMixin, ColumnWise):
    """A transformer that maps each column by a `Rescaling`, which it reads from its attributes.

    As in scikit-learn, those may also be set by hand on a scaler that was never fitted.
    """

    _fits_on_dask = True
    copy: bool
    verbose: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _forward(self) -> Rescaling:
        raise NotImplementedError

    def _backward(self) -> Rescaling:
        raise NotImplementedError

    def _check_sparse(self) -> None:
        """Raise an error unless the settings allow sparse rows."""
        raise NotImplementedError

    def _read(self, X: Any) -> Quantities:
        return read_quantities(X, vars(self).get("_time_unit"), self.n_jobs)

    def _conform(self, X: Any) -> Matrix:
        self._check_names(X)
        matrix = self._read(X).matrix
        self._check_width(matrix.shape[1])
        return matrix

    def _summarise(self, X: Any, sample_weight: Any = None) -> tuple[ColumnSummary, int]:
        """Return the statistics of the first training rows or of further ones, and their number."""
        if self.__sklearn_is_fitted__():
            matrix = self._conform(X)
        else:
            matrix, schema, time_unit = self._read(X)
            self._adopt(schema)
            if time_unit is not None:
                self._time_unit = time_unit
        if sparse.issparse(matrix):
            self._check_sparse()
        weights = check_sample_weight(sample_weight, matrix.shape[0])
        with progress(type(self).__name__, matrix.shape[0], self.verbose, "row") as advance:
            summary = summarise_columns(rows_of(matrix, weights, self.n_jobs), advance=advance)
        if summary.low.min() == -np.inf or summary.high.max() == np.inf:
            check_finite(matrix, self._schema, self.n_jobs, allow_nan=True)
        return summary, matrix.shape[0]

    def _refuse_columns(self, is_refused: np.ndarray, what: str) -> None:
        if is_refused.any():
            column = self._schema.column(is_refused.argmax())
            raise ValueError(f"The values of X in {column} are {what}. Change their unit.")

    def _is_set_by_hand(self) -> bool:
        own = vars(self)
        return "_schema" not in own and ("scale_" in own or "mean_" in own)

    def _rescale_dense(
        self, matrix: Matrix, schema: Schema, rescaling: Rescaling, in_place: bool = False
    ) -> Floats:
        if in_place:  # an error must leave the rows as they were
            check_not_infinite(matrix, schema, self.n_jobs)
        out = matrix if in_place else np.empty(matrix.shape, float_dtype(matrix))
        if rescale(matrix, rescaling, out, self.n_jobs) == np.inf:
            check_finite(matrix, schema, self.n_jobs, allow_nan=True)
        return out

    def _rescale_sparse(self, X: Any, matrix: Matrix, rescaling: Rescaling, copy: bool) -> Matrix:
        """Return CSR rows, of X's kind, under a map that only divides or multiplies."""
        dtype = float_dtype(matrix)
        is_csr = sparse.issparse(X) and X.format == "csr"  # X may be a frame of sparse columns
        is_own = is_csr and np.may_share_memory(X.data, matrix.data)
        if not copy and is_own and is_writable_as(X.data, dtype):
            out = X
        else:
            kind = sparse.csr_array if isinstance(X, sparse.sparray) else sparse.csr_matrix
            out = kind(matrix, dtype=dtype, copy=True)
        factors = np.broadcast_to(rescaling.factor / rescaling.divisor, matrix.shape[1])
        out.data *= factors.take(out.indices)
        return out

    def _apply(self, X: Any, copy: bool | None, is_inverse: bool = False) -> Matrix:
        """Return the rows of any container, transformed one way or the other."""
        if not self._is_set_by_hand() and not self.__sklearn_is_fitted__():
            self._require_fitted()
        if is_inverse or self._is_set_by_hand():
            matrix, schema, _ = self._read(X)
        else:
            matrix, schema = self._conform(X), self._schema
        if sparse.issparse(matrix):
            self._check_sparse()
        rescaling = self._backward() if is_inverse else self._forward()
        # As in scikit-learn, the terms of one column serve for any number of them.
        if widths := set(map(np.size, rescaling)) - {1, schema.n_features}:
            raise ValueError(
                f"X has {schema.n_features} features, but {type(self).__name__} is expecting "
                f"{widths.pop()} features as input."
            )
        copy = self.copy if copy is None else copy
        if sparse.issparse(matrix):
            check_not_infinite(matrix, schema, self.n_jobs)
            return self._rescale_sparse(X, matrix, rescaling, copy)
        in_place = not copy and is_writable_as(X, float_dtype(matrix))
        return self._rescale_dense(X if in_place else matrix, schema, rescaling, in_place)

    def transform(self, X: ArrayLike) -> Matrix:
        """Return the scaled rows."""
        return self._apply(X, None)

    def inverse_transform(self, X: ArrayLike) -> Matrix:
        """Return scaled rows in their own units."""
        return self._apply(X, None, is_inverse=True)

    def _transform_columns(self, X: Columns) -> Columns:
        matrix = self._read(X).matrix
        return Columns.of(self._rescale_dense(matrix, self._schema, self._forward()))

    def _fit_transform_columns(self, X: Columns, y: Any) -> Columns:
        matrix, _, time_unit = self._read(X)
        if time_unit is None:  # else `fit` must see the times, to learn their unit
            X = X._replace(columns=matrix.T)
        return super()._fit_transform_columns(X, y)
