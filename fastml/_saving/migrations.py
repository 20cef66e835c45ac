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


def _rename_state_fields(value: Any, new_names: dict[str, str]) -> Any:
    """Return a JSON value with its objects' fields renamed. They keep their order in the pools."""
    if isinstance(value, list):
        return [_rename_state_fields(item, new_names) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {key: _rename_state_fields(item, new_names) for key, item in value.items()}
    if renamed.keys() == {"object"}:
        state = renamed["object"]["state"]
        renamed["object"]["state"] = {new_names.get(name, name): state[name] for name in state}
    return renamed


def _to_format_2(manifest: dict[str, Any], pools: dict[str, np.ndarray]) -> dict[str, Any]:
    """Format 2 renames some fields, and adds kinds of value and optional fields."""
    return _rename_state_fields(manifest, RENAMED_IN_FORMAT_2)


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
