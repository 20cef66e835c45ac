"""Refusing, before the work, trees that cannot fit in memory."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.features import Encoded
from fastml_kernels.tree.grower import check_size
from fastml_kernels.tree.limits import Limits

# The least memory that growing takes for each row (targets, weights, workspace), and for each rank.
ROW_BYTES = 64
RANK_BYTES = 4
# A class's probability in a leaf is held twice: by its tree, and by the predictor.
PROBABILITY_BYTES = 16


def check_rows_fit(X: Any) -> None:
    """Refuse rows that are too many to grow a tree on. Only the container's shape is read."""
    check_size(X)
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2 and isinstance(shape[0], int):
        n_values = X.nnz if sparse.issparse(X) else math.prod(shape)
        n_bytes = ROW_BYTES * shape[0] + RANK_BYTES * int(n_values)
        require_memory(n_bytes, f"Growing a tree on {shape[0]:,} rows of {shape[1]:,} columns")


def check_classes_fit(
    encoded: Encoded, targets: Targets, limits: Limits, n_samples: int, n_trees: int = 1
) -> None:
    """Refuse so many classes that the leaves' probabilities cannot fit, as when y holds ids.

    A tree of `n_samples` distinct rows has a leaf for each class, unless a limit stops it sooner.
    """
    if not len(targets.class_ends) or limits.min_gain:
        return
    n_classes = int(np.diff(targets.class_ends, prepend=0).max())
    distinct_row_bits = float(np.log2(encoded.features.missing_ranks).sum())
    n_leaves = min(
        n_classes,
        n_samples / limits.min_samples_leaf,
        n_samples / (limits.min_samples_split - 1),
        1 / limits.min_weight_leaf if limits.min_weight_leaf else math.inf,
        limits.max_leaf_nodes or math.inf,
        2 ** min(limits.max_depth, distinct_row_bits, 32),
    )
    require_memory(
        PROBABILITY_BYTES * n_leaves * targets.n_values * (n_trees + 1),  # one more is growing
        f"Keeping the probabilities of {n_classes:,} classes in every leaf",
        "If y holds ids or quantities, they are not classes. Otherwise limit the trees' size.",
    )
