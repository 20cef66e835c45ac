"""Imputers, and the indicator of missing values."""

from typing import Any

from sklearn.base import clone
from sklearn.impute._iterative import _ImputerTriplet

from fastml._convert.conversion import Fields
from fastml._convert.records.record import Record, fill_from


def _restore_simple(imputer: Any, state: Fields) -> None:
    imputer._fit_dtype = imputer._fill_dtype = state["dtype"]


def _restore_indicator(indicator: Any, state: Fields) -> None:
    indicator._precomputed = state["takes_mask"]
    indicator._n_features = indicator.n_features_in_


def _restore_neighbours(imputer: Any, state: Fields) -> None:
    fill_from(imputer, clone(imputer).fit(state["rows"]))  # which only notes what is missing


def _steps(imputer: Any) -> list[Fields]:
    return [
        {"column": step.feat_idx, "inputs": step.neighbor_feat_idx, "estimator": step.estimator}
        for step in imputer.imputation_sequence_
    ]


def _restore_steps(imputer: Any, state: Fields) -> None:
    imputer.imputation_sequence_ = [
        _ImputerTriplet(step["column"], step["inputs"], step["estimator"])
        for step in state["imputation_sequence_"]
    ]


RECORDS = {
    "IterativeImputer": Record(
        ("initial_imputer_", "indicator_", "n_iter_", "random_state_"),
        ("n_features_with_missing_",),
        private={"is_empty": "_is_empty_feature", "lowest": "_min_value", "highest": "_max_value"},
        computed={"imputation_sequence_": _steps},
        restore=_restore_steps,
        scratch=("_estimator",),
        home="sklearn.impute._iterative",
    ),
    "KNNImputer": Record(
        ("indicator_",),
        computed={"rows": lambda imputer: imputer._fit_X},
        restore=_restore_neighbours,
    ),
    "MissingIndicator": Record(
        ("features_",),
        computed={"takes_mask": lambda indicator: indicator._precomputed},
        restore=_restore_indicator,
    ),
    "SimpleImputer": Record(
        ("statistics_", "indicator_"),
        per_column=("statistics_",),
        computed={"dtype": lambda imputer: imputer._fit_dtype},
        restore=_restore_simple,
    ),
}
