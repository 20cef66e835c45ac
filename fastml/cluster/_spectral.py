"""Spectral clustering: normalised cuts of a graph of affinities."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from fastml._base import params
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array
from fastml._shared.affinity import (
    PRECOMPUTED,
    SOLVER_RULES,
    SpectralEstimator,
    as_floats,
    read_affinity,
    require_dense_affinity,
    resolved_kernel,
    symmetric_weights,
)
from fastml.cluster._kmeans import KMeans
from fastml.metrics import pairwise_kernels
from fastml.neighbors import NearestNeighbors
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.streams import stream
from fastml_kernels.spectral.labels import cluster_qr, discretize

# These kernels lie in [0, 1] and are symmetric as computed, so their matrices need no check.
_BOUNDED_KERNELS = ("rbf", "laplacian", "chi2")
_OTHER_KERNELS = ("additive_chi2", "cosine", "linear", "poly", "polynomial", "sigmoid")


class SpectralClustering(ClusterMixin, SpectralEstimator):
    """Spectral clustering: groups of any shape, with little affinity between them.

    With the affinities W and their row sums D, the rows are embedded by the lowest eigenvectors u
    of ``(D - W) @ u = eigenvalue * D @ u``, and clustered there. That relaxes the normalised cut.
    If the graph has more connected components than there are clusters, the largest get a cluster
    each, and the others share the last.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    eigen_solver : {"arpack", "lobpcg", "amg"} or None, default=None
        A hint. All give LOBPCG with a multigrid preconditioner, or LAPACK on a small graph.
    n_components : int, default=None
        The number of eigenvectors. None is `n_clusters`. "discretize" and "cluster_qr" make a
        cluster for each eigenvector.
    random_state : int, RandomState or None, default=None
        The seed of the eigensolver's start, and of the assignment of labels.
    n_init : int, default=10
        The runs of k-means, of which the one with the lowest inertia is kept.
    gamma : float, default=1.0
        The coefficient of the "rbf", "laplacian", "chi2", "poly" and "sigmoid" kernels.
    affinity : str or callable, default="rbf"
        How to build W:

        - A kernel of `fastml.metrics.pairwise_kernels`, or a function of two rows. W is dense.
        - "nearest_neighbors": 1 if two rows are among each other's nearest, and ½ if only one is.
          W is sparse, so this is the choice for large data.
        - "precomputed": X is W, dense or sparse.
        - "precomputed_nearest_neighbors": the nearest rows by the distances that X holds.
    n_neighbors : int, default=10
        The neighbours of each row, itself included, if the affinity uses them.
    eigen_tol : float or "auto", default="auto"
        About the error of each unit eigenvector. "auto" is 1e-6, and 0 goes on to rounding.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default="kmeans"
        How to cluster the embedding: by k-means, by Yu and Shi's search for a rotation, or by a
        pivoted QR factorisation, which draws nothing at random.
    degree : float, default=3
        The power of the "poly" kernel.
    coef0 : float, default=1
        The constant of the "poly" and "sigmoid" kernels.
    kernel_params : dict, default=None
        More arguments for a callable `affinity`.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use, but one for a callable `affinity`.
    verbose : int, default=False
        1 shows progress bars.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row.
    affinity_matrix_ : ndarray or CSR matrix of shape (n_samples, n_samples)
        The affinities.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.cluster import SpectralClustering
    >>> angles = np.linspace(0, 2 * np.pi, 50, endpoint=False)
    >>> circle = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> model = SpectralClustering(2, affinity="nearest_neighbors", random_state=0)
    >>> labels = model.fit_predict(np.vstack([circle, 3 * circle]))
    >>> len(set(labels[:50])), len(set(labels[50:])), len(set(labels))
    (1, 1, 2)
    """

    _rules: ClassVar = {
        **SOLVER_RULES,
        "n_clusters": params.integer(1),
        "n_components": params.integer(1) | params.NONE,
        "n_init": params.integer(1),
        "gamma": params.real(0),
        "affinity": params.CALLABLE
        | params.one_of("nearest_neighbors", *PRECOMPUTED, *_BOUNDED_KERNELS, *_OTHER_KERNELS),
        "n_neighbors": params.integer(1),
        "assign_labels": params.one_of("kmeans", "discretize", "cluster_qr"),
        "degree": params.real(0),
        "coef0": params.real(ends="()"),
        "kernel_params": params.DICT | params.NONE,
    }
    _state: ClassVar = {
        **SpectralEstimator._state,
        "labels_": Array("i", ("rows",), into="rows"),
    }
    n_clusters: int
    n_components: int | None
    n_init: int
    gamma: float
    n_neighbors: int
    assign_labels: str
    degree: float
    coef0: float
    kernel_params: dict[str, Any] | None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        eigen_solver: str | None = None,
        n_components: int | None = None,
        random_state: Any = None,
        n_init: int = 10,
        gamma: float = 1.0,
        affinity: Any = "rbf",
        n_neighbors: int = 10,
        eigen_tol: float | str = "auto",
        assign_labels: str = "kmeans",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = False,
    ) -> None:
        keep_params(locals())

    def _kernel_matrix(self, X: Matrix, gamma: float, Y: Matrix | None = None) -> Floats:
        options = self.kernel_params or {}
        if not callable(self.affinity):
            options = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
        return pairwise_kernels(
            X, Y, metric=self.affinity, filter_params=True, n_jobs=self.n_jobs, **options
        )

    def _build_affinity(self, X: Matrix) -> Matrix:
        """Set `affinity_matrix_`, and return it as symmetric float64 weights."""
        if self.affinity in ("nearest_neighbors", "precomputed_nearest_neighbors"):
            n_neighbors = int(self.n_neighbors)
            self.affinity_matrix_ = self._neighbour_affinity(NearestNeighbors, X, n_neighbors)
            return self.affinity_matrix_
        if self.affinity == "precomputed":
            self.affinity_matrix_ = as_floats(X)
            return symmetric_weights(self.affinity_matrix_, self.n_jobs)
        require_dense_affinity(X.shape[0])
        X = X.astype(np.float64, copy=False)
        if self.affinity not in _BOUNDED_KERNELS:
            self.affinity_matrix_ = read_affinity(self._kernel_matrix(X, self.gamma), self.n_jobs)
            return symmetric_weights(self.affinity_matrix_, self.n_jobs)
        self.affinity_matrix_ = self._kernel_matrix(X, self.gamma)
        return resolved_kernel(self.affinity_matrix_, self._kernel_matrix, X, self.gamma)

    def _assign_labels(self, embedding: Floats, seed: int) -> Ints:
        embedding = embedding / abs(embedding).max()  # tiny degrees make it huge
        if self.assign_labels == "cluster_qr":
            return cluster_qr(embedding)
        if self.assign_labels == "discretize":
            return discretize(embedding, stream(seed, 1))
        model = KMeans(
            self.n_clusters,
            n_init=self.n_init,
            random_state=int(stream(seed, 1).integers(2**32)),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        return model.fit(embedding).labels_

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Cluster the rows.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features) or (n_samples, n_samples)
            The rows or, if `affinity` says so, their affinities or distances.
        y : None
            Not used.
        """
        rows = self._read_rows(X)
        if rows.shape[0] < self.n_clusters:
            raise ValueError(
                f"n_samples={rows.shape[0]} should be >= n_clusters={self.n_clusters}."
            )
        n_vectors = int(self.n_components or self.n_clusters)
        seed = params.draw_seed(self.random_state)
        embedding = self._embed(self._build_affinity(rows), n_vectors, seed, mixes_components=False)
        self.labels_ = self._assign_labels(embedding, seed)
        return self


def spectral_clustering(
    affinity: ArrayLike,
    *,
    n_clusters: int = 8,
    n_components: int | None = None,
    eigen_solver: str | None = None,
    random_state: Any = None,
    n_init: int = 10,
    eigen_tol: float | str = "auto",
    assign_labels: str = "kmeans",
    verbose: int = False,
    n_jobs: int | None = None,
) -> Ints:
    """Return the clusters of a graph's nodes, by `SpectralClustering` on given affinities.

    Parameters
    ----------
    affinity : array or sparse matrix of shape (n_samples, n_samples)
        The symmetric weights. The diagonal is ignored.
    n_clusters : int, default=8
        The number of clusters.
    n_components : int, default=None
        The number of eigenvectors. None is `n_clusters`.
    eigen_solver : {"arpack", "lobpcg", "amg"} or None, default=None
        A hint. All give LOBPCG with a multigrid preconditioner, or LAPACK on a small graph.
    random_state : int, RandomState or None, default=None
        The seed of the eigensolver's start, and of the assignment of labels.
    n_init : int, default=10
        The runs of k-means, of which the one with the lowest inertia is kept.
    eigen_tol : float or "auto", default="auto"
        About the error of each unit eigenvector. "auto" is 1e-6, and 0 goes on to rounding.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default="kmeans"
        How to cluster the embedding: by k-means, by a search for a rotation, or by pivoted QR.
    verbose : int, default=False
        1 shows progress bars.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.

    Returns
    -------
    ndarray of shape (n_samples,)
        The cluster of each node.

    Examples
    --------
    >>> from fastml.cluster import spectral_clustering
    >>> weights = [[0, 9, 1, 0], [9, 0, 0, 1], [1, 0, 0, 5], [0, 1, 5, 0]]
    >>> spectral_clustering(weights, n_clusters=2, assign_labels="cluster_qr").tolist()
    [1, 1, 0, 0]
    """
    settings = {name: value for name, value in locals().items() if name != "affinity"}
    return SpectralClustering(affinity="precomputed", **settings).fit(affinity).labels_
