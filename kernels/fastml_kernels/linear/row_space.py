"""Coordinates in the space that a few long rows span.

Under the L2 penalty the best w lies in that space: the representer theorem. An orthonormal basis of
it changes neither the outputs nor the penalty, so n_samples features do the work of all. Call it
inside `single_threaded_blas`.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.data.rows import CACHED_VALUES
from fastml_kernels.linalg.cholesky import MIN_SQUARE, pivoted_cholesky
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, round_up
from fastml_kernels.runtime.threads import spans, thread_count

# The basis is orthonormal to within rounding times the condition number of the rows' Gram matrix.
MAX_CONDITION = 1e6
# Values in one product. More spend less on adding products up; fewer divide better among threads.
PRODUCT_VALUES = 2**20


class RowSpace(NamedTuple):
    """X − mean = coordinates·Q, for the orthonormal rows Q = R⁻ᵀ·(X − mean)[basis_rows]."""

    X: Floats
    mean: Floats
    basis_rows: Ints
    R: Floats
    coordinates: Floats

    def _feature_spans(self) -> list[slice]:
        return spans(len(self.mean), CACHED_VALUES / len(self.X))

    def _centred(self, features: slice) -> Floats:
        return self.X[:, features] - self.mean[features]

    def reduce(self, params: Floats) -> Floats:
        """Return the params that give `coordinates` the outputs that these give X."""
        coef = params[:, :-1].T
        outputs = np.asarray(
            sum(self._centred(span) @ coef[span] for span in self._feature_spans())
        )
        reduced = linalg.solve_triangular(self.R, outputs[self.basis_rows], trans="T")
        return np.column_stack([reduced.T, params[:, -1] + self.mean @ coef])

    def expand(self, params: Floats) -> Floats:
        """Return the params that give X the outputs that these give `coordinates`."""
        dual_coef = np.zeros((len(params), len(self.X)))
        dual_coef[:, self.basis_rows] = linalg.solve_triangular(self.R, params[:, :-1].T).T
        coef = np.hstack([dual_coef @ self._centred(span) for span in self._feature_spans()])
        return np.column_stack([coef, params[:, -1] - coef @ self.mean])


def row_space(X: Matrix, with_mean: bool, n_jobs: int | None) -> RowSpace | None:
    """Return the space of dense rows, if they are in memory and clearly independent."""
    if not isinstance(X, np.ndarray):
        return None
    n_samples, n_features = X.shape
    mean = X.mean(axis=0, dtype=float) if with_mean else np.zeros(n_features)

    def gram_of(features: slice) -> Floats:
        centred = X[:, features] - mean[features]
        return centred @ centred.T

    n_products = round_up(1 + X.size // PRODUCT_VALUES, 2)
    feature_spans = spans(n_features, -(-n_features // n_products))
    gram = ordered_total(gram_of, feature_spans, thread_count(n_jobs, n_samples * X.size))
    if not MIN_SQUARE < gram.diagonal().min() <= gram.diagonal().max() < np.inf:
        return None
    R, pivots, condition = pivoted_cholesky(gram, np.sqrt(gram.diagonal()))
    rank = n_samples - 1 if with_mean else n_samples
    if condition > MAX_CONDITION or len(R) != rank:
        return None
    return RowSpace(
        X=X, mean=mean, basis_rows=pivots[:rank], R=R[:, :rank], coordinates=R.T[pivots.argsort()]
    )
