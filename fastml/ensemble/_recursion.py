"""Boosters in scikit-learn's own `partial_dependence`.

It takes the recursion, which gives log-odds, only for instances of its two base classes of
boosters. Any other classifier gets probabilities.
"""

import sys
from typing import Any

import numpy as np

from fastml._base.categories import category_codes
from fastml_kernels.inspection.dependence import grid_of, recursion_sums
from fastml_kernels.runtime.arrays import Floats, Ints


def register_booster(cls: type, base: str) -> None:
    """Make a class a virtual subclass of a base that `partial_dependence` knows, if it is loaded.

    Loading it for this would slow every program that never calls it.
    """
    if found := getattr(sys.modules.get("sklearn.inspection._partial_dependence"), base, None):
        found.register(cls)


def dependence_by_recursion(booster: Any, grid: Any, features: Ints) -> Floats:
    """Return (n_outputs, n_points) mean raw predictions, less the baseline.

    `grid` is (n_points, len(features)), and holds the user's own values.
    """
    schema, coordinates = booster._schema, []
    for j, values in zip(features, np.asarray(grid).T, strict=True):
        if j in schema.categories:
            values = category_codes(values.tolist(), schema.categories[j], schema.column(j))
        coordinates.append(np.asarray(values, float))
    points = grid_of(features, np.transpose(coordinates), schema.n_features)
    return recursion_sums(booster._tree_sum(), points, booster.n_jobs)
