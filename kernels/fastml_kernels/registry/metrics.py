"""Entries for the scores of predictions and of clusterings."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.space import dense_space
from fastml_kernels.metrics import confusion, errors, ranking
from fastml_kernels.metrics.cluster_distances import BLOCK_SIDE, separation
from fastml_kernels.reference import metrics as reference
from fastml_kernels.registry.entry import Entry, blobs
from fastml_kernels.runtime.arrays import Floats, Ints

N_CLASSES, N_CLUSTERS = 5, 7
GRID = np.linspace(0, 1, 101)
# The reference of `separation` holds every distance. This many samples make three rows of blocks.
MAX_CLUSTERED_SAMPLES = 2 * BLOCK_SIDE + 129


def _confusion_entry(name: str, n_labels: int) -> Entry:
    return Entry(
        name,
        lambda rng, size, _: (*rng.integers(n_labels, size=(2, size)), rng.random(size)),
        lambda true, predicted, w: confusion.confusion_counts(true, predicted, w, 0, n_labels),
        lambda true, predicted, w: reference.confusion_counts(true, predicted, w, n_labels),
    )


def _scores(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    is_positive = np.arange(size + 2) % 3 == 0
    return rng.normal(is_positive).round(2).astype(dtype), is_positive, rng.random(size + 2) + 0.1


def _ranking(scores: Floats, is_positive: Ints, sample_weight: Floats) -> tuple[Any, ...]:
    results: list[Any] = []
    for weights in (None, sample_weight):
        classes = ranking.sort_by_class(scores, is_positive, weights)
        counts = ranking.threshold_counts(*classes)
        rank_loss = ranking.discordant_fraction(*classes)
        results += [counts.false_positives, counts.true_positives, [[rank_loss]]]
    return tuple(results)


def _roc_curve(rng: np.random.Generator, size: int, _: Any) -> tuple[Floats, ...]:
    false_positives, true_positives, _ = reference.ranking(*_scores(rng, min(size, 500), float))
    return tuple(np.append(0, counts / counts[-1]) for counts in (false_positives, true_positives))


def _targets(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    return blobs(rng, size, 3, dtype), blobs(rng, size, 3, dtype), rng.random(size)


def _probabilities(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    probabilities = rng.dirichlet([2] * N_CLASSES, size).astype(dtype)
    return probabilities, rng.integers(N_CLASSES, size=size), rng.random(size)


def _clustering(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
    X = blobs(rng, min(size + 1, MAX_CLUSTERED_SAMPLES), 19, dtype)
    return X, rng.permutation(np.arange(len(X)) % N_CLUSTERS)


ENTRIES = [
    _confusion_entry("scores.confusion.few", N_CLASSES),
    _confusion_entry("scores.confusion.many", confusion.MAX_LABELS_WITH_COPIES + 1),
    Entry(
        "scores.ranking",
        _scores,
        _ranking,
        lambda s, y, w: (*reference.ranking(s, y, np.ones(len(w))), *reference.ranking(s, y, w)),
    ),
    Entry(
        "scores.costs",
        _roc_curve,
        lambda fpr, tpr: np.interp(GRID, *ranking.cost_envelope(fpr, tpr)),
        lambda fpr, tpr: reference.cost_envelope(fpr, tpr, GRID),
    ),
    Entry("scores.residuals", _targets, errors.mean_residuals, reference.mean_residuals),
    Entry(
        "scores.log_loss",
        _probabilities,
        lambda probabilities, labels, w: errors.log_loss_sum(probabilities, labels, w, 1e-12).loss,
        reference.log_loss_sum,
    ),
    Entry(
        "separation",
        _clustering,
        lambda X, labels: separation(dense_space(Euclidean(), X), labels),
        lambda X, labels: reference.separation(cdist(X, X), labels),
    ),
]
