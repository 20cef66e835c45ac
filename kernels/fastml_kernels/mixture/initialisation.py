"""The initial parameters of EM, for Gaussian and binomial mixtures and for Gaussian emissions."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.convergence import StoppingRule
from fastml_kernels.cluster.kmeans.lloyd import lloyd
from fastml_kernels.cluster.kmeans.restarts import best_run
from fastml_kernels.cluster.kmeans.sampling import stratified_sample
from fastml_kernels.cluster.kmeans.seeding import kmeans_plusplus, kmeans_plusplus_runs, random_rows
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.data.rows import ArrayRows, Block, RowSource
from fastml_kernels.mixture.covariances import has_full_matrices, pooled_covariances
from fastml_kernels.mixture.em_steps import gaussian_m_step
from fastml_kernels.mixture.gaussian_passes import labelled_moments
from fastml_kernels.mixture.gaussians import Gaussians, Scatter, diagonals, outer_products
from fastml_kernels.mixture.passes import Assignment, Mixture, accumulate_statistics, one_hot
from fastml_kernels.runtime.arrays import Floats, Matrix, Scratch
from fastml_kernels.runtime.streams import stream

INIT_METHODS = ("kmeans", "k-means++", "random", "random_from_data")
# scikit-learn's defaults for k-means.
KMEANS_MAX_ITER = 300
KMEANS_TOL = 1e-4
# The size of the subsample and the restarts of `sample_centres`. More give better centres, later.
SAMPLES_PER_CENTRE = 2**10
KMEANS_N_INIT = 10


class GivenParameters(NamedTuple):
    """The initial parameters that the user gave. Each is None if it was not given."""

    weights: Floats | None
    means: Floats | None
    covariances: Floats | None


def _identity_covariances(means: Floats, covariance_type: str) -> Floats:
    n_components, n_features = means.shape
    if has_full_matrices(covariance_type):
        return np.tile(np.eye(n_features), (n_components, 1, 1))
    return np.ones((n_components, n_features))


def _scatter_of_assignment(
    source: RowSource, assign: Assignment, means: Floats, identity: Floats, reg_covar: Any
) -> Scatter:
    """Return the scatter of the samples under an assignment, with `means` as the origins."""
    scratch = Scratch()
    _, scatter = Gaussians(
        means.astype(float), identity, precision_cholesky=identity
    ).stable_scatter(
        lambda gaussians: accumulate_statistics(source, gaussians, assign, scratch), reg_covar
    )
    return scatter


def mixture_from_means(
    source: RowSource, means: Floats, covariance_type: str, reg_covar: Any
) -> Mixture:
    """Return a mixture with these means, and the weights and covariances of the nearest samples."""
    # The nearest mean has the highest density among equal spherical Gaussians. Their width follows
    # the closest means: were it set by a distant one, the close ones' densities would round alike.
    widest_feature = np.ptp(means, axis=0).argmax()
    spacings = np.diff(np.unique(means[:, widest_feature]))
    std = max(spacings.min(), 1e-50 * spacings.max()) if len(spacings) else 1.0
    spherical = Gaussians(means, np.full(means.shape, float(std) ** 2 or 1.0))
    scratch = Scratch()

    def assign_to_nearest(first_row: int, X: Matrix) -> tuple[Floats, float]:
        labels = spherical.log_densities(X, scratch)[:, : len(X)].argmax(axis=0)
        return one_hot(labels, len(means)), 0.0

    identity = _identity_covariances(means, covariance_type)
    clusters = _scatter_of_assignment(source, assign_to_nearest, means, identity, reg_covar)
    # Take the scatter about the given means, not about the clusters' own.
    offsets = np.sqrt(clusters.counts)[:, None] * (clusters.means - means)
    sum_squares = clusters.sum_squares + outer_products(offsets, has_full_matrices(covariance_type))
    # Each component gets one pseudo-sample of the average scatter, so that none is singular.
    sum_squares += sum_squares.sum(axis=0) / source.shape[0]
    scatter = Scatter(clusters.counts + 1, means, sum_squares)
    return gaussian_m_step(scatter, covariance_type, reg_covar, identity)


def _mixture_from_method(
    source: RowSource,
    n_components: int,
    covariance_type: str,
    reg_covar: Any,
    method: str,
    rng: np.random.Generator,
) -> Mixture:
    """Return the M-step of the initial responsibilities of one of the `INIT_METHODS`."""
    if method in ("kmeans", "k-means++"):
        means = kmeans_plusplus(source, n_components, rng).centres
    else:
        means = random_rows(source, n_components, rng)
    if method == "kmeans":
        clustering = lloyd(source, means, KMEANS_MAX_ITER, KMEANS_TOL)
        means = clustering.centres
        labels = source.beside(clustering.labels)
    seed = int(rng.integers(2**63))

    def assign_at_random(first_row: int, X: Matrix) -> tuple[Floats, float]:
        draws = stream(seed, first_row).random((n_components, len(X)))
        return draws / draws.sum(axis=0), 0.0

    identity = _identity_covariances(means, covariance_type)
    if method == "kmeans":
        clusters = Gaussians(means, identity, precision_cholesky=identity)
        _, scatter = clusters.stable_scatter(
            lambda gaussians: (None, labelled_moments(source, gaussians, labels)), reg_covar
        )
    elif method == "random":
        scatter = _scatter_of_assignment(source, assign_at_random, means, identity, reg_covar)
    else:  # each component has only the sample at its mean
        scatter = Scatter(np.ones(n_components), means.astype(float), np.zeros_like(identity))
    return gaussian_m_step(scatter, covariance_type, reg_covar, identity)


def initial_gaussian_mixture(
    source: RowSource,
    given: GivenParameters,
    n_components: int,
    covariance_type: str,
    reg_covar: Any,
    method: str,
    rng: np.random.Generator,
) -> Mixture:
    """Return a mixture with the given parameters. The `method` supplies the missing ones."""
    weights, means, covariances = given
    if weights is not None and means is not None and covariances is not None:
        return Mixture(weights, Gaussians(means, covariances))
    if means is not None and method == "kmeans":
        default = mixture_from_means(source, means, covariance_type, reg_covar)
    else:
        default = _mixture_from_method(
            source, n_components, covariance_type, reg_covar, method, rng
        )
    gaussians = default.components
    if means is not None or covariances is not None:
        gaussians = Gaussians(
            gaussians.means if means is None else means,
            gaussians.covariances if covariances is None else covariances,
        )
    return Mixture(default.weights if weights is None else weights, gaussians)


def initial_success_probabilities(
    source: RowSource, n_components: int, n_trials: Floats, rng: np.random.Generator
) -> Floats:
    """Return the success rates of k-means++ seeds, each shrunk towards the mean at random.

    The shrinkage keeps them off 0 and 1, which EM could never leave.
    """
    n_samples, n_features = source.shape
    totals = source.total(lambda block: block.X.sum(axis=0, dtype=float), source.size)
    seeds = kmeans_plusplus(source, min(n_components, n_samples), rng).centres
    seeds = np.resize(seeds, (n_components, n_features))
    shrinkage = rng.uniform(0.25, 0.5, seeds.shape)
    return (shrinkage * (totals + 0.5) / (n_samples + 1) + (1 - shrinkage) * seeds) / n_trials


def _subsample(source: RowSource, n_clusters: int, rng: np.random.Generator) -> RowSource:
    """Return the samples farthest from rough centres, and a weighted uniform sample of the rest.

    A uniform sample alone would miss a rare cluster.
    """
    n_samples = source.shape[0]
    size = SAMPLES_PER_CENTRE * n_clusters
    rows = np.sort(rng.choice(n_samples, size, replace=False))
    rough_centres = kmeans_plusplus(source.part(rows, np.ones(size)), n_clusters, rng).centres
    return stratified_sample(source, rows, np.ones(size), rough_centres)


def sample_centres(
    X: Floats, feature_means: Floats, n_clusters: int, rng: np.random.Generator, n_jobs: int | None
) -> Floats:
    """Return the k-means centres of a subsample of X.

    Samples with no observed value are dropped, and other missing values take the `feature_means`.
    """
    if np.isnan(max_abs(X, n_jobs)):
        X = X[~np.isnan(X).all(axis=1)].astype(float, copy=False)
        np.copyto(X, feature_means, where=np.isnan(X))
    if len(X) < n_clusters:
        raise ValueError(
            f"n_samples={len(X)} should be >= n_components={n_clusters}, not counting the samples "
            "whose values are all missing."
        )

    def initial_centres(subsample: RowSource, rngs: list[np.random.Generator]) -> Floats:
        return kmeans_plusplus_runs(subsample, n_clusters, rngs)

    source: RowSource = ArrayRows(X, None, n_jobs, float)
    if len(X) > SAMPLES_PER_CENTRE * n_clusters:
        source = _subsample(source, n_clusters, rng)
    seed = int(rng.integers(2**63))
    rule = StoppingRule(KMEANS_MAX_ITER, KMEANS_TOL)
    return best_run(source, initial_centres, n_clusters, KMEANS_N_INIT, seed, rule).centres


def data_covariances(
    source: RowSource,
    feature_means: Floats,
    feature_variances: Floats,
    n_components: int,
    covariance_type: str,
    reg_covar: Floats,
) -> Floats:
    """Return the covariance of all the data for each component, with `reg_covar` added."""
    n_samples, n_features = source.shape

    def block_scatter(block: Block) -> Floats:
        centred = np.nan_to_num(block.X - feature_means)
        return centred.T @ centred

    if has_full_matrices(covariance_type):
        covariance = source.total(block_scatter, source.size * n_features)[None] / n_samples
    else:
        covariance = feature_variances[None].copy()
    diagonals(covariance)[:] = feature_variances + reg_covar
    pooled = pooled_covariances(covariance, np.ones(1), covariance_type, covariance)
    return pooled.repeat(n_components, axis=0)
