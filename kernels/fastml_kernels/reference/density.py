"""DBSCAN by its definitions, on the whole matrix of distances."""

import numpy as np


def dbscan(
    distances: np.ndarray, eps: float, min_samples: float, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels, and which rows are cores.

    A cluster is all that is density-reachable from a core, and is in no earlier cluster.
    """
    near = distances <= eps
    is_core = near @ (np.ones(len(near)) if weights is None else weights) >= min_samples
    labels = np.full(len(near), -1)
    for seed in np.flatnonzero(is_core):
        if labels[seed] < 0:
            reached = np.arange(len(near)) == seed
            while ((wider := reached | near[reached & is_core].any(axis=0)) != reached).any():
                reached = wider
            labels[reached & (labels < 0)] = labels.max() + 1
    return labels, is_core
