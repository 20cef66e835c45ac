"""The features of a partial dependence, and the values at which each is fixed."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy.stats.mstats import mquantiles

from fastml._base.categories import is_missing, key_of, sorted_categories
from fastml.inspection._columns import column_like, column_of, has_category_dtype, names_of, take


class Axis(NamedTuple):
    """The values of one feature on a grid."""

    feature: int
    values: np.ndarray
    column: Any  # the same values, as a column of X


class Features:
    """The columns of X, as parameters name them."""

    def __init__(self, X: Any, feature_names: Any, categorical_features: Any) -> None:
        self._X = X
        self.count = X.shape[1]
        self._own_names = names_of(X) or []
        if feature_names is None:
            self.names = self._own_names or [f"x{j}" for j in range(self.count)]
        else:
            self.names = np.asarray(feature_names, object).tolist()
        if len(set(self.names)) < len(self.names):
            raise ValueError("feature_names should not contain duplicates.")
        self.declared_categorical = self._declared(categorical_features)

    def index(self, feature: Any) -> int:
        """Return the number of a column, given that or its name."""
        if isinstance(feature, str):
            for names in (self.names, self._own_names):
                if feature in names:
                    return names.index(feature)
            shown = ", ".join(map(repr, self.names[:8])) + ", ..." * (len(self.names) > 8)
            raise ValueError(f"Feature {feature!r} not in feature_names, which are {shown}.")
        if not isinstance(feature, Integral) or not 0 <= int(feature) < self.count:
            raise ValueError(
                f"Got the feature {feature!r}, but all features must be in [0, {self.count - 1}] "
                "or be names of columns."
            )
        return int(feature)

    def indices(self, features: Any, parameter: str) -> list[int]:
        """Return the numbers of the columns that a name, a number, a list or a mask chooses."""
        items = np.asarray(features, object).ravel().tolist()
        if not items:
            raise ValueError(f"`{parameter}` is empty. It must choose at least one column.")
        if all(isinstance(item, bool | np.bool_) for item in items):
            if len(items) != self.count:
                raise ValueError(
                    f"When `{parameter}` is a boolean array-like, it needs a flag for each of the "
                    f"{self.count} columns of X. It has {len(items)}."
                )
            return np.flatnonzero(items).tolist()
        if not all(isinstance(item, Integral | str) for item in items):
            raise ValueError(
                f"Expected `{parameter}` to be an array-like of boolean, integer or string values. "
                f"Got {features!r}."
            )
        return [self.index(item) for item in items]

    def _declared(self, categorical_features: Any) -> set[int]:
        if categorical_features is None:
            return set()
        return set(self.indices(categorical_features, "categorical_features"))

    def label(self, j: int) -> str:
        """Return how a message names a column."""
        return f"column {self.names[j]!r}" if j < len(self.names) else f"column {j}"

    def numbers(self, j: int) -> np.ndarray | None:
        """Return a column as an array of numbers, or None if it holds anything else."""
        values = np.asarray(column_of(self._X, j))
        if values.dtype.kind in "biuf":
            return values
        if values.dtype != object:
            return None
        if not all(isinstance(item, Real) or is_missing(item) for item in values):
            return None
        return np.array([np.nan if is_missing(item) else item for item in values], float)


def quantiles(numbers: np.ndarray, fractions: Any) -> np.ndarray:
    """Return quantiles of the values that are not missing, as scikit-learn interpolates them."""
    numbers = numbers.astype(float)
    return np.asarray(mquantiles(numbers[~np.isnan(numbers)], fractions))


def _check_spacing(percentiles: tuple[float, float], grid_resolution: int) -> None:
    if len(percentiles) != 2 or not 0 <= percentiles[0] < percentiles[1] <= 1:
        raise ValueError(
            f"percentiles must be two increasing fractions in [0, 1]. Got {percentiles!r}."
        )
    if grid_resolution < 2:
        raise ValueError(f"grid_resolution must be at least 2. Got {grid_resolution}.")


def _distinct_axis(j: int, column: Any, numbers: np.ndarray | None) -> Axis:
    """Return the values that a column holds, in order, with the missing one last."""
    values = np.asarray(column)
    if numbers is not None or values.dtype != object:
        _, rows = np.unique(values if numbers is None else numbers, return_index=True)
    else:
        row_of = {None if is_missing(item) else key_of(item): i for i, item in enumerate(values)}
        present = sorted_categories(values[list(row_of.values())])
        missing_rows = [row_of[None]] if None in row_of else []
        rows = np.array([row_of[key_of(item)] for item in present] + missing_rows)
    return Axis(j, (values if numbers is None else numbers)[rows], take(column, rows))


def _custom_axis(j: int, column: Any, given: Any) -> Axis:
    values = np.asarray(given)
    if values.ndim != 1 or not len(values):
        raise ValueError(
            "The custom grid for some features is not a one-dimensional array. "
            f"Feature {j}: {values.ndim} dimensions and {values.size} values."
        )
    if values.dtype.kind == "U":  # NumPy turns a number or NaN beside text into text
        values = np.asarray(given, object)
    return Axis(j, values, column_like(column, values))


def _spaced_values(
    numbers: np.ndarray, percentiles: tuple[float, float], grid_resolution: int, label: str
) -> np.ndarray:
    """Return evenly spaced values between two percentiles. Those of integers are integers."""
    low, high = quantiles(numbers, percentiles)
    if not 0 < high - low < np.inf:
        raise ValueError(
            f"The percentiles are too close to each other, or infinite: in {label} they are "
            f"{low:g} and {high:g}. Choose others, or give custom_values."
        )
    values = np.linspace(low, high, grid_resolution)
    return values if numbers.dtype.kind == "f" else np.unique(values.round())


def grid_axes(
    estimator: Any,
    X: Any,
    features: Features,
    chosen: list[int],
    custom_values: Mapping[Any, Any],
    percentiles: tuple[float, float],
    grid_resolution: int,
) -> list[Axis]:
    """Return an axis for each chosen column."""
    _check_spacing(percentiles, grid_resolution)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"features must name different columns, and at least one. Got {chosen}.")
    custom = {features.index(feature): values for feature, values in custom_values.items()}
    learned = estimator._schema.categories if hasattr(estimator, "_schema") else {}
    axes = []
    for j in chosen:
        column = column_of(X, j)
        if j in custom:
            axes.append(_custom_axis(j, column, custom[j]))
            continue
        numbers = features.numbers(j)
        if j in features.declared_categorical or j in learned or has_category_dtype(column):
            axes.append(_distinct_axis(j, column, numbers))
        elif numbers is not None and len(np.unique(numbers)) >= grid_resolution:
            values = _spaced_values(numbers, percentiles, grid_resolution, features.label(j))
            axes.append(Axis(j, values, column_like(column, values)))
        else:
            axes.append(_distinct_axis(j, column, numbers))
            if len(axes[-1].values) > grid_resolution:
                raise ValueError(
                    f"In X, {features.label(j)} is not numeric, and has {len(axes[-1].values):,} "
                    "values, which is more than grid_resolution. Choose some with custom_values, "
                    "or name it in categorical_features to take them all."
                )
    return axes
