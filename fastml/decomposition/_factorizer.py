"""What `TruncatedSVD` and `NMF` share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastml._base.checks import check_finite, check_products, finite_matrix
from fastml._base.estimator import Estimator
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.capacity import require_memory


def float_dtype(*matrices: Matrix) -> type:
    """Return float32 if all the matrices are that, and else float64."""
    return np.float32 if all(each.dtype.type is np.float32 for each in matrices) else np.float64


def narrowed(values: Floats, dtype: type) -> Floats:
    """Return the values contiguous and in this dtype, or in float64 if they overflow it."""
    with np.errstate(over="ignore"):
        narrow: Floats = values.astype(dtype, copy=not values.flags.forc)
    return narrow if dtype is np.float64 or np.isfinite(narrow).all() else values


class Factorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A model of X as coordinates times `components_`."""

    components_: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _checked_max_abs(self, X: Matrix) -> float:
        """Return the largest absolute value, if the values and their products are finite."""
        max_abs = check_finite(X, self._schema, self.n_jobs)
        check_products(max_abs)
        return max_abs

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Return the rows that these coordinates stand for: ``X @ components_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_components)
            Coordinates, as `transform` gives them.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The reconstructed rows, which are dense.
        """
        self._require_fitted()
        coordinates = finite_matrix(X, "X")
        if coordinates.shape[1] != len(self.components_):
            raise ValueError(
                f"X has {coordinates.shape[1]} columns, "
                f"but {type(self).__name__} has {len(self.components_)} components."
            )
        require_memory(16 * coordinates.shape[0] * self.n_features_in_, "The answer")
        dtype = float_dtype(coordinates, self.components_)
        return linear_outputs(
            coordinates, self.components_.T, lambda out: narrowed(out.T, dtype), self.n_jobs
        )
