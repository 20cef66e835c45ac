"""Choosing a SPODE's super-parent by cross-validation.

Each fold is counted once, and the training counts of a split are the sum of the other folds'.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.data.probabilities import normalise_counts
from fastml_kernels.naive_bayes.codes import FeatureEncoding
from fastml_kernels.naive_bayes.one_dependence import AveragedModel
from fastml_kernels.naive_bayes.pairs import count_parent_tables, require_memory_for_pairs
from fastml_kernels.naive_bayes.smoothing import HIGH_CARDINALITY
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import spans, thread_count

# So many codes stay in cache while every super-parent is tried on them.
CODES_PER_CHUNK = 2**18
# The standard errors by which an unreliable super-parent must beat naive Bayes. More would miss
# real dependences, and fewer would let noise win among many features.
MIN_Z_SCORE = 3


class SuperParentChoice(NamedTuple):
    """Each feature's cross-validated accuracy as the super-parent, and the one that is chosen."""

    accuracies: Floats
    best: int


def _unreliable_features(
    encoding: FeatureEncoding, fold_tables: Sequence[Sequence[Floats]]
) -> Ints:
    """Return the mask of the features that are mostly missing, or have many rare categories."""
    cardinalities = encoding.cardinalities
    observed_weight = np.empty(len(cardinalities))
    effective_cardinality = np.empty(len(cardinalities))  # 1 / Σp², the inverse Simpson index
    for i, offset in enumerate(cardinalities.cumsum() - cardinalities):
        counts = np.sum([tables[i][..., offset] for tables in fold_tables], axis=(0, 1))
        observed_weight[i] = counts.sum()
        effective_cardinality[i] = 1 / np.square(normalise_counts(counts, 0)).sum()
    is_categorical = encoding.edge_offsets < 0
    is_mostly_missing = 2 * observed_weight < observed_weight.max()
    return is_mostly_missing | (is_categorical & (effective_cardinality > HIGH_CARDINALITY))


def choose_super_parent(
    encoding: FeatureEncoding,
    codes: Ints,
    n_classes: int,
    sample_weight: Floats,
    folds: Sequence[Ints],
    alpha: float,
    n_jobs: int | None,
    advance: Advance = silent,
) -> SuperParentChoice:
    """Return the most accurate super-parent. The last column of `codes` is the class.

    A feature that is mostly missing, or is like an identifier, leaves most rows to naive Bayes and
    could win by that alone. It is chosen only if it beats naive Bayes in McNemar's test.
    """
    n_features = len(encoding.cardinalities)
    require_memory_for_pairs(encoding.cardinalities, n_classes, n_copies=len(folds) + 3)
    cardinalities = np.append(encoding.cardinalities, n_classes)
    labels = codes[:, n_features]
    fold_tables = []
    fold_class_counts = []
    for rows in folds:
        counter = ContingencyCounter(codes[rows], cardinalities, sample_weight[rows], n_jobs)
        fold_tables.append(count_parent_tables(counter, n_jobs))
        fold_class_counts.append(np.bincount(labels[rows], sample_weight[rows], n_classes))

    # For each SPODE, the weight of the rows that it gets right, that only it gets right, and that
    # only naive Bayes gets right.
    n_correct, n_wins, n_losses = np.zeros((3, n_features))
    for test_fold, test_rows in enumerate(folds):
        train = [fold for fold in range(len(folds)) if fold != test_fold]
        tables = [np.sum([fold_tables[f][i] for f in train], axis=0) for i in range(n_features)]
        class_count = np.sum([fold_class_counts[f] for f in train], axis=0)
        model = AveragedModel(encoding, class_count, tables, alpha, min_parent_count=0)
        for chunk in spans(len(test_rows), CODES_PER_CHUNK / n_features):
            test_codes = codes[test_rows[chunk]]
            weight = sample_weight[test_rows[chunk]]
            y = test_codes[:, n_features]
            n_threads = thread_count(n_jobs, 16 * test_codes.size * n_features)
            predictions, naive_predictions = model.predict_each_spode(
                test_codes[:, :n_features].copy(), n_threads
            )
            is_naive_correct = naive_predictions == y
            correct_weight = (predictions == y) * weight
            spode_correct = correct_weight.sum(axis=1)
            both_correct = correct_weight.sum(axis=1, where=is_naive_correct)
            n_correct += spode_correct
            n_wins += spode_correct - both_correct
            n_losses += weight[is_naive_correct].sum() - both_correct
        advance(1)

    beats_naive_bayes = n_wins - n_losses > MIN_Z_SCORE * np.sqrt(abs(n_wins + n_losses))
    is_candidate = beats_naive_bayes | ~_unreliable_features(encoding, fold_tables)
    scores = np.where(is_candidate, n_correct, -1) if is_candidate.any() else n_correct
    return SuperParentChoice(n_correct / sample_weight.sum(), int(scores.argmax()))
