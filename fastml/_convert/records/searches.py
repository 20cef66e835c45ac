"""Searches, tuned thresholds and splitters."""

from typing import Any

from sklearn.metrics import accuracy_score, check_scoring, make_scorer
from sklearn.metrics._scorer import _CurveScorer

from fastml._convert.conversion import Fields
from fastml._convert.records.record import Record

SPLITTERS = (
    *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
    *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit", "PredefinedSplit"),
    *("LeaveOneOut", "LeavePOut", "LeaveOneGroupOut", "LeavePGroupsOut"),
    *("RepeatedKFold", "RepeatedStratifiedKFold"),
)


def _restore_scorers(search: Any, _: Fields) -> None:
    scoring = search.scoring
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        search.scorer_ = {name: check_scoring(search.estimator, scoring[name]) for name in scoring}
    else:
        search.scorer_ = check_scoring(search.estimator, scoring)


def _restore_positive_label(model: Any, state: Fields) -> None:
    """Of the scorer that tuned the threshold, a prediction reads only this label."""
    scorer = make_scorer(accuracy_score, pos_label=state["positive_label"])
    model._curve_scorer = _CurveScorer.from_scorer(scorer, "predict", model.thresholds)


_SEARCH = Record(
    ("cv_results_", "n_splits_", "multimetric_"),
    ("best_estimator_", "best_index_", "best_params_", "best_score_", "refit_time_"),
    restore=_restore_scorers,
    scratch=("_checked_cv_orig", "_n_samples_orig"),
    predicts_with=("estimator", "refit", "scoring"),
)
_HALVING = _SEARCH._replace(
    optional=(
        *_SEARCH.optional,
        *("min_resources_", "max_resources_", "n_resources_"),
        *("n_candidates_", "n_remaining_candidates_"),
        *("n_iterations_", "n_possible_iterations_", "n_required_iterations_"),
    ),
    home="sklearn.model_selection._search_successive_halving",
)
RECORDS = {
    "FixedThresholdClassifier": Record(("estimator_",)),
    "GridSearchCV": _SEARCH,
    "HalvingGridSearchCV": _HALVING,
    "HalvingRandomSearchCV": _HALVING,
    "RandomizedSearchCV": _SEARCH,
    "TunedThresholdClassifierCV": Record(
        ("estimator_", "best_threshold_"),
        ("best_score_", "cv_results_"),
        computed={"positive_label": lambda model: model._curve_scorer._get_pos_label()},
        restore=_restore_positive_label,
        predicts_with=("estimator", "response_method"),
    ),
} | dict.fromkeys(SPLITTERS, Record(predicts_with=()))
