"""The usual metrics of early stopping, as functions of a booster's running raw predictions.

Each gives the value of scikit-learn's scorer of the same name. What depends only on the targets is
worked out once, so that a round pays for no checks and no decoding of labels.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastml_kernels.boosting.gradients import Samples
from fastml_kernels.boosting.losses import (
    BinaryClassification,
    BoostingLoss,
    ExponentialClassification,
)
from fastml_kernels.metrics.ranking import SortedScores, discordant_fraction
from fastml_kernels.runtime.arrays import Floats, Ints, frozen

# From raw predictions, (n_outputs, n_samples), to a score for which higher is better.
RawMetric: TypeAlias = Callable[[Floats], float]


def _mean_by(sample_weight: Floats) -> Callable[[np.ndarray], float]:
    """Return the function that gives the weighted mean of a value for each row."""
    if not np.ptp(sample_weight):
        return lambda values: float(values.mean())
    fractions = sample_weight / sample_weight.sum()
    return lambda values: float((fractions * values).sum())


def _sorter(is_member: Ints, sample_weight: Floats) -> Callable[[Floats], SortedScores]:
    """Return the function that picks one class's scores out of all the rows', and sorts them."""
    rows = np.flatnonzero(is_member & (sample_weight > 0))
    if not len(rows):
        raise ValueError(
            "The AUC needs every class among the training rows and in each validation set. "
            "Pass other rows, or change scoring."
        )
    weights = sample_weight[rows] / sample_weight[rows].max()
    is_weighted = bool(np.ptp(weights))  # the AUC is the same for any scale of a class's weights
    no_weights = frozen(np.empty(0))

    def sort(scores: Floats) -> SortedScores:
        own = scores.take(rows)
        if not is_weighted:
            own.sort()
            return SortedScores(frozen(own), no_weights)
        order = own.argsort()
        return SortedScores(frozen(own.take(order)), frozen(weights.take(order)))

    return sort


def _auc_of_class(is_positive: Ints, sample_weight: Floats) -> Callable[[Floats], float]:
    negatives = _sorter(~is_positive, sample_weight)
    positives = _sorter(is_positive, sample_weight)
    return lambda scores: 1 - discordant_fraction(negatives(scores), positives(scores))


def _roc_auc(loss: BoostingLoss, y: Floats, sample_weight: Floats) -> RawMetric:
    if loss.n_outputs > 1:
        raise ValueError("scoring='roc_auc' is for two classes. For more, use 'roc_auc_ovr'.")
    auc = _auc_of_class(y == 1, sample_weight)
    return lambda raw: auc(raw[0])


def _roc_auc_ovr(loss: BoostingLoss, y: Floats, sample_weight: Floats) -> RawMetric:
    if loss.n_outputs == 1:
        return _roc_auc(loss, y, sample_weight)
    aucs = [_auc_of_class(y == k, sample_weight) for k in range(loss.n_outputs)]

    def score(raw: Floats) -> float:
        probabilities = loss.inverse_link(raw.T).T
        return float(np.mean([auc(own) for auc, own in zip(aucs, probabilities, strict=True)]))

    return score


def _neg_log_loss(loss: BoostingLoss, y: Floats, sample_weight: Floats) -> RawMetric:
    if isinstance(loss, ExponentialClassification):  # its raw prediction is half the log-odds
        of_log_odds = _neg_log_loss(BinaryClassification(), y, sample_weight)
        return lambda raw: of_log_odds(2 * raw)
    return lambda raw: -loss.mean_loss(Samples(y, sample_weight, raw), n_jobs=1)


def _accuracy(loss: BoostingLoss, y: Floats, sample_weight: Floats) -> RawMetric:
    mean = _mean_by(sample_weight)
    if loss.n_outputs > 1:
        return lambda raw: mean(raw.argmax(axis=0) == y)
    is_positive = y == 1
    return lambda raw: mean((raw[0] > 0) == is_positive)


def _neg_mean_error(loss: BoostingLoss, y: Floats, sample_weight: Floats, cost: Any) -> RawMetric:
    mean = _mean_by(sample_weight)
    return lambda raw: -mean(cost(loss.inverse_link(raw[0]) - y))


def _neg_root_mean_squared_error(loss: BoostingLoss, y: Floats, sample_weight: Floats) -> RawMetric:
    neg_mean_square = _neg_mean_error(loss, y, sample_weight, np.square)
    return lambda raw: -float(np.sqrt(-neg_mean_square(raw)))


# By the scorer's name: a function of the loss, whose link is used, the encoded y and the weights.
_Table: TypeAlias = dict[str, Callable[[BoostingLoss, Floats, Floats], RawMetric]]
CLASSIFICATION_METRICS: _Table = {
    "roc_auc": _roc_auc,
    "roc_auc_ovr": _roc_auc_ovr,
    "neg_log_loss": _neg_log_loss,
    "accuracy": _accuracy,
}
REGRESSION_METRICS: _Table = {
    "neg_root_mean_squared_error": _neg_root_mean_squared_error,
    "neg_mean_squared_error": partial(_neg_mean_error, cost=np.square),
    "neg_mean_absolute_error": partial(_neg_mean_error, cost=np.abs),
}
