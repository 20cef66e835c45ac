"""Where Baum-Welch starts: from clusters of the observations, and the transitions between them.

Random parameters lie near a saddle point, at which all states are alike, and EM needs tens of
iterations to leave it.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from fastml_kernels.chain.baum_welch import Model
from fastml_kernels.chain.emissions import STEPS_PER_CALL, Symbols
from fastml_kernels.chain.inference import log_total
from fastml_kernels.chain.pieces import Plan
from fastml_kernels.cluster.kmeans.centres import labels_and_inertia
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.mixture.covariances import pooled
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.mixture.probabilities import conditional
from fastml_kernels.mixture.starts import around
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.threads import check_interrupt, spans

# The rounds of a clustering of symbols, and the most clusterings to choose from.
N_ROUNDS, MAX_RUNS = 8, 6
# The fraction of the symbols that may move in a round. If all do, they swap back and forth.
MOVING = 0.7
# Added to counts, so that no probability starts at zero, where EM would leave it.
PSEUDOCOUNT = 0.1
# The probabilities, each of which is tried, that a state emits a symbol of its own cluster.
PURITIES = (0.8, 0.55, 0.35, 0.2)
# A transition starts at no less than this fraction of its target's frequency.
LEAST_LIFT = 0.05
# Shapes of the gamma noise that tells states of one cluster apart. Larger is quieter.
TRANSITION_NOISE, EMISSION_NOISE = 5.0, 2.0
# Clusters are cut apart where states overlap, so a state starts with so many times their variance.
WIDENING = 2.0


def count_bigrams(codes: Ints, n_codes: int, bounds: Ints) -> Matrix:
    """Return how often code j follows code i within a sequence. Larger codes are missing values."""
    counts = sparse.csr_array((n_codes, n_codes))
    for cut in spans(len(codes) - 1, STEPS_PER_CALL):
        check_interrupt()
        steps = codes[cut.start : cut.stop + 1].astype(int)
        before, after = steps[:-1], steps[1:]
        is_pair = (before < n_codes) & (after < n_codes)
        is_pair[bounds[(bounds > cut.start) & (bounds <= cut.stop)] - 1 - cut.start] = False
        pairs, found = np.unique((before * n_codes + after)[is_pair], return_counts=True)
        counts = counts + sparse.csr_array((found, divmod(pairs, n_codes)), counts.shape)
    return counts


def _cluster_symbols(
    bigrams: Matrix, frequencies: Floats, k: int, random: np.random.Generator
) -> Floats:
    """Return (symbols, k) memberships of Brown's classes, by batches of the exchange algorithm.

    Each symbol moves to the class that best predicts its neighbours' classes. The k most frequent
    symbols start apart. A class that ends empty takes half of the largest.
    """
    n_symbols = len(frequencies)
    classes = random.integers(k, size=n_symbols)
    classes[np.argsort(-frequencies, kind="stable")[:k]] = np.arange(min(k, n_symbols))
    for _ in range(N_ROUNDS):
        check_interrupt()
        members = np.eye(k)[classes]
        neighbours = np.hstack([bigrams @ members, bigrams.T @ members])
        scores = neighbours @ np.log(conditional(members.T @ neighbours, PSEUDOCOUNT)).T
        classes = np.where(random.random(n_symbols) < MOVING, scores.argmax(axis=1), classes)
    members = np.eye(k)[classes]
    sizes = frequencies @ members
    for empty in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        members[:, empty] = members[:, largest] = members[:, largest] / 2
        sizes[empty] = sizes[largest] = sizes[largest] / 2
    return members


def _mutual_information(counts: Floats) -> float:
    joint = counts / counts.sum()
    return float((joint * np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))).sum())


def _blurred(pairs: Floats, emitted: Floats, random: np.random.Generator) -> Iterator[Model]:
    """Yield models of about the same bigrams, given the classes' counts of pairs and of symbols.

    Emissions of purity p shrink the dependence between neighbours by p², so the transitions'
    departure from independence is stretched by as much.
    """
    transitions, stationary = conditional(pairs, 0), conditional(pairs.sum(axis=0), 0)
    own, noise = conditional(emitted, 0), random.gamma(TRANSITION_NOISE, size=pairs.shape)
    frequencies = emitted.sum(axis=0) + PSEUDOCOUNT
    background = conditional(frequencies * random.gamma(EMISSION_NOISE, size=own.shape), 0)
    for purity in PURITIES:
        stretched = stationary + (transitions - stationary) / purity**2
        stretched = np.maximum(stretched, LEAST_LIFT * stationary)
        emissions = purity * own + (1 - purity) * background
        yield Model(stationary, conditional(stretched * noise, 0), emissions)


def from_symbol_clusters(
    symbols: Ints, n_symbols: int, k: int, plan: Plan, random: np.random.Generator
) -> Model:
    """Return a model whose states are classes of symbols that have like neighbours.

    The clustering sees only distinct bigrams, so it is run again where they repeat often.
    """
    bigrams = count_bigrams(symbols, n_symbols, plan.bounds)
    frequencies = bigrams.sum(axis=0) + bigrams.sum(axis=1)
    seen = np.flatnonzero(frequencies) if bigrams.nnz else np.arange(n_symbols)
    bigrams, frequencies = bigrams[seen][:, seen], frequencies[seen] / 2 + PSEUDOCOUNT

    def pairs_of(members: Floats) -> Floats:
        return members.T @ (bigrams @ members) + PSEUDOCOUNT

    n_runs = np.clip(len(symbols) // (1 + bigrams.nnz), 1, MAX_RUNS)
    runs = (_cluster_symbols(bigrams, frequencies, k, random) for _ in range(n_runs))
    members = max(runs, key=lambda members: _mutual_information(pairs_of(members)))
    emitted = np.zeros((k, n_symbols))
    emitted[:, seen] = members.T * frequencies
    return max(
        _blurred(pairs_of(members), emitted, random),
        key=lambda model: log_total(model.chain(), Symbols(model.emissions, symbols), plan),
    )


def _of_labels(labels: Ints, gaussians: Gaussians, plan: Plan) -> Model:
    k = gaussians.n_components
    pairs = count_bigrams(labels, k, plan.bounds).toarray()
    return Model(conditional(pairs.sum(axis=1), 1), conditional(pairs, 1), gaussians)


def from_row_clusters(X: Floats, means: Floats, kind: str, floor: Floats, plan: Plan) -> Model:
    """Return a model whose states are the rows nearest to each mean. X has no missing values."""
    source = ArrayRows(X, None, plan.n_jobs, float)
    _, clusters = around(source, means, kind, np.maximum(floor, 1e-300))
    gaussians = Gaussians(means, WIDENING * clusters.covariances)
    return _of_labels(labels_and_inertia(source, means)[0], gaussians, plan)


def from_incomplete_rows(
    X: Floats, means: Floats, centre: Floats, kind: str, floor: Floats, plan: Plan
) -> Model:
    """Return the like of `from_row_clusters`, from the observed values and with no correlations.

    EM fills a missing value in from its state, so a column that is mostly missing moves slowly
    from where it starts.
    """
    (k, d), is_observed = means.shape, ~np.isnan(X)
    filled = ArrayRows(np.where(is_observed, X, centre), None, plan.n_jobs, float)
    labels = np.where(is_observed.any(axis=1), labels_and_inertia(filled, means)[0], k)
    means, variances = np.empty((k, d)), np.empty((k, d))
    for j in range(d):
        check_interrupt()
        states, values = labels[is_observed[:, j]], X[is_observed[:, j], j] - centre[j]
        counts = np.bincount(states, minlength=k)
        shifts = np.bincount(states, values, k) / np.maximum(counts, 1)
        squares = np.bincount(states, (values - shifts[states]) ** 2, k)
        average = squares.sum() / max(1, len(values))  # one such row each, so that none is flat
        means[:, j], variances[:, j] = centre[j] + shifts, (squares + average) / (counts + 1)
    widening = 1 + (WIDENING - 1) * is_observed.mean(axis=0)  # as much as EM can soon undo
    variances = widening * variances + np.maximum(floor, 1e-300)
    own = variances[:, None] * np.eye(d) if kind in ("full", "tied") else variances
    return _of_labels(labels, Gaussians(means, pooled(own, np.ones(k), kind, own), True), plan)
