"""The dtype that one step of a pipeline hands to the next.

Our PCA is stored in float64, and still gives float32 for float32 rows. Converted, it gives float64,
which their k-means takes only if its centres are float64 too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import fastml


def _holds_pca(step: Any) -> bool:
    parts = [step, *step.get_params().values()] if hasattr(step, "get_params") else []
    return any(isinstance(part, fastml.decomposition.PCA) for part in parts)


def widen_centres_after_pca(pipeline: Any, convert: Callable[[Any], Any]) -> None:
    """Change the converted k-means steps. `convert` gives the copy that will stand for a step."""
    steps = [step for _, step in pipeline.steps]
    for position, step in enumerate(steps):
        centres = getattr(step, "__dict__", {}).get("cluster_centers_")
        if centres is not None and any(map(_holds_pca, steps[:position])):
            theirs = vars(convert(step))
            for name in theirs.keys() & {"cluster_centers_", "_counts"}:
                theirs[name] = theirs[name].astype(np.float64)
