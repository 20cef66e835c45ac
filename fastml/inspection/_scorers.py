"""The scorers of permutation importance. Beside fast predictions, they can be most of the time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import check_scoring, get_scorer, make_scorer
from sklearn.utils import _safe_indexing

from fastml import metrics
from fastml_kernels.runtime.arrays import Ints

Score = Any  # a float, or a dict of them by the metrics' names

# The scorers whose metrics fastml has: the metric, and the options of `make_scorer`
OWN_SCORERS: dict[str, tuple[str, dict[str, Any]]] = {
    "accuracy": ("accuracy_score", {}),
    "f1": ("f1_score", {}),
    "precision": ("precision_score", {}),
    "recall": ("recall_score", {}),
    "roc_auc": ("roc_auc_score", {"response_method": ("decision_function", "predict_proba")}),
    "neg_log_loss": ("log_loss", {"response_method": "predict_proba", "greater_is_better": False}),
    "r2": ("r2_score", {}),
    "neg_mean_absolute_error": ("mean_absolute_error", {"greater_is_better": False}),
    "neg_mean_squared_error": ("mean_squared_error", {"greater_is_better": False}),
}


class BoundScorer(NamedTuple):
    """A scorer, with the targets and weights of the rows that it scores."""

    function: Callable[..., Score]
    y: Any
    sample_weight: Any

    def score(self, estimator: Any, X: Any) -> Score:
        """Return the estimator's score on these rows."""
        if self.sample_weight is None:
            return self.function(estimator, X, self.y)
        return self.function(estimator, X, self.y, sample_weight=self.sample_weight)

    def of_rows(self, rows: Ints) -> "BoundScorer":
        """Return the same for some of the rows."""
        y, sample_weight = (
            None if values is None else _safe_indexing(values, rows)
            for values in (self.y, self.sample_weight)
        )
        return BoundScorer(self.function, y, sample_weight)


def _own_scorer(scoring: Any) -> Any:
    if not isinstance(scoring, str) or scoring not in OWN_SCORERS:
        return scoring
    metric, options = OWN_SCORERS[scoring]
    return make_scorer(getattr(metrics, metric), **options)


def scorer_of(estimator: Any, scoring: Any) -> Callable[..., Score]:
    """Return what `check_scoring` does, with fastml's metrics for the names that it has."""
    check_scoring(estimator, scoring)
    if isinstance(scoring, list | tuple):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return check_scoring(estimator, {key: _own_scorer(each) for key, each in scoring.items()})
    return check_scoring(estimator, _own_scorer(scoring))


def _callables(scoring: Any) -> list[Any]:
    return list(filter(callable, scoring.values() if isinstance(scoring, dict) else [scoring]))


def reads_only_predictions(scoring: Any) -> bool:
    """Return whether X only passes through the scorers. A user's own function may look at it."""
    return all(type(each) is type(get_scorer("r2")) for each in _callables(scoring))


def text_as_codes(estimator: Any, scoring: Any, y: Any) -> Ints | None:
    """Return labels of text as their places in `classes_`, if that changes no score, or else None.

    Comparing text costs more than predicting it. Only a user's own metric can tell the difference.
    """
    classes = getattr(estimator, "classes_", None)
    if _callables(scoring) or not isinstance(classes, np.ndarray) or np.ndim(y) != 1:
        return None
    if not all(isinstance(label, str) for label in classes):
        return None
    places = {label: place for place, label in enumerate(classes.tolist())}
    codes = np.array([places.get(label, -1) for label in np.asarray(y).tolist()])
    return codes if codes.min() >= 0 else None
