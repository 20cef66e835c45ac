"""Spectral embedding: Laplacian eigenmaps."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.estimator import fits, keep_params
from fastml._base.schema import for_users
from fastml._base.state import Array, Maybe, Value
from fastml._shared.affinity import (
    PRECOMPUTED,
    SOLVER_RULES,
    SpectralEstimator,
    as_floats,
    eigenvectors,
    read_affinity,
    require_dense_affinity,
    resolved_kernel,
    symmetric_weights,
)
from fastml.metrics import pairwise_kernels
from fastml.neighbors import NearestNeighbors
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.capacity import require_memory


def _default_neighbours(n_rows: int) -> int:
    """Return a tenth of the rows, or half of them if a tenth would join each row only to itself."""
    return n_rows // 10 if n_rows >= 20 else max(n_rows // 2, 2)


def _as_embedding(vectors: Floats, n_components: int, dtype: Any) -> Floats:
    """Return the vectors, and columns of zeros for those that a graph so small lacks."""
    require_memory(8 * len(vectors) * n_components, f"An embedding of {n_components:,} components")
    embedding = np.zeros((len(vectors), n_components), dtype)
    embedding[:, : vectors.shape[1]] = vectors
    return embedding


class SpectralEmbedding(SpectralEstimator):
    """Laplacian eigenmaps: coordinates in which rows of high affinity lie close together.

    With the affinities W and their row sums D, the coordinates are the lowest eigenvectors u of
    ``(D - W) @ u = eigenvalue * D @ u``, after the constant one. If the graph has several connected
    components, the first coordinates only tell those apart. A row with no affinity to any other
    lies at the origin.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates.
    affinity : {"nearest_neighbors", "rbf", "precomputed", "precomputed_nearest_neighbors"} or \
callable, default="nearest_neighbors"
        How to build W:

        - "nearest_neighbors": 1 if two rows are among each other's nearest, and ½ if only one is.
        - "rbf": ``exp(-gamma * sum((x - y) ** 2))``, a dense matrix.
        - "precomputed": X is W, dense or sparse.
        - "precomputed_nearest_neighbors": the nearest rows by the distances that X holds.
        - A callable takes X and returns W.
    gamma : float, default=None
        The coefficient of "rbf". None is ``1 / n_features``.
    random_state : int, RandomState or None, default=None
        The seed of the eigensolver's start.
    eigen_solver : {"arpack", "lobpcg", "amg"} or None, default=None
        A hint. All give LOBPCG with a multigrid preconditioner, or LAPACK on a small graph.
    eigen_tol : float or "auto", default="auto"
        About the error of each unit eigenvector. "auto" is 1e-6, and 0 goes on to rounding.
    n_neighbors : int, default=None
        The neighbours of each row, itself included. None is a tenth of the rows, or half of fewer
        than 20. That takes quadratic time and memory: on large data, set it to 10 to 50.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The coordinates, in the dtype of `affinity_matrix_`.
    affinity_matrix_ : ndarray or CSR matrix of shape (n_samples, n_samples)
        The affinities.
    n_neighbors_ : int
        The neighbours of each row, if the affinity uses them.
    gamma_ : float
        The coefficient, if the affinity is "rbf".
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.manifold import SpectralEmbedding
    >>> hairpin = [[0, 0], [2, 0], [4, 0], [5.5, 1.5], [4, 3], [2, 3], [0, 3]]
    >>> unrolled = SpectralEmbedding(1, affinity="rbf").fit_transform(hairpin)
    >>> unrolled.ravel().argsort().tolist()
    [6, 5, 4, 3, 2, 1, 0]
    """

    _rules: ClassVar = {
        **SOLVER_RULES,
        "n_components": params.integer(1),
        "affinity": params.one_of("nearest_neighbors", "rbf", *PRECOMPUTED) | params.CALLABLE,
        "gamma": params.real(0) | params.NONE,
        "n_neighbors": params.integer(1) | params.NONE,
    }
    _state: ClassVar = {
        **SpectralEstimator._state,
        "embedding_": Array("f", ("rows", "components")),
        "n_neighbors_": Maybe(Value(int)),
        "gamma_": Maybe(Value(float)),
    }
    n_components: int
    gamma: float | None
    n_neighbors: int | None

    def __init__(
        self,
        n_components: int = 2,
        *,
        affinity: Any = "nearest_neighbors",
        gamma: float | None = None,
        random_state: Any = None,
        eigen_solver: str | None = None,
        eigen_tol: float | str = "auto",
        n_neighbors: int | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _rbf_kernel(self, X: Matrix, gamma: float, Y: Matrix | None = None) -> Floats:
        return pairwise_kernels(X, Y, metric="rbf", gamma=gamma, n_jobs=self.n_jobs)

    def _build_affinity(self, X: Matrix) -> Matrix:
        """Set `affinity_matrix_`, and return it as symmetric float64 weights."""
        n_rows = X.shape[0]
        if callable(self.affinity):
            self.affinity_matrix_ = read_affinity(self.affinity(for_users(X)), self.n_jobs)
            if (shape := self.affinity_matrix_.shape) != (n_rows, n_rows):
                raise ValueError(f"affinity returned the shape {shape}, for {n_rows} rows.")
            return symmetric_weights(self.affinity_matrix_, self.n_jobs)
        if self.affinity == "precomputed":
            self.affinity_matrix_ = as_floats(X)
            return symmetric_weights(self.affinity_matrix_, self.n_jobs)
        if self.affinity == "rbf":
            is_float32 = X.dtype.type is np.float32
            require_dense_affinity(n_rows, 13 if is_float32 else 8)
            self.gamma_ = 1 / X.shape[1] if self.gamma is None else float(self.gamma)
            X = X.astype(np.float64, copy=False)
            W = self._rbf_kernel(X, self.gamma_)
            self.affinity_matrix_ = W.astype(np.float32) if is_float32 else W
            if is_float32:  # fainter weights would give coordinates beyond its range
                W[self.affinity_matrix_ == 0] = 0
            return resolved_kernel(W, self._rbf_kernel, X, self.gamma_)
        self.n_neighbors_ = int(self.n_neighbors or _default_neighbours(n_rows))
        self.affinity_matrix_ = self._neighbour_affinity(NearestNeighbors, X, self.n_neighbors_)
        return self.affinity_matrix_

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Embed the rows.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features) or (n_samples, n_samples)
            The rows or, if `affinity` says so, their affinities or distances.
        y : None
            Not used.
        """
        W = self._build_affinity(self._read_rows(X))
        n_components, seed = int(self.n_components), params.draw_seed(self.random_state)
        vectors = self._embed(W, n_components + 1, seed, mixes_components=True)
        self.embedding_ = _as_embedding(vectors[:, 1:], n_components, self.affinity_matrix_.dtype)
        return self

    def fit_transform(self, X: ArrayLike, y: None = None) -> Floats:
        """Fit, and return `embedding_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows or, if `affinity` says so, the square matrix of their affinities or distances.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The point of each row.
        """
        return self.fit(X).embedding_


_FUNCTION_RULES = {
    **SOLVER_RULES,
    "n_components": params.integer(1),
    "norm_laplacian": params.BOOLEAN,
    "drop_first": params.BOOLEAN,
}


def spectral_embedding(
    adjacency: ArrayLike,
    *,
    n_components: int = 8,
    eigen_solver: str | None = None,
    random_state: Any = None,
    eigen_tol: float | str = "auto",
    norm_laplacian: bool = True,
    drop_first: bool = True,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Floats:
    """Return the lowest eigenvectors of a graph's Laplacian, as coordinates of its nodes.

    Parameters
    ----------
    adjacency : array or sparse matrix of shape (n_samples, n_samples)
        The symmetric weights W. The diagonal is ignored.
    n_components : int, default=8
        The number of coordinates.
    eigen_solver : {"arpack", "lobpcg", "amg"} or None, default=None
        A hint. All give LOBPCG with a multigrid preconditioner, or LAPACK on a small graph.
    random_state : int, RandomState or None, default=None
        The seed of the eigensolver's start.
    eigen_tol : float or "auto", default="auto"
        About the error of each unit eigenvector. "auto" is 1e-6, and 0 goes on to rounding.
    norm_laplacian : bool, default=True
        With the row sums D, True solves ``(D - W) @ u = eigenvalue * D @ u``, and False solves
        ``(D - W) @ u = eigenvalue * u``.
    drop_first : bool, default=True
        Whether to leave out the first eigenvector, which is constant.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    ndarray of shape (n_samples, n_components)
        The coordinates: in float32 if the weights are, and otherwise in float64.

    Examples
    --------
    >>> from fastml.manifold import spectral_embedding
    >>> path = [[0, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0]]
    >>> spectral_embedding(path, n_components=1).round(3).tolist()
    [[0.577], [0.289], [-0.289], [-0.577]]
    """
    params.check_params("spectral_embedding", _FUNCTION_RULES, locals())
    affinity, n_dropped = read_affinity(adjacency, n_jobs), int(drop_first)
    vectors = eigenvectors(
        symmetric_weights(affinity, n_jobs),
        int(n_components) + n_dropped,
        params.draw_seed(random_state),
        eigen_tol=eigen_tol,
        n_jobs=n_jobs,
        verbose=verbose,
        mixes_components=True,
        normalised=bool(norm_laplacian),
    )
    return _as_embedding(vectors[:, n_dropped:], int(n_components), affinity.dtype)
