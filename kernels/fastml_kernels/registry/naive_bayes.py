"""Entries for naive and semi-naive Bayes."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.data.probabilities import normalise_counts, safe_log
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.naive_bayes import mixed, pairs, posterior
from fastml_kernels.naive_bayes.chow_liu import conditional_mutual_information
from fastml_kernels.naive_bayes.codes import encode_features, make_encoding
from fastml_kernels.naive_bayes.multinomial import NO_THRESHOLD, count_features, predict_from_counts
from fastml_kernels.naive_bayes.one_dependence import AveragedModel
from fastml_kernels.reference import naive_bayes as reference
from fastml_kernels.registry.data import CARDINALITIES, sample_incomplete_codes
from fastml_kernels.registry.entry import Entry, blobs, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix

N_CLASSES = 11
N_FEATURES = 13
ALPHA = 0.5
THRESHOLD = 0.5
CLASS_PRIOR = normalise_counts(np.arange(N_CLASSES, dtype=float), 1)
BIN_EDGES = [np.array([*edges, np.inf]) for edges in ([0], [-1, 0.5], [], [-2, -1, 0, 1, 2])]
# Two features are above the limit of the dense pass, and one is below it.
HIGH_CARDINALITIES = np.array(
    [pairs.MAX_DENSE_CARDINALITY + 1, 3, pairs.MAX_DENSE_CARDINALITY + 2, 2]
)


def _labels_and_weights(rng: np.random.Generator, size: int) -> tuple[Ints, Floats]:
    return rng.integers(N_CLASSES, size=size), rng.random(size)


def _sparse_rows(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    return mostly_zeros(rng, size, N_FEATURES, dtype), *_labels_and_weights(rng, size)


def _incomplete_rows(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X = blobs(rng, size, N_FEATURES, dtype)
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, *_labels_and_weights(rng, size)


def _complete_rows(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return rows whose last is an outlier without weight. As a shift, it forces a second pass."""
    X = blobs(rng, size + 1, N_FEATURES, dtype)
    y, sample_weight = _labels_and_weights(rng, size + 1)
    X[-1] = 1e9
    sample_weight[-1] = 0
    return X, y, sample_weight


def _moments(
    X: Floats, y: Ints, sample_weight: Floats, convert: Callable[..., Matrix] = np.asarray
) -> Floats:
    statistics = mixed.sufficient_statistics(
        ArrayRows(convert(X), sample_weight),
        y,
        N_CLASSES,
        numeric_features=np.arange(X.shape[1]),
        encoding=make_encoding([], np.empty(0, int)),
        has_missing=bool(np.isnan(X).any()),
    )
    return np.array(statistics.moments.arrays)


def _reference_moments(X: Floats, y: Ints, sample_weight: Floats) -> Floats:
    return reference.class_moments(X, y, sample_weight, N_CLASSES)


def _feature_counts(X: Floats, y: Ints, sample_weight: Floats) -> tuple[Any, ...]:
    return tuple(
        count_features(
            ArrayRows(matrix, sample_weight), y, N_CLASSES, threshold, (-1e9, 1e9)
        ).feature_count
        for matrix in (X, sparse.csr_array(X))
        for threshold in (NO_THRESHOLD, THRESHOLD)
    )


def _reference_feature_counts(X: Floats, y: Ints, sample_weight: Floats) -> tuple[Any, ...]:
    counts = reference.feature_count(X, y, sample_weight, N_CLASSES)
    binarised = reference.feature_count(X > THRESHOLD, y, sample_weight, N_CLASSES)
    return counts, binarised, counts, binarised


def _posterior(write: Callable[..., None], X: Any, output: int) -> Any:
    result = posterior.allocate_posterior(CLASS_PRIOR, output, X.shape[0])
    write(ArrayRows(X, dtype=X.dtype), result)
    return result.labels if output == posterior.LABEL else result.values


def _rows_and_gaussians(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X, _, _ = _incomplete_rows(rng, size, dtype)
    return X, rng.normal(size=(N_CLASSES, N_FEATURES)), rng.uniform(1, 3, (N_CLASSES, N_FEATURES))


def _gaussian_posterior(X: Floats, means: Floats, variances: Floats) -> tuple[Any, ...]:
    write = partial(
        mixed.predict_mixed,
        numeric_features=np.arange(N_FEATURES),
        means=means,
        variances=variances,
        categorical_features=[],
        log_tables=[],
    )
    with_missing = partial(write, has_missing=True)
    complete = sparse.csr_array(np.nan_to_num(X))
    return (
        _posterior(with_missing, X, posterior.LABEL),
        _posterior(with_missing, X, posterior.PROBA),
        _posterior(with_missing, X, posterior.LOG_PROBA),
        _posterior(partial(write, has_missing=False), complete, posterior.JOINT_LOG_PROBA),
    )


def _reference_gaussian_posterior(X: Floats, means: Floats, variances: Floats) -> tuple[Any, ...]:
    proba = reference.bayes_rule(
        reference.gaussian_log_likelihood(X, means, variances), CLASS_PRIOR
    )
    complete = reference.gaussian_log_likelihood(np.nan_to_num(X), means, variances)
    return proba.argmax(axis=1), proba, np.log(proba), complete + np.log(CLASS_PRIOR)


def _rows_and_probabilities(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    return mostly_zeros(rng, size, N_FEATURES, dtype), rng.random((N_CLASSES, N_FEATURES))


def _with_certain_features(probabilities: Floats) -> Floats:
    """Return probabilities under which some samples are impossible in the first two classes."""
    certain = probabilities.copy()
    certain[0, 0] = 0
    certain[1, 1] = 1
    return certain


def _count_posteriors(X: Floats, probabilities: Floats) -> tuple[Any, ...]:
    certain = _with_certain_features(probabilities)
    multinomial = partial(
        predict_from_counts,
        log_prob=np.log(probabilities),
        log_prob_absent=None,
        threshold=NO_THRESHOLD,
    )
    bernoulli = partial(
        predict_from_counts,
        log_prob=safe_log(certain),
        log_prob_absent=safe_log(1 - certain),
        threshold=THRESHOLD,
    )
    return tuple(
        _posterior(write, matrix, posterior.PROBA)
        for matrix in (X, sparse.csr_array(X))
        for write in (multinomial, bernoulli)
    )


def _reference_count_posteriors(X: Floats, probabilities: Floats) -> tuple[Any, ...]:
    certain = _with_certain_features(probabilities)
    multinomial = reference.bayes_rule(X @ np.log(probabilities).T, CLASS_PRIOR)
    log_likelihood = reference.bernoulli_log_likelihood(X > THRESHOLD, certain)
    bernoulli = reference.bayes_rule(log_likelihood, CLASS_PRIOR)
    return multinomial, bernoulli, multinomial, bernoulli


def _whole_numbers(X: Floats) -> Ints:
    return np.nan_to_num(X).astype(np.int64)


def _codes(X: Floats, *_labels: Any) -> tuple[Any, ...]:
    n_bins = np.array([len(edges) for edges in BIN_EDGES])
    encoding = make_encoding(range(len(BIN_EDGES)), n_bins, BIN_EDGES)
    max_value, _ = mixed.scan_codes(ArrayRows(X))
    max_code, is_negative = mixed.scan_codes(ArrayRows(_whole_numbers(X), dtype=np.int64))
    max_stored, _ = mixed.scan_codes(ArrayRows(sparse.csr_array(X)))
    return encode_features(encoding, X), max_value, max_stored, max_code, is_negative


def _reference_codes(X: Floats, *_: Any) -> tuple[Any, ...]:
    bins = np.transpose([edges.searchsorted(X[:, j]) for j, edges in enumerate(BIN_EDGES)])
    codes = np.where(np.isnan(X[:, : len(BIN_EDGES)]), -1, bins)
    whole, max_value = _whole_numbers(X), np.nanmax(X, 0, initial=0)
    return codes, max_value, max_value, whole.max(0, initial=0), (whole < 0).any(axis=0)


def _categorical(codes: Ints, sample_weight: Floats) -> Floats:
    cardinalities = CARDINALITIES[:-1]
    encoding = make_encoding(range(len(cardinalities)), cardinalities)
    X = codes[:, :-1].astype(np.int64)
    source = ArrayRows(X, sample_weight, dtype=X.dtype)
    statistics = mixed.sufficient_statistics(
        source, codes[:, -1], N_CLASSES, np.empty(0, int), encoding, True
    )
    counts = np.split(statistics.category_count, cardinalities.cumsum()[:-1], axis=1)
    write = partial(
        mixed.predict_mixed,
        numeric_features=np.empty(0, int),
        means=np.empty((N_CLASSES, 0)),
        variances=np.empty((N_CLASSES, 0)),
        has_missing=True,
        categorical_features=range(len(cardinalities)),
        log_tables=[np.log(normalise_counts(table, ALPHA)) for table in counts],
    )
    return _posterior(write, X, posterior.JOINT_LOG_PROBA) - np.log(CLASS_PRIOR)


def _reference_categorical(codes: Ints, sample_weight: Floats) -> Floats:
    return np.log(reference.categorical_likelihood(codes, CARDINALITIES, sample_weight, ALPHA))


def _aode(codes: Ints, sample_weight: Floats) -> Floats:
    counter = ContingencyCounter(codes, CARDINALITIES, sample_weight)
    model = AveragedModel(
        make_encoding(range(len(CARDINALITIES) - 1), CARDINALITIES[:-1]),
        class_count=counter.table([len(CARDINALITIES) - 1]),
        parent_tables=pairs.count_parent_tables(counter, None),
        alpha=ALPHA,
        min_parent_count=0,
    )
    result = posterior.allocate_posterior(model.class_prior, posterior.JOINT_LOG_PROBA, len(codes))
    model.predict(ArrayRows(codes[:, :-1]), result)
    return result.values


def _reference_aode(codes: Ints, sample_weight: Floats) -> Floats:
    return np.log(reference.aode(codes, CARDINALITIES, sample_weight, ALPHA))


def _high_cardinality_codes(rng: np.random.Generator, size: int, _: Any) -> tuple[Ints, Floats]:
    codes = rng.integers([-1, -1, -1, 0], HIGH_CARDINALITIES, (size, 4), np.int32)
    return codes, rng.random(size)


def _information(codes: Ints, sample_weight: Floats) -> Floats:
    counter = ContingencyCounter(codes, HIGH_CARDINALITIES, sample_weight)
    return conditional_mutual_information(counter, None).mutual_information[np.triu_indices(3, 1)]


def _reference_information(codes: Ints, sample_weight: Floats) -> Floats:
    return np.array(
        [
            reference.conditional_mutual_information(codes, HIGH_CARDINALITIES, sample_weight, i, j)
            for i, j in itertools.combinations(range(3), 2)
        ]
    )


ENTRIES = [
    Entry("bayes.normals", _incomplete_rows, _moments, _reference_moments),
    Entry("bayes.normals.complete", _complete_rows, _moments, _reference_moments),
    Entry(
        "bayes.normals.sparse",
        _sparse_rows,
        partial(_moments, convert=sparse.csr_array),
        _reference_moments,
        is_variant=True,
    ),
    Entry("bayes.sums", _sparse_rows, _feature_counts, _reference_feature_counts),
    Entry(
        "bayes.gaussian", _rows_and_gaussians, _gaussian_posterior, _reference_gaussian_posterior
    ),
    Entry("bayes.linear", _rows_and_probabilities, _count_posteriors, _reference_count_posteriors),
    Entry("bayes.codes", _incomplete_rows, _codes, _reference_codes),
    Entry("bayes.categorical", sample_incomplete_codes, _categorical, _reference_categorical),
    Entry("bayes.aode", sample_incomplete_codes, _aode, _reference_aode),
    Entry("bayes.information", _high_cardinality_codes, _information, _reference_information),
]
