"""Entries for naive and semi-naive Bayes."""

import itertools
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.data.probabilities import normalise_counts
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.naive_bayes import lookup, mixed, pairs
from fastml_kernels.naive_bayes.chow_liu import conditional_mutual_information
from fastml_kernels.naive_bayes.codes import encode_features, make_encoding
from fastml_kernels.naive_bayes.multinomial import NO_THRESHOLD, count_features
from fastml_kernels.naive_bayes.one_dependence import AveragedModel
from fastml_kernels.reference import naive_bayes as reference
from fastml_kernels.registry.data import CARDINALITIES, sample_incomplete_codes
from fastml_kernels.registry.entry import Entry, blobs, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Ints, frozen

N_CLASSES = 11
N_FEATURES = 13
ALPHA = 0.5
THRESHOLD = 0.5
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
    """Return rows whose first is an outlier without weight, which may force a second pass."""
    X = blobs(rng, size + 1, N_FEATURES, dtype)
    y, sample_weight = _labels_and_weights(rng, size + 1)
    y[1:300][y[1:300] == y[0]] = (y[0] + 1) % N_CLASSES  # so that it is its class's shift
    X[0] = 1e9
    sample_weight[0] = 0
    return X, y, sample_weight


def _moments(X: Floats, y: Ints, sample_weight: Floats) -> Floats:
    statistics = mixed.sufficient_statistics(
        ArrayRows(X, sample_weight),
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
        count_features(ArrayRows(matrix, sample_weight), y, N_CLASSES, threshold).feature_count
        for matrix in (X, sparse.csr_array(X))
        for threshold in (NO_THRESHOLD, THRESHOLD)
    )


def _reference_feature_counts(X: Floats, y: Ints, sample_weight: Floats) -> tuple[Any, ...]:
    counts = reference.feature_count(X, y, sample_weight, N_CLASSES)
    binarised = reference.feature_count(X > THRESHOLD, y, sample_weight, N_CLASSES)
    return counts, binarised, counts, binarised


def _codes(X: Floats, *_: Any) -> tuple[Any, ...]:
    n_bins = np.array([len(edges) for edges in BIN_EDGES])
    encoding = make_encoding(range(len(BIN_EDGES)), n_bins, BIN_EDGES)
    max_value, _has_invalid = mixed.scan_codes(ArrayRows(X))
    return encode_features(encoding, X), max_value


def _reference_codes(X: Floats, *_: Any) -> tuple[Any, ...]:
    bins = np.transpose([edges.searchsorted(X[:, j]) for j, edges in enumerate(BIN_EDGES)])
    return np.where(np.isnan(X[:, : len(BIN_EDGES)]), -1, bins), np.nanmax(X, axis=0, initial=0)


def _categorical(codes: Ints, sample_weight: Floats) -> Floats:
    cardinalities = CARDINALITIES[:-1]
    encoding = make_encoding(range(len(cardinalities)), cardinalities)
    X = codes[:, :-1].astype(float)
    statistics = mixed.sufficient_statistics(
        ArrayRows(X, sample_weight), codes[:, -1], N_CLASSES, np.empty(0, int), encoding, True
    )
    counts = np.split(statistics.category_count, cardinalities.cumsum()[:-1], axis=1)
    log_tables = [np.log(normalise_counts(table, ALPHA))[:, None] for table in counts]
    tables = lookup.pack_product(log_tables, [lookup.NO_PARENT] * len(log_tables))
    return lookup.log_sum_of_products(tables, frozen(codes[:, :-1]), N_CLASSES)


def _reference_categorical(codes: Ints, sample_weight: Floats) -> Floats:
    return np.log(reference.categorical_likelihood(codes, CARDINALITIES, sample_weight, ALPHA))


def _aode(codes: Ints, sample_weight: Floats) -> Floats:
    counter = ContingencyCounter(codes, CARDINALITIES, sample_weight)
    model = AveragedModel(
        make_encoding([], CARDINALITIES[:-1]),
        class_count=counter.table([len(CARDINALITIES) - 1]),
        parent_tables=pairs.count_parent_tables(counter, None),
        alpha=ALPHA,
        min_parent_count=0,
    )
    return model.joint_log_proba(codes[:, :-1])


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
    Entry("bayes.sums", _sparse_rows, _feature_counts, _reference_feature_counts),
    Entry("bayes.codes", _incomplete_rows, _codes, _reference_codes),
    Entry("bayes.categorical", sample_incomplete_codes, _categorical, _reference_categorical),
    Entry("bayes.aode", sample_incomplete_codes, _aode, _reference_aode),
    Entry("bayes.information", _high_cardinality_codes, _information, _reference_information),
]
