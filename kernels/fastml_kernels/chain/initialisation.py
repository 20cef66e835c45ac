"""The initial parameters of Baum-Welch: clusters of observations, and the transitions among them.

Random parameters lie near a saddle point, at which all the states are alike, and EM needs tens of
iterations to leave it.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from fastml_kernels.chain.baum_welch import HMMParameters
from fastml_kernels.chain.emissions import CategoricalEmissions
from fastml_kernels.chain.inference import log_likelihood
from fastml_kernels.chain.pieces import SequencePlan
from fastml_kernels.cluster.kmeans.centres import labels_and_inertia
from fastml_kernels.data.probabilities import normalise_counts
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.mixture.covariances import has_full_matrices, pooled_covariances
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.mixture.initialisation import mixture_from_means
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.threads import check_interrupt, spans

# The steps whose bigrams are counted at once. Fewer take less memory, and more merge less often.
STEPS_PER_CHUNK = 2**20
# The iterations of a Brown clustering, and the maximum number of restarts. More are slower, and
# find better classes.
BROWN_N_ITER = 8
BROWN_MAX_N_INIT = 6
# The fraction of the symbols that may change class in an iteration. If all may, they oscillate.
UPDATE_FRACTION = 0.7
# It is added to counts, so that no probability starts at zero, where EM would leave it.
PSEUDOCOUNT = 0.1
# The candidates for the probability that a state emits a symbol of its own class.
PURITIES = (0.8, 0.55, 0.35, 0.2)
# A transition starts at no less than this fraction of its target's stationary probability.
MIN_TRANSITION_RATIO = 0.05
# The shapes of the gamma noise that breaks the symmetry between states. Larger is less noisy.
TRANSITION_NOISE_SHAPE = 5.0
EMISSION_NOISE_SHAPE = 2.0
# Hard clusters understate the variance of states that overlap, so it is multiplied by this.
VARIANCE_INFLATION = 2.0


def count_bigrams(codes: Ints, n_codes: int, bounds: Ints) -> Matrix:
    """Return a sparse matrix of how often code j follows code i within a sequence.

    A code of `n_codes` or more is a missing value.
    """
    counts = sparse.csr_array((n_codes, n_codes))
    for chunk in spans(len(codes) - 1, STEPS_PER_CHUNK):
        check_interrupt()
        chunk_codes = codes[chunk.start : chunk.stop + 1].astype(int)
        before, after = chunk_codes[:-1], chunk_codes[1:]
        is_bigram = (before < n_codes) & (after < n_codes)
        sequence_ends = bounds[(bounds > chunk.start) & (bounds <= chunk.stop)]
        is_bigram[sequence_ends - 1 - chunk.start] = False
        pairs, pair_counts = np.unique((before * n_codes + after)[is_bigram], return_counts=True)
        counts = counts + sparse.csr_array((pair_counts, divmod(pairs, n_codes)), counts.shape)
    return counts


def _brown_clustering(
    bigrams: Matrix, frequencies: Floats, n_classes: int, rng: np.random.Generator
) -> Floats:
    """Return the (n_symbols, n_classes) memberships of Brown classes, by the exchange algorithm.

    In each iteration, a batch of symbols moves to the classes that best predict their neighbours'
    classes. The most frequent symbols start in different classes. A class that ends up empty takes
    half of the membership of the largest.
    """
    n_symbols = len(frequencies)
    classes = rng.integers(n_classes, size=n_symbols)
    most_frequent = np.argsort(-frequencies, kind="stable")[:n_classes]
    classes[most_frequent] = np.arange(len(most_frequent))
    for _ in range(BROWN_N_ITER):
        check_interrupt()
        memberships = np.eye(n_classes)[classes]
        contexts = np.hstack([bigrams @ memberships, bigrams.T @ memberships])
        scores = contexts @ np.log(normalise_counts(memberships.T @ contexts, PSEUDOCOUNT)).T
        classes = np.where(rng.random(n_symbols) < UPDATE_FRACTION, scores.argmax(axis=1), classes)
    memberships = np.eye(n_classes)[classes]
    sizes = frequencies @ memberships
    for empty in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        memberships[:, empty] = memberships[:, largest] = memberships[:, largest] / 2
        sizes[empty] = sizes[largest] = sizes[largest] / 2
    return memberships


def _mutual_information(counts: Floats) -> float:
    joint = counts / counts.sum()
    return float((joint * np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))).sum())


def _candidate_parameters(
    class_bigrams: Floats, emission_counts: Floats, rng: np.random.Generator
) -> Iterator[HMMParameters]:
    """Yield an HMM for each of the `PURITIES`, all with about the bigram statistics of the data.

    Emissions of purity p shrink the dependence between neighbours by p², so the transitions'
    departure from independence is amplified by as much.
    """
    class_transition = normalise_counts(class_bigrams, 0)
    stationary = normalise_counts(class_bigrams.sum(axis=0), 0)
    class_emission = normalise_counts(emission_counts, 0)
    transition_noise = rng.gamma(TRANSITION_NOISE_SHAPE, size=class_bigrams.shape)
    emission_noise = rng.gamma(EMISSION_NOISE_SHAPE, size=class_emission.shape)
    background = normalise_counts((emission_counts.sum(axis=0) + PSEUDOCOUNT) * emission_noise, 0)
    for purity in PURITIES:
        amplified = stationary + (class_transition - stationary) / purity**2
        amplified = np.maximum(amplified, MIN_TRANSITION_RATIO * stationary)
        transition = normalise_counts(amplified * transition_noise, 0)
        emission = purity * class_emission + (1 - purity) * background
        yield HMMParameters(stationary, transition, emission)


def from_symbol_clusters(
    symbols: Ints, n_symbols: int, n_states: int, plan: SequencePlan, rng: np.random.Generator
) -> HMMParameters:
    """Return a categorical HMM whose states are classes of symbols with similar neighbours."""
    bigrams = count_bigrams(symbols, n_symbols, plan.bounds)
    frequencies = bigrams.sum(axis=0) + bigrams.sum(axis=1)
    seen = np.flatnonzero(frequencies) if bigrams.nnz else np.arange(n_symbols)
    bigrams = bigrams[seen][:, seen]
    frequencies = frequencies[seen] / 2 + PSEUDOCOUNT

    def class_bigrams(memberships: Floats) -> Floats:
        return memberships.T @ (bigrams @ memberships) + PSEUDOCOUNT

    def score(candidate: HMMParameters) -> float:
        model = CategoricalEmissions(candidate.emission, symbols)
        return log_likelihood(candidate.chain(), model, plan)

    # A clustering's cost follows the distinct bigrams, so restarts are cheap if they repeat often.
    n_init = np.clip(len(symbols) // (1 + bigrams.nnz), 1, BROWN_MAX_N_INIT)
    clusterings = (_brown_clustering(bigrams, frequencies, n_states, rng) for _ in range(n_init))
    best = max(clusterings, key=lambda clustering: _mutual_information(class_bigrams(clustering)))
    emission_counts = np.zeros((n_states, n_symbols))
    emission_counts[:, seen] = best.T * frequencies
    return max(_candidate_parameters(class_bigrams(best), emission_counts, rng), key=score)


def _from_labels(labels: Ints, gaussians: Gaussians, plan: SequencePlan) -> HMMParameters:
    """Return the HMM with these emissions, and the smoothed transitions between the labels."""
    counts = count_bigrams(labels, gaussians.n_components, plan.bounds).toarray()
    start = normalise_counts(counts.sum(axis=1), 1)
    return HMMParameters(start, normalise_counts(counts, 1), gaussians)


def from_row_clusters(
    X: Floats, means: Floats, covariance_type: str, min_covar: Floats, plan: SequencePlan
) -> HMMParameters:
    """Return a Gaussian HMM whose states are the rows nearest to each mean. X is complete."""
    source = ArrayRows(X, None, plan.n_jobs, float)
    mixture = mixture_from_means(source, means, covariance_type, np.maximum(min_covar, 1e-300))
    gaussians = Gaussians(means, VARIANCE_INFLATION * mixture.components.covariances)
    return _from_labels(labels_and_inertia(source, means)[0], gaussians, plan)


def from_incomplete_rows(
    X: Floats,
    centres: Floats,
    feature_means: Floats,
    covariance_type: str,
    min_covar: Floats,
    plan: SequencePlan,
) -> HMMParameters:
    """Do as `from_row_clusters` where X has missing values, and start with no correlations.

    EM imputes a missing value from its state, so a feature that is mostly missing moves slowly
    from where it starts. Its means and variances therefore come from the observed values alone.
    """
    n_states, n_features = centres.shape
    is_observed = ~np.isnan(X)
    imputed = ArrayRows(np.where(is_observed, X, feature_means), None, plan.n_jobs, float)
    labels = np.where(is_observed.any(axis=1), labels_and_inertia(imputed, centres)[0], n_states)
    means = np.empty((n_states, n_features))
    variances = np.empty((n_states, n_features))
    for j in range(n_features):
        check_interrupt()
        states = labels[is_observed[:, j]]
        values = X[is_observed[:, j], j] - feature_means[j]
        counts = np.bincount(states, minlength=n_states)
        state_means = np.bincount(states, values, n_states) / np.maximum(counts, 1)
        sum_squares = np.bincount(states, (values - state_means[states]) ** 2, n_states)
        # Each state gets one pseudo-observation of the pooled variance, so that none is zero.
        pooled_variance = sum_squares.sum() / max(1, len(values))
        means[:, j] = feature_means[j] + state_means
        variances[:, j] = (sum_squares + pooled_variance) / (counts + 1)
    # EM undoes the inflation only as fast as a feature is observed.
    inflation = 1 + (VARIANCE_INFLATION - 1) * is_observed.mean(axis=0)
    covariances = inflation * variances + np.maximum(min_covar, 1e-300)
    if has_full_matrices(covariance_type):
        covariances = covariances[:, None] * np.eye(n_features)
    covariances = pooled_covariances(covariances, np.ones(n_states), covariance_type, covariances)
    return _from_labels(labels, Gaussians(means, covariances, has_missing=True), plan)
