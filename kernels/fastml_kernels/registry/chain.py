"""Entries for inference on chains.

Short sequences are checked against listing every path. One long sequence is checked against the
textbook's recursions: at the larger size it is split into pieces, which reaches the hand-over
between them, the recentring of the trellis and the chunks of the transition sums.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.chain import inference
from fastml_kernels.chain.baum_welch import HMMParameters
from fastml_kernels.chain.crf import (
    CRFFeatures,
    CRFPotentials,
    EmpiricalSums,
    FeatureLayout,
    extract_features,
)
from fastml_kernels.chain.crf_loss import CRFLoss
from fastml_kernels.chain.emissions import CategoricalEmissions, GaussianEmissions
from fastml_kernels.chain.pieces import SequencePlan
from fastml_kernels.chain.sampling import sample_states
from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.reference import chain as reference
from fastml_kernels.reference.mixture import gaussian_log_densities
from fastml_kernels.registry.entry import Entry, blobs, mostly_zeros
from fastml_kernels.registry.mixture import broad_gaussians
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas

N_STATES, N_SYMBOLS, N_FEATURES, N_LABELS = 19, 7, 3, 9
MAX_SHORT_LENGTH = 3


def _short_lengths(rng: np.random.Generator, size: int) -> Ints:
    ends = rng.integers(1, MAX_SHORT_LENGTH + 1, size).cumsum()
    return np.diff(np.concatenate([[0], ends[ends < size], [size]]))


def _categorical_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    start, *transition = rng.dirichlet(np.ones(N_STATES), N_STATES + 1)
    hmm = HMMParameters(start, np.array(transition), rng.dirichlet(np.ones(N_SYMBOLS), N_STATES))
    return hmm, rng.integers(N_SYMBOLS, size=size), _short_lengths(rng, size)


def _gaussian_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return a left-to-right HMM, and data with missing values and outliers that defeat scaling."""
    hmm, _, lengths = _categorical_sample(rng, size, dtype)
    X = blobs(rng, size, N_FEATURES, dtype)
    X[::5] *= 60
    X[rng.random(X.shape) < 0.1] = np.nan
    transition = np.triu(hmm.transition)
    transition /= transition.sum(axis=1, keepdims=True)
    gaussians = Gaussians(*broad_gaussians(rng, N_STATES, N_FEATURES, False), has_missing=True)
    return HMMParameters(hmm.start, transition, gaussians), X, lengths


def _complete_gaussian_sample(
    is_full: bool, rng: np.random.Generator, size: int, dtype: Any
) -> tuple[Any, ...]:
    """Without missing values the pass is compiled. Outliers send some sequences to log space."""
    hmm, X, _ = _gaussian_sample(rng, size, dtype)
    gaussians = Gaussians(*broad_gaussians(rng, N_STATES, N_FEATURES, is_full))
    lengths = np.append(_short_lengths(rng, size - size // 4), size // 4)
    return hmm._replace(emission=gaussians), np.nan_to_num(X), lengths[lengths > 0]


def _long_categorical_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    hmm, symbols, _ = _categorical_sample(rng, 2 * size, dtype)
    return hmm, symbols, np.array([len(symbols)])


def _long_gaussian_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """The last state may return to any other, so that the path does not settle in it."""
    hmm, X, _ = _gaussian_sample(rng, 2 * size, dtype)
    hmm.transition[-1] = hmm.start
    return hmm, X, np.array([len(X)])


def _run(driver: Callable[..., Any], hmm: HMMParameters, data: Any, lengths: Ints) -> Any:
    model = (CategoricalEmissions if data.ndim == 1 else GaussianEmissions)(hmm.emission, data)
    with single_threaded_blas:
        return driver(hmm.chain(), model, SequencePlan(lengths, N_STATES))


def _run_reference(method: Callable[..., Any], hmm: HMMParameters, data: Any, lengths: Ints) -> Any:
    if data.ndim == 1:
        log_emission = np.log(hmm.emission.T[data])
    else:
        log_emission = gaussian_log_densities(data, hmm.emission.means, hmm.emission.covariances)
    log_start, log_transition = safe_log(hmm.start), safe_log(hmm.transition)
    return reference.for_each_sequence(method, lengths, log_start, log_transition, log_emission)


def _expected_counts(hmm: HMMParameters, data: Any, lengths: Ints) -> tuple[Any, ...]:
    counts = _run(inference.expected_counts, hmm, data, lengths)
    if data.ndim == 1:
        emission_counts = counts.statistics[:N_SYMBOLS, :N_STATES]
    else:
        emission_counts = counts.statistics.counts
    return counts.log_likelihood, counts.starts, counts.transitions, emission_counts


def _reference_counts(
    method: Callable[..., Any], hmm: HMMParameters, data: Any, lengths: Ints
) -> tuple[Any, ...]:
    log_likelihood, gamma, xi = _run_reference(method, hmm, data, lengths)
    is_counted = np.eye(N_SYMBOLS)[data].T if data.ndim == 1 else ~np.isnan(data).all(axis=1)
    starts = gamma[lengths.cumsum() - lengths].sum(axis=0)
    return log_likelihood, starts, xi.sum(axis=0), is_counted @ gamma


def _sample_states(hmm: HMMParameters, data: Ints, lengths: Ints) -> Ints:
    return sample_states(hmm.start, hmm.transition, len(data), np.random.default_rng(0))


def _reference_sample_states(hmm: HMMParameters, data: Ints, lengths: Ints) -> Ints:
    uniforms = np.random.default_rng(0).random(len(data))
    return reference.sample_states(hmm.start, hmm.transition, uniforms)


def _crf_sample(
    has_edges: bool, rng: np.random.Generator, size: int, dtype: Any
) -> tuple[Any, ...]:
    """The first attributes are dense and the last are sparse. Every third may have edges too."""
    X = np.hstack([mostly_zeros(rng, size, 5, dtype), np.eye(size, 8, dtype=dtype)])
    labels = rng.integers(N_LABELS, size=size)
    lengths = _short_lengths(rng, size)
    is_edge_attribute = (np.arange(X.shape[1]) % 3 == 0) & has_edges
    features, empirical = extract_features(
        sparse.csr_array(X, dtype=float), labels, lengths, N_LABELS, is_edge_attribute
    )
    return X, labels, lengths, features, empirical, rng.normal(size=len(empirical.sums))


def _crf_loss(
    X: Floats,
    labels: Ints,
    lengths: Ints,
    features: CRFFeatures,
    empirical: EmpiricalSums,
    weights: Floats,
) -> tuple[float, Floats]:
    tokens = sparse.csr_array(X, dtype=float)
    layout = FeatureLayout(features, X.shape[1], N_LABELS)
    loss = CRFLoss(layout, features, empirical, tokens, layout.plan(tokens, lengths, None), c2=0.0)
    with single_threaded_blas:
        value, gradient = loss(weights / loss.scales)
    return value, gradient / loss.scales


def _weight_tables(n_attributes: int, features: CRFFeatures, weights: Floats) -> list[Floats]:
    """Return the dense weights of the states, the edges and the transitions."""
    shapes = (n_attributes, N_LABELS), (n_attributes, N_LABELS, N_LABELS), (N_LABELS, N_LABELS)
    tables = [np.zeros(shape) for shape in shapes]
    for table, kind, values in zip(tables, features, features.split(weights), strict=True):
        table[tuple(kind.T)] = values
    return tables


def _reference_crf_loss(
    X: Floats,
    labels: Ints,
    lengths: Ints,
    features: CRFFeatures,
    empirical: EmpiricalSums,
    weights: Floats,
) -> tuple[float, Floats]:
    tables = _weight_tables(X.shape[1], features, weights)
    value, *gradients = reference.crf_loss(X.astype(float), labels, lengths, *tables)
    pairs = zip(gradients, features, strict=True)
    return value, np.concatenate([gradient[tuple(kind.T)] for gradient, kind in pairs])


def _crf_decoding_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """The pass is compiled only if no attribute has edges."""
    X, _, lengths, features, _, weights = _crf_sample(False, rng, size, dtype)
    return X, lengths, features, weights


def _crf_best_score(X: Floats, lengths: Ints, features: CRFFeatures, weights: Floats) -> float:
    """Return the score of the best paths. They are not unique, as some labels have no feature."""
    tokens = sparse.csr_array(X, dtype=float)
    layout = FeatureLayout(features, X.shape[1], N_LABELS)
    potentials = CRFPotentials(layout, weights, layout.occurrences(tokens))
    plan = layout.plan(tokens, lengths, None)
    return inference.viterbi_paths(potentials.chain, potentials, plan)[0]


def _reference_crf_best_score(
    X: Floats, lengths: Ints, features: CRFFeatures, weights: Floats
) -> float:
    states, _, transitions = _weight_tables(X.shape[1], features, weights)
    log_weights = np.zeros(N_LABELS), transitions, X @ states
    return reference.for_each_sequence(reference.viterbi, lengths, *log_weights)[0]


_diagonal_sample = partial(_complete_gaussian_sample, False)
_full_sample = partial(_complete_gaussian_sample, True)
_enumerated_counts = partial(_reference_counts, reference.posteriors_by_enumeration)
_textbook_counts = partial(_reference_counts, reference.forward_backward)
_viterbi = partial(_run, inference.viterbi_paths)
_enumerated_path = partial(_run_reference, reference.best_path_by_enumeration)
_textbook_path = partial(_run_reference, reference.viterbi)

ENTRIES = [
    Entry("forward_backward.scaled", _categorical_sample, _expected_counts, _enumerated_counts),
    Entry("forward_backward.logs", _gaussian_sample, _expected_counts, _enumerated_counts),
    Entry(
        "forward_backward.long_scaled", _long_categorical_sample, _expected_counts, _textbook_counts
    ),
    Entry("forward_backward.long_logs", _long_gaussian_sample, _expected_counts, _textbook_counts),
    Entry("forward_backward.diag", _diagonal_sample, _expected_counts, _textbook_counts),
    Entry("forward_backward.full", _full_sample, _expected_counts, _textbook_counts),
    Entry("viterbi.compiled", _diagonal_sample, _viterbi, _textbook_path),
    Entry("viterbi.full", _full_sample, _viterbi, _textbook_path, is_variant=True),
    Entry("viterbi.symbols", _categorical_sample, _viterbi, _textbook_path, is_variant=True),
    Entry("viterbi.missing", _gaussian_sample, _viterbi, _enumerated_path),
    Entry("viterbi.long", _long_gaussian_sample, _viterbi, _textbook_path),
    Entry("walk", _categorical_sample, _sample_states, _reference_sample_states),
    Entry("crf.states", partial(_crf_sample, False), _crf_loss, _reference_crf_loss),
    Entry("crf.edges", partial(_crf_sample, True), _crf_loss, _reference_crf_loss),
    Entry(
        "crf.viterbi",
        _crf_decoding_sample,
        _crf_best_score,
        _reference_crf_best_score,
        is_variant=True,
    ),
]
