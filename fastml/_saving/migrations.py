"""From the formats of earlier releases to this one's.

Any change to a released class's parameters or `_state`, but for a new parameter with a default,
is a new format: add a function here, and a folder of golden files.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Migration = Callable[[dict[str, Any], dict[str, np.ndarray]], dict[str, Any]]


def _to_format_2(manifest: dict[str, Any], pools: dict[str, np.ndarray]) -> dict[str, Any]:
    """Format 2 only adds kinds of value and optional fields, which format 1's readers refuse."""
    return manifest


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
