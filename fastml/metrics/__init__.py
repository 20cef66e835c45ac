"""Scores of predictions, distances, kernel functions and validity indices."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.metrics import *  # noqa: F403

    from fastml.metrics import cluster, pairwise
    from fastml.metrics._auc import roc_auc_score
    from fastml.metrics._classification import (
        accuracy_score,
        confusion_matrix,
        cost_sensitive_error,
        log_loss,
        zero_one_loss,
    )
    from fastml.metrics._curves import (
        break_even_point,
        cost_curve,
        precision_recall_curve,
        rank_loss,
        roc_curve,
    )
    from fastml.metrics._kernels import pairwise_kernels
    from fastml.metrics._ndcg import ndcg_score
    from fastml.metrics._pairwise import pairwise_distances
    from fastml.metrics._precision import f1_score, fbeta_score, precision_score, recall_score
    from fastml.metrics._regression import mean_absolute_error, mean_squared_error, r2_score
    from fastml.metrics._value_difference import ValueDifferenceMetric
    from fastml.metrics.cluster import (
        adjusted_rand_score,
        davies_bouldin_score,
        dunn_score,
        fowlkes_mallows_score,
        pair_jaccard_score,
        rand_score,
        silhouette_samples,
        silhouette_score,
    )

__all__ = [
    "ValueDifferenceMetric",
    "accuracy_score",
    "adjusted_rand_score",
    "break_even_point",
    "cluster",
    "confusion_matrix",
    "cost_curve",
    "cost_sensitive_error",
    "davies_bouldin_score",
    "dunn_score",
    "f1_score",
    "fbeta_score",
    "fowlkes_mallows_score",
    "log_loss",
    "mean_absolute_error",
    "mean_squared_error",
    "ndcg_score",
    "pair_jaccard_score",
    "pairwise",
    "pairwise_distances",
    "pairwise_kernels",
    "precision_recall_curve",
    "precision_score",
    "r2_score",
    "rand_score",
    "rank_loss",
    "recall_score",
    "roc_auc_score",
    "roc_curve",
    "silhouette_samples",
    "silhouette_score",
    "zero_one_loss",
]
__getattr__, __dir__ = _lazy.exports(__name__)
