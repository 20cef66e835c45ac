"""What the spectral methods share: matrices of affinities, and the embedding of one."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.checks import check_finite, check_products
from fastml._base.estimator import Estimator
from fastml._base.schema import for_users, learn
from fastml._base.state import Rows, Value
from fastml._shared.metric_input import check_graph_format
from fastml._shared.neighbour_graph import cheapest_algorithm
from fastml._warnings import warn
from fastml_kernels.linalg.symmetry import symmetrised
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import thread_count
from fastml_kernels.spectral.eigenmaps import PRECISE_TOL, lowest_eigenpairs
from fastml_kernels.spectral.graph import undirected_neighbours
from fastml_kernels.spectral.lobpcg import StoppingRule

PRECOMPUTED = ("precomputed", "precomputed_nearest_neighbors")
SOLVER_RULES = {
    "eigen_solver": params.one_of("arpack", "lobpcg", "amg") | params.NONE,
    "eigen_tol": params.real(0) | params.one_of("auto"),
    "random_state": params.RANDOM_STATE,
    "n_jobs": params.N_JOBS,
    "verbose": params.VERBOSE,
}
# Most graphs take 15 to 40 iterations.
MAX_ITER = 2000
# An asymmetry below this fraction of the largest affinity is rounding, and gets no warning.
ROUNDING_ASYMMETRY = 1e-6
# A few edges decide a weak cut, so the graph is exact up to so many rows, and then nearly so.
MAX_EXACT_ROWS, RECALL = 20_000, 0.99
# The peak while the neighbours are found and their graph is made undirected.
BYTES_PER_NEIGHBOUR = 40
# Affinities that are all nearer to 1 than this keep too few digits of the distances.
MIN_SPREAD, MAX_GAMMA = 1e-6, 1e290


class SpectralEstimator(Estimator):
    """An estimator that embeds the graph of its rows' affinities."""

    _state: ClassVar[dict[str, Any]] = {
        "affinity_matrix_": Rows(("rows", "rows")),
        "_n_columns": Value(int, length_of="columns"),
    }
    affinity: Any
    eigen_tol: float | str
    random_state: Any
    verbose: int
    affinity_matrix_: Matrix

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.affinity in PRECOMPUTED
        return tags

    def _read_rows(self, X: Any) -> Matrix:
        if self.affinity == "precomputed_nearest_neighbors":
            check_graph_format(X, "precomputed")
        rows = self._checked(self._learn_columns(X))
        _check_two_rows(rows)
        self._n_columns = rows.shape[1]
        return rows

    def _neighbour_affinity(self, search_class: Any, X: Matrix, n_neighbors: int) -> Matrix:
        """Return ½·(A + Aᵀ), where A joins each row to its nearest, of which it is itself one."""
        n_rows = X.shape[0]
        if n_neighbors > n_rows:
            raise ValueError(
                f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {n_neighbors} and X "
                f"has {n_rows} rows. Lower n_neighbors."
            )
        require_memory(
            BYTES_PER_NEIGHBOUR * n_rows * n_neighbors,
            f"A graph of {n_neighbors:,} neighbours for each of {n_rows:,} rows",
            "Set n_neighbors lower: 10 to 50 is usual.",
        )
        metric = "precomputed" if self.affinity in PRECOMPUTED else "euclidean"
        algorithm = cheapest_algorithm(X, n_neighbors, metric)
        options = {"algorithm": algorithm, "n_jobs": self.n_jobs, "verbose": self.verbose}
        recall = 1.0 if n_rows <= MAX_EXACT_ROWS else RECALL
        search = search_class(metric=metric, recall=recall, **options).fit(X)
        if algorithm == "approximate" and n_neighbors > 1:  # it is quicker on the fitted rows
            others = search.kneighbors(None, n_neighbors - 1, return_distance=False)
            nearest = np.column_stack([np.arange(n_rows), others])
        else:
            nearest = search.kneighbors(X, n_neighbors, return_distance=False)
        n_threads = thread_count(self.n_jobs, 100 * nearest.size)
        return for_users(undirected_neighbours(nearest, n_threads))

    def _embed(self, W: Matrix, n_vectors: int, seed: int, mixes_components: bool) -> Floats:
        return eigenvectors(
            W,
            n_vectors,
            seed,
            eigen_tol=self.eigen_tol,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
            mixes_components=mixes_components,
        )


def _check_two_rows(X: Matrix) -> None:
    if X.shape[0] < 2:
        raise ValueError(f"Found {X.shape[0]} sample, while a minimum of 2 is required.")


def require_dense_affinity(n_rows: int, bytes_per_value: int = 8) -> None:
    """Refuse a kernel's matrix that cannot fit in memory."""
    require_memory(
        bytes_per_value * n_rows**2,
        f"The dense affinity matrix of {n_rows:,} rows",
        "Use affinity='nearest_neighbors', whose graph is sparse.",
    )


def resolved_kernel(W: Floats, kernel: Callable[..., Floats], X: Matrix, gamma: float) -> Floats:
    """Return W = exp(−gamma·d), or the same for a larger gamma if all its values are nearly 1.

    It is then 1 − gamma·d, whose Laplacian has the same eigenvectors for any gamma, to first order.
    `kernel(X, gamma, Y)` gives such a matrix. Its first row spans at least half of the diameter.
    """
    raised, spread = gamma, 1 - W[0].min()
    while spread < MIN_SPREAD:
        if not 0 < raised < MAX_GAMMA:  # the rows are all equal, or gamma is zero
            return W
        raised *= 4 if spread else 1e9
        spread = 1 - kernel(X[:1], raised, X).min()
    if raised == gamma:
        return W
    require_dense_affinity(len(W), 16)
    return kernel(X, raised, None)


def read_affinity(matrix: Any, n_jobs: int | None) -> Matrix:
    """Return a user's affinities as a float matrix, dense or CSR, if they are finite."""
    matrix, schema = learn(matrix, name="affinity")
    check_products(check_finite(matrix, schema, n_jobs, name="affinity"), "the affinity")
    _check_two_rows(matrix)
    return as_floats(matrix)


def as_floats(matrix: Matrix) -> Matrix:
    """Return a matrix in float32 if it is so, and else in float64."""
    dtype = np.float32 if matrix.dtype.type is np.float32 else np.float64
    return for_users(matrix.astype(dtype, copy=False))


def symmetric_weights(affinity: Matrix, n_jobs: int | None) -> Matrix:
    """Return the mean of a user's affinities and their transpose. Warn if they clearly differ."""
    if affinity.shape[0] != affinity.shape[1]:
        raise ValueError(f"The affinity matrix must be square. Its shape is {affinity.shape}.")
    W, asymmetry = symmetrised(affinity, thread_count(n_jobs, 20 * affinity.size))
    if asymmetry and asymmetry > ROUNDING_ASYMMETRY * max(affinity.max(), -affinity.min()):
        warn("Array is not symmetric: the affinities are averaged with their transpose.")
    return W


def eigenvectors(
    W: Matrix,
    n_vectors: int,
    seed: int,
    *,
    eigen_tol: Any,
    n_jobs: int | None,
    verbose: int,
    mixes_components: bool,
    normalised: bool = True,
) -> Floats:
    """Return the lowest eigenvectors of the Laplacian of symmetric float64 weights, as columns.

    There are no more than the rows.
    """
    n_vectors = min(n_vectors, W.shape[0])
    require_memory(32 * W.shape[0] * n_vectors, f"An embedding of {n_vectors:,} components")
    rule = StoppingRule(PRECISE_TOL if eigen_tol == "auto" else float(eigen_tol), MAX_ITER)
    with progress("eigenvectors", 0, verbose) as advance:
        found = lowest_eigenpairs(
            W,
            n_vectors,
            rule,
            stream(seed),
            thread_count(n_jobs),
            normalised=normalised,
            mixes_components=mixes_components,
            advance=advance,
        )
    if 2 * found.n_isolated > W.shape[0]:
        warn(
            f"{found.n_isolated:,} of the {W.shape[0]:,} rows have no affinity to any other, so "
            "the result says nothing of them. Raise n_neighbors, or lower gamma."
        )
    if not found.converged:
        message = f"The eigenvectors did not converge in {MAX_ITER} iterations. Raise eigen_tol."
        warn(message, ConvergenceWarning)
    return found.vectors
