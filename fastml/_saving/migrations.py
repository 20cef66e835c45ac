"""From the formats of earlier releases to this one's.

Any change to a released class's parameters or `_state`, but for a new parameter with a default,
is a new format: add a function here, and a folder of golden files.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Migration = Callable[[dict[str, Any], dict[str, np.ndarray]], dict[str, Any]]

# Fields of the fitted states. In format 1, each of these names has one meaning in all classes.
RENAMED_IN_FORMAT_2 = {
    "_chances": "_sampling_probabilities",
    "_gappy": "_features_with_missing",
    "_kind": "_covariance_type",
    "_largest": "_max_abs",
    "_least": "_min_parent_count",
    "_moves": "_transitions",
    "_n_lines": "_n_table_rows",
    "_pace": "_optimizer_state",
    "_plan": "_architecture",
    "_rates": "_learning_rates",
    "_replaces": "_with_replacement",
    "_shares": "_class_probabilities",
    "_shares_of_classes": "_class_probabilities",
    "_singles": "_marginal_counts",
    "_start": "_baseline",
    "_tested": "_node_features",
    "_tests": "_packed_splits",
    "_unchecked": "_n_since_reassignment",
    "_wins": "_win_counts",
}
# Fields that a fitted state gains, by its class, with their values for a model of format 1.
_ONE_VALIDATION_SET = {"_other_validation_scores": [], "_n_rounds_on_other_rows": 0}
ADDED_IN_FORMAT_2 = {
    "fastml.ensemble.HistGradientBoostingClassifier": _ONE_VALIDATION_SET,
    "fastml.ensemble.HistGradientBoostingRegressor": _ONE_VALIDATION_SET,
}


# Format 1 names these classes of scikit-learn's by their place under `fastml`. Its GridSearchCV
# keeps that name: ours extends theirs, and has the same state.
SCIKIT_LEARNS_IN_FORMAT_1 = {
    "fastml.ensemble": ("VotingClassifier", "VotingRegressor"),
    "fastml.model_selection": (
        *("KFold", "LeaveOneOut", "StratifiedKFold"),
        *("RepeatedKFold", "RepeatedStratifiedKFold"),
    ),
    "fastml.multiclass": ("OneVsOneClassifier", "OneVsRestClassifier"),
}
# It has no state of theirs, but all their attributes. For the classes whose records make more from
# them, here is each attribute's name in the state. None drops it.
_OF_A_SEARCH = (
    *("cv_results_", "n_splits_", "multimetric_", "refit_time_"),
    *("best_estimator_", "best_index_", "best_params_", "best_score_"),
)
_OF_A_STACK = ("estimators_", "named_estimators_", "final_estimator_", "stack_method_", "classes_")
_STACK_MOVES = {name: name for name in _OF_A_STACK} | {
    "_n_feature_outs": "n_outputs_of_members",
    "_label_encoder": None,
}
MOVED_IN_FORMAT_2: dict[str, dict[str, str | None]] = {
    "fastml.ensemble.StackingClassifier": _STACK_MOVES,
    "fastml.ensemble.StackingRegressor": _STACK_MOVES,
    "fastml.model_selection.GridSearchCV": {name: name for name in _OF_A_SEARCH}
    | {"_checked_cv_orig": None},
}


def _with_record(model: dict[str, Any]) -> dict[str, Any]:
    """The reader makes the moves, since it must meet arrays and objects in the file's order."""
    moves = MOVED_IN_FORMAT_2.get(model["class"], {})
    moved = {name: moves[name] for name in model["attributes"] if name in moves}
    module, _, own = model["class"].rpartition(".")
    if own in SCIKIT_LEARNS_IN_FORMAT_1.get(module, ()):
        module = module.replace("fastml", "sklearn")
    return model | {"class": f"{module}.{own}", "moved": moved}


def _with_states_of_format_2(value: Any) -> Any:
    """Return a JSON value with its objects' fields renamed and added, in the pools' order."""
    if isinstance(value, list):
        return [_with_states_of_format_2(item) for item in value]
    if not isinstance(value, dict):
        return value
    updated = {key: _with_states_of_format_2(item) for key, item in value.items()}
    if updated.keys() == {"object"}:
        model = updated["object"]
        state = {RENAMED_IN_FORMAT_2.get(name, name): item for name, item in model["state"].items()}
        if state:  # it is fitted
            state |= ADDED_IN_FORMAT_2.get(model["class"], {})
        updated["object"] = _with_record(model | {"state": state})
    return updated


def _to_format_2(manifest: dict[str, Any], pools: dict[str, np.ndarray]) -> dict[str, Any]:
    """Format 2 renames some fields and classes, and adds fields, records and kinds of value."""
    return _with_states_of_format_2(manifest)


# The first turns a manifest of format 1 into one of format 2, and so on. Each may change the pools.
MIGRATIONS: list[Migration] = [_to_format_2]
VERSION = 1 + len(MIGRATIONS)


def version_of(manifest: Any) -> int:
    """Return the number of the manifest's format."""
    is_ours = isinstance(manifest, dict) and manifest.get("format") == "fastml"
    if not is_ours or type(version := manifest.get("version")) is not int or version < 1:
        raise ValueError("its manifest names no format of fastml's")
    return version


def migrated(manifest: dict[str, Any], pools: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return the manifest in this release's format."""
    for migrate in MIGRATIONS[version_of(manifest) - 1 :]:
        manifest = migrate(manifest, pools)
    return manifest
