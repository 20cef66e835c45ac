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
        model["state"] = state
    return updated


def _to_format_2(manifest: dict[str, Any], pools: dict[str, np.ndarray]) -> dict[str, Any]:
    """Format 2 renames some fields, and adds fields and kinds of value."""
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
